"""Trains the world models, and measures how far each can be trusted."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dpdt.offline_rl.transitions import Steps, scaled
from dpdt.policy.hardware import Hardware
from dpdt.policy.world_models import MEMBERS, LearnedDynamics, LearnedReward
from dpdt.seeding import generator_for
from dpdt.training.batches import Batch
from dpdt.training.phase import Phase

# A group-lasso penalty on the inputs, so that the reward reads only what it must, and generalises beyond the data.
SPARSITY = 0.002
# Noise on the states that the dynamics read. It keeps them smooth between the few paths that recorded motion takes.
STATE_NOISE = 0.04
# Dimensions are needless while the models' errors grow by less than this share without them.
NEEDLESS = 0.03
HELD_BACK_EVERY = 10
REPLAYED_STEPS = 10
STEPS_TO_MEASURE = 4096


def reward_phase(model: LearnedReward, steps: Steps, count: int) -> Phase:
    def error(_: LearnedReward, batch: Batch) -> Tensor:
        drawn = batch.windows
        predicted = model(*scaled(model.units, drawn), functional.embedding(drawn["tasks"], model.codes))
        weights = model.read.weight
        inputs_used = weights[:-1].norm(dim=0).sum() + weights[-1].abs().sum()
        return (predicted - model.scaled(drawn["rewards"])).abs().mean() + SPARSITY * inputs_used

    def batches(random: np.random.Generator) -> Batch:
        return Batch(steps.at(steps.draw(random, 512)[None]))

    return Phase("reward_model", count, [(model.parameters(), 0.01)], batches, {"reward": error})


@torch.no_grad()
def measure_reward(model: LearnedReward, steps: Steps) -> None:
    random = generator_for("reward error")
    drawn = steps.at(random.integers(len(steps), size=STEPS_TO_MEASURE)).to(model.codes.device)
    inputs, rewards = scaled(model.units, drawn), model.scaled(drawn["rewards"])
    model.error.copy_((model(*inputs, model.codes[drawn["tasks"]]) - rewards).abs().mean())
    model.spread.copy_(model(*inputs, model.codes[drawn["tasks"].roll(1)]).std().clamp(min=1))


@torch.no_grad()
def rewards_differ(model: LearnedReward, steps: Steps) -> bool:
    """Returns whether another task would reward a step differently, by more than a trusted model's error."""
    random = generator_for("reward difference")
    drawn = steps.at(random.integers(len(steps), size=STEPS_TO_MEASURE)).to(model.codes.device)
    own, other = (model(*scaled(model.units, drawn), model.codes[drawn["tasks"].roll(shift)]) for shift in (0, 1))
    return float((own - other).abs().mean() / model.spread) > MOST_REWARD_ERROR


def _held_back(steps: Steps) -> np.ndarray:
    return steps.all["episodes"].numpy() % HELD_BACK_EVERY == HELD_BACK_EVERY - 1


def dynamics_phase(
    dynamics: LearnedDynamics, reward: LearnedReward, steps: Steps, count: int, hardware: Hardware
) -> Phase:
    usable = np.flatnonzero(~_held_back(steps))

    def error(_: LearnedDynamics, batch: Batch) -> Tensor:
        drawn = batch.windows
        states, actions, changes = scaled(reward.units, drawn)
        noise = torch.randn(states.shape, generator=batch.generator).to(states.device)
        with hardware.autocast():
            predicted, ending = dynamics(states + STATE_NOISE * noise * (states != 0), actions)
        moving = functional.smooth_l1_loss(predicted, changes, beta=0.1, reduction="none").mean(-1) * drawn["has_next"]
        return moving.mean() + 0.1 * functional.binary_cross_entropy_with_logits(ending, drawn["terminations"].float())

    def batches(random: np.random.Generator) -> Batch:
        return Batch(steps.at(usable[random.integers(len(usable), size=(MEMBERS, 256))]))

    return Phase("dynamics", count, [(dynamics.parameters(), 0.004)], batches, {"change": error})


@torch.no_grad()
def measure_dynamics(dynamics: LearnedDynamics, reward: LearnedReward, steps: Steps) -> None:
    """Replays recorded actions from recorded states. With no episode to replay, the dynamics are not trusted."""
    episodes, units, device = steps.all["episodes"].numpy(), reward.units, reward.codes.device
    lasts_long_enough = episodes[:-REPLAYED_STEPS] == episodes[REPLAYED_STEPS:]
    starts = np.flatnonzero(lasts_long_enough & _held_back(steps)[:-REPLAYED_STEPS])
    if not len(starts):
        dynamics.drift.fill_(1)
        return
    starts = generator_for("replay").choice(starts, STEPS_TO_MEASURE // 8)
    first, last = (steps.at(starts + offset).to(device).observations for offset in (0, REPLAYED_STEPS))
    states, excess = first, torch.zeros(len(starts), device=device)
    for offset in range(REPLAYED_STEPS):
        drawn = steps.at(starts + offset).to(device)
        seen, actions = units.states(states), units.scaling.actions(drawn["actions"])
        changes = dynamics(seen, actions)[0].mean(0)
        earned = reward.to_user_units(reward(seen, actions, changes, reward.codes[drawn["tasks"]]))
        states, excess = units.moved(states, changes), excess + earned - drawn["rewards"]
    errors = [(units.states(each) - units.states(last)).square().mean() for each in (states, first)]
    dynamics.drift.copy_((errors[0] / errors[1]).nan_to_num(1))
    dynamics.reward_error.copy_(excess.abs().mean() / REPLAYED_STEPS)


@torch.no_grad()
def needless_dims(dynamics: LearnedDynamics, reward: LearnedReward, steps: Steps) -> list[int]:
    """Returns the state dimensions that affect neither motion nor reward, nor so the best action, such as distance."""
    drawn = steps.at(generator_for("needless").integers(len(steps), size=STEPS_TO_MEASURE // 2)).to(reward.codes.device)
    (states, actions, changes), needless = scaled(reward.units, drawn), list[int]()

    def errors(blank: list[int]) -> Tensor:
        seen = states.index_fill(-1, torch.tensor(blank, dtype=torch.long, device=states.device), 0)
        earned = reward(seen, actions, changes, reward.codes[drawn["tasks"]]) - reward.scaled(drawn["rewards"])
        moved = (dynamics(seen, actions)[0].mean(0) - changes) * drawn["has_next"][:, None]
        return torch.stack([moved.abs().mean(), earned.abs().mean()])

    allowed = (1 + NEEDLESS) * errors([])
    for dim in range(states.shape[-1]):
        needless += [dim] * bool((errors([*needless, dim]) <= allowed).all())
    return needless


# The reward model's largest trusted errors, as shares of the rewards' spread: on training tasks, and on a new task.
MOST_REWARD_ERROR, MOST_NEW_TASK_ERROR = 0.06, 0.12
MOST_DRIFT = 0.25


def reward_doubt(reward: LearnedReward) -> str | None:
    share = float(reward.error / reward.spread)
    return None if share <= MOST_REWARD_ERROR else f"the reward model is off by {share:.0%} of the rewards' spread"


def dynamics_doubt(dynamics: LearnedDynamics) -> str | None:
    drift = float(dynamics.drift)
    return None if drift <= MOST_DRIFT else f"the learned dynamics drift from held-back episodes ({drift:.0%} error)"
