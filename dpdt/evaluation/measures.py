"""Takes the two measures of a policy: return in a simulator, and action error on held-out episodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
import torch

from dpdt.data.episodes import Episode
from dpdt.data.windows import Windows, window_rows
from dpdt.evaluation.statistics import Figures
from dpdt.policy.actor import Actor
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.rollout import Envs, Rollout, roll_out
from dpdt.seeding import seed_for

TOKENS_A_PASS, SAMPLES = 4096, 8


@dataclass(frozen=True)
class Case:
    """Holds a policy as it is set up for one task."""

    task: str
    policy: Policy
    conditioning: Conditioning
    target_return: torch.Tensor

    @staticmethod
    def of(policy: Policy, task: str = "") -> "Case":
        """Returns the policy with its own prompt and target return, as an adaptation left them."""
        return Case(task, policy, policy.conditioning(), policy.target_return)


def actor_for(cases: Sequence[Case], rows: int, seed: int, *, cached: bool = False) -> Actor:
    """Returns one actor with `rows` rows for each of these cases, which must share their policy."""
    conditioning = Conditioning.join([case.conditioning for case in cases])
    targets = torch.stack([case.target_return for case in cases])
    return Actor(cases[0].policy, conditioning, targets, rows, cached=cached, stops=True, seed=seed)


def own_prompt(policy: Policy, task: str) -> Case:
    index = policy.tasks.index(task)
    return Case(task, policy, policy.conditioning([index]), policy.scaling.task_targets[index])


def play(
    cases: Sequence[Case],
    envs: Envs,
    episodes: int,
    seed: int,
    *,
    cached: bool = False,
    on_step: Callable[[int], None] | None = None,
) -> list[list[Rollout]]:
    """Plays each case's episodes. Starts depend only on the seed and the task, so all methods meet the same ones."""
    if any(case.policy is not cases[0].policy for case in cases):
        return [play([case], envs, episodes, seed, cached=cached)[0] for case in cases]
    played: list[list[Rollout]] = [[] for _ in cases]
    for first in range(0, episodes, envs.batch):
        numbers = range(first, min(first + envs.batch, episodes))
        starts = [(case.task, seed_for("evaluation", seed, case.task, n)) for case in cases for n in numbers]
        actor = actor_for(cases, len(numbers), starts[0][1], cached=cached)
        for row, rollout in enumerate(roll_out(envs, starts, actor.act, on_step)):
            played[row // len(numbers)].append(replace(rollout, cause=actor.stopped.get(row, "")))
    return played


def means_of(figures: Figures) -> dict[str, float]:
    return {measure: fmean(values) for measure, values in figures.items()}


def worth_imitating(episodes: Sequence[Episode]) -> Sequence[Episode]:
    """Returns the episodes that are not known failures, or all of them if all are."""
    return [episode for episode in episodes if episode.success is not False] or episodes


def action_errors(case: Case, episodes: Sequence[Episode]) -> list[float]:
    return [action_error(predicted_chunks(case, episode), episode) for episode in episodes]


@torch.no_grad()
def sampled_chunks(case: Case, episode: Episode) -> np.ndarray:
    """Samples the policy's action chunks at each step of a recorded history, (samples, steps, chunk, action)."""
    policy, steps = case.policy, np.arange(len(episode))
    # The return-to-go falls evenly, as on a robot, which is told no reward.
    to_go = (float(case.target_return) * (1 - steps / float(policy.scaling.episode_steps))).astype(np.float32)
    starts = np.maximum(steps + 1 - policy.spec.context, 0)
    rows, _ = window_rows(starts, steps + 1, policy.spec.context)
    columns, generator, parts = policy.columns_of(episode) | {"returns": to_go}, torch.Generator().manual_seed(0), []
    for part in np.array_split(steps, -(-rows.size // TOKENS_A_PASS)):
        windows = Windows(**{name: torch.from_numpy(values[rows[part]])[None] for name, values in columns.items()})
        windows, lasts = windows.to(policy.device), (0, np.arange(len(part)), part - starts[part])
        features = policy.features(windows, case.conditioning)[lasts]
        outputs = torch.stack([policy.head.predict(features, generator) for _ in range(SAMPLES)])
        parts.append(policy.chunks(outputs, windows.observations[lasts], windows.previous[lasts]))
    return torch.cat(parts, dim=1).cpu().numpy()


def predicted_chunks(case: Case, episode: Episode) -> np.ndarray:
    """Returns the mean of the sampled chunks, so that a head is not penalised for choosing one of several modes."""
    return sampled_chunks(case, episode).mean(0, dtype=np.float64)


def true_chunks(episode: Episode, length: int) -> np.ndarray:
    steps = np.arange(len(episode))
    return episode.actions[window_rows(steps, np.full_like(steps, len(episode)), length)[0]]


def action_error(chunks: np.ndarray, episode: Episode) -> float:
    """Returns the RMS error in the user's units. The first step is left out, since it has no action to repeat."""
    misses = (chunks - true_chunks(episode, chunks.shape[1]))[min(1, len(episode) - 1) :]
    return float(np.sqrt(np.mean(np.square(misses, dtype=np.float64))))


def held_chunks(length: int, pose_matrix: np.ndarray | None, episode: Episode) -> np.ndarray:
    """Returns baseline chunks that repeat the previous action or, with a `pose_matrix`, hold any commanded pose."""
    held = np.vstack([np.zeros_like(episode.actions[:1]), episode.actions[:-1]])
    if pose_matrix is not None:
        held = np.where(pose_matrix.any(0), episode.observations @ pose_matrix, held)
    return held[:, None].repeat(length, axis=1)
