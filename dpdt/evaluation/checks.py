"""With no simulator, whether a policy is any good on one task: what is measured, and what the report plots."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpdt.data.episodes import Episode
from dpdt.evaluation.measures import Case, action_error, predicted_chunks, sampled_chunks, true_chunks
from dpdt.policy.actor import Actor

MOST_EPISODES, MOST_JOINTS, MOST_POINTS, CHUNKS_DRAWN = 8, 12, 400, 25


def energy_score(samples: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """(samples, ..., values) against (..., values). It is least for the true distribution, so it is fair to a head that
    samples; for one that does not, it is the root mean square error.
    """
    count = len(samples)
    misses = (samples - truth).square().mean(-1).sqrt().mean(0)
    spreads = (samples[:, None] - samples).square().mean(-1).sqrt().sum((0, 1)) / max(1, count * (count - 1))
    return misses - spreads / 2


def _energy(case: Case, episode: Episode) -> float:
    samples = torch.from_numpy(sampled_chunks(case, episode)).flatten(-2)
    return float(
        energy_score(samples, torch.from_numpy(true_chunks(episode, case.policy.spec.chunk)).flatten(-2)).mean()
    )


def _line(values: np.ndarray, first: int = 0) -> list[list[float]]:
    """Rows of a step and then each joint's value."""
    rows = np.column_stack([first + np.arange(len(values)), values[:, :MOST_JOINTS]])
    return [[float(f"{value:.5g}") for value in row] for row in rows[:: -(-len(rows) // MOST_POINTS)]]


def _chunk_lines(case: Case, episode: Episode) -> list[list[list[float]]]:
    chunks = sampled_chunks(case, episode)[0]
    if chunks.shape[1] == 1:
        return [_line(chunks[:, 0])]
    every = max(chunks.shape[1] // 2, len(chunks) // CHUNKS_DRAWN)
    return [_line(chunks[first], first) for first in range(0, len(chunks), every)]


def check_task(
    case: Case, used: Sequence[Episode], held_out: Sequence[Episode], pose_matrix: np.ndarray, seed: int
) -> dict[str, Any]:
    """`used` are the episodes that it trained on, if any."""
    # Nobody wants a failure imitated.
    used, held_out = ([e for e in episodes if e.success is not False] or episodes for episodes in (used, held_out))
    shown, errors = held_out[0], [action_error(predicted_chunks(case, e), e) for e in used[:MOST_EPISODES]]
    found: dict[str, Any] = {
        "task": case.task,
        "chunk": case.policy.spec.chunk,
        "sees_actions": case.policy.spec.past_actions,
        "names": case.policy.origin.action_names[:MOST_JOINTS],
        "training_error": fmean(errors) if errors else None,
        "energy_score": fmean(_energy(case, episode) for episode in held_out[:MOST_EPISODES]),
        "lines": {"recorded": [_line(shown.actions)], "predicted": _chunk_lines(case, shown)},
        "motion": [],
    }
    if pose_matrix.any():
        starts = [*held_out, *used][:MOST_EPISODES]
        replays = replayed_poses(case, starts, pose_matrix, seed)
        found["motion"] = [
            share_of_motion(r, e.observations @ pose_matrix) for r, e in zip(replays, starts, strict=True)
        ]
        found["lines"]["replayed"] = [_line(np.where(pose_matrix.any(0), replays[0], shown.actions[0]))]
    return found


# The share of the way to the command that a step covers, and how much longer than the recording the policy is given.
LAG, EXTRA_TIME = 0.3, 1.5


@torch.no_grad()
def replayed_poses(case: Case, episodes: Sequence[Episode], pose_matrix: np.ndarray, seed: int) -> list[np.ndarray]:
    """From each episode's start: (steps, action). What the state holds besides the pose follows the recording."""
    recorded = [case.policy.spec.side_by_side(episode.columns) for episode in episodes]
    actor = Actor(case.policy, case.conditioning, case.target_return[None], len(episodes), seed=seed, stops=True)
    state_dims, action_dims = pose_matrix.nonzero()
    poses = [np.stack([episode.observations[0] @ pose_matrix for episode in episodes])]
    for step in range(round(EXTRA_TIME * max(map(len, episodes)))):
        states = np.stack([each[min(step, len(each) - 1)] for each in recorded])
        states[:, state_dims] = poses[-1][:, action_dims]
        # A replay that the guard has stopped gets NaN, and stays where it is.
        poses.append(poses[-1] + LAG * np.nan_to_num(actor.act(states) - poses[-1]) * pose_matrix.sum(0))
    return [path[: round(EXTRA_TIME * len(e)) + 1] for path, e in zip(np.stack(poses, axis=1), episodes, strict=True)]


def share_of_motion(replayed: np.ndarray, recorded: np.ndarray) -> float:
    """How much of the joints' recorded ranges the replay passes through."""
    overlap = np.minimum(replayed.max(0), recorded.max(0)) - np.maximum(replayed.min(0), recorded.min(0))
    whole = np.ptp(recorded, axis=0).sum()
    return float(overlap.clip(min=0).sum() / whole) if whole else 1.0
