"""Trains a follower: one episode of a task is the prompt for steps of the others."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from dpdt.data.windows import TaskWindows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.follower import KEYFRAMES, Follower, keyframe_size
from dpdt.policy.policy import Policy
from dpdt.training.batches import Batch, no_batch
from dpdt.training.loop import train
from dpdt.training.phase import DECAYING_OPTIMISER, Phase
from dpdt.training.step_table import StepTable

MOST_STEPS, RATE = 9000, 0.003
# In each training step: the number of prompts, and for each prompt its keyframes and the steps to predict.
PROMPTS, FRAMES, QUERIES = 24, 24, 12
# The state noise, in standard deviations of the motion within a task. More noise blurs a grasp.
NOISE = 0.02
# The same, for the states off a lone demonstration's path at which tuning keeps the trained corrections.
OFF_PATH = 0.3
# The L1 penalty that makes each learned distance read few dimensions, and so mean the same in a new task.
SPARSITY = 3e-5
# Settings for tuning the follower. It learns from all the demonstrations, and the first MOST_SHOWN are its prompt.
STEPS_A_DEMONSTRATION, MOST_TUNING_STEPS, TUNING_RATE, TUNING_PROMPTS, MOST_SHOWN = 60, 1200, 3e-4, 6, 10


def new_follower(state_dim: int, action_dim: int, tasks: int) -> Follower:
    return Follower(state_dim, action_dim, (tasks, KEYFRAMES, keyframe_size(state_dim, action_dim)))


@torch.no_grad()
def fit_gain(network: Follower, table: StepTable, tasks: Sequence[int]) -> None:
    """Scales each state dimension by its standard deviation within the tasks where it moves."""
    generator = torch.Generator().manual_seed(0)
    episodes = table.episodes(table.counts.new_tensor(tasks), generator, 1024)
    variances = table.states[table.rows(episodes, table.uniform(generator, *episodes.shape))].var(1)
    moving = (variances > 1e-6).sum(0)
    network.gain.copy_(torch.where(moving > 0, (moving / variances.sum(0)).sqrt(), 1))


def keyframes(table: StepTable, episodes: Tensor, progress: Tensor) -> Tensor:
    """Returns keyframes: a state, its displacements to two later states, to the last and from the first, its action."""
    rows = table.rows(episodes, progress)
    here, soon, later = (table.states[table.later(episodes, rows, steps)] for steps in (0, 2, 8))
    last, first = table.states[table.lasts[episodes]], table.states[table.starts[episodes]]
    actions = (table.labels[rows] + table.labels[table.later(episodes, rows, 1)]) / 2
    return torch.cat([here, 6 * (soon - here), 2 * (later - here), last - here, here - first, actions], -1)


def prompt_of(table: StepTable, episodes: Tensor) -> Tensor:
    """Returns the keyframes of all these episodes as one prompt, (1, keyframes, values)."""
    progress = (torch.arange(KEYFRAMES, device=episodes.device) + 0.5) / KEYFRAMES
    return keyframes(table, episodes.repeat_interleave(KEYFRAMES), progress.repeat(len(episodes)))[None]


def _loss(
    anchor: Follower | None, table: StepTable, among: Tensor, prompts: int, network: Follower, batch: Batch
) -> Tensor:
    random, uniform = batch.generator, partial(table.uniform, batch.generator)
    tasks = among[(uniform(prompts) * len(among)).long()]
    # Half of the prompts mix several demonstrations, so that the network learns to follow the nearest.
    shown = table.episodes(tasks, random, FRAMES)
    shown = torch.where(uniform(prompts, 1) < 0.5, shown[:, :1], shown)
    prompt = keyframes(table, shown, (torch.arange(FRAMES, device=tasks.device) + uniform(prompts, 1)) / FRAMES)
    rows = table.rows(table.episodes(tasks, random, QUERIES), uniform(prompts, QUERIES))
    states, labels = table.states[rows], table.labels[rows]
    noise = uniform(prompts, QUERIES, 1) * torch.randn(states.shape, generator=random).to(states.device)
    noise = noise * (states.std(1, keepdim=True) > 0) / network.gain
    predicted = network.follow(states + NOISE * noise, prompt)
    # An action past its bound is as good as the bound.
    is_clipped_alike = (labels.abs() == 1) & (predicted * labels > 1)
    misses = ((predicted - labels).abs() * ~is_clipped_alike).mean(-1) * table.weights[rows]
    if anchor:
        off_path = states + OFF_PATH * noise
        with torch.no_grad():
            corrected = labels + anchor.follow(off_path, prompt) - anchor.follow(states, prompt).clamp(-1, 1)
        misses = misses + (network.follow(off_path, prompt) - corrected).abs().mean(-1) * table.weights[rows]
    return misses.sum() / table.weights[rows].sum().clamp(min=1e-9) + SPARSITY * network.project.weight.abs().sum()


def follower_phase(
    network: Follower,
    table: StepTable,
    tasks: Sequence[int],
    steps: int,
    rate: float = RATE,
    prompts: int = PROMPTS,
    anchor: Follower | None = None,
) -> Phase:
    """Returns the phase. With an `anchor`, the network keeps that one's response to being off the recorded path."""
    losses = {"action": partial(_loss, anchor, table, table.counts.new_tensor(tasks), prompts)}
    return Phase("follower", steps, [(network.parameters(), rate)], no_batch, losses, optimiser=DECAYING_OPTIMISER)


def following(policy: Policy, network: Follower, data: TaskWindows, seed: int) -> Policy:
    adapted = policy.with_backbone(network)
    table = StepTable(adapted, [data])
    count = len(table.starts)
    adapted = adapted.fork(Conditioning(prompt_of(table, torch.arange(min(count, MOST_SHOWN), device=policy.device))))
    assert isinstance(adapted.backbone, Follower)
    # Several demonstrations show how to get from one's path to another's. A lone one would make it forget how.
    steps, anchor = min(MOST_TUNING_STEPS, STEPS_A_DEMONSTRATION * count), network if count == 1 else None
    phase = follower_phase(adapted.backbone, table, [0], steps, TUNING_RATE, TUNING_PROMPTS, anchor)
    train(adapted.backbone, phase, seed)
    return adapted
