"""The policy drives a pose that merely lags its commands. That shows a freeze, which action error hides."""

from collections.abc import Sequence

import numpy as np
import torch

from dpdt.data.episodes import Episode
from dpdt.evaluation.measures import Case
from dpdt.model.actor import Actor

# The share of the way to the command that a step covers, and how much longer than the recording the policy is given.
LAG, EXTRA_TIME = 0.3, 1.5


@torch.no_grad()
def replayed_poses(case: Case, episodes: Sequence[Episode], pose_matrix: np.ndarray, seed: int) -> list[np.ndarray]:
    """From each episode's start: (steps, action). What the state holds besides the pose follows the recording."""
    recorded = [case.policy.spec.side_by_side(episode.columns) for episode in episodes]
    actor = Actor(case.policy, case.conditioning, case.target_return[None], len(episodes), seed=seed)
    state_dims, action_dims = pose_matrix.nonzero()
    poses = [np.stack([episode.observations[0] @ pose_matrix for episode in episodes])]
    for step in range(round(EXTRA_TIME * max(map(len, episodes)))):
        states = np.stack([each[min(step, len(each) - 1)] for each in recorded])
        states[:, state_dims] = poses[-1][:, action_dims]
        poses.append(poses[-1] + LAG * (actor.act(states) - poses[-1]) * pose_matrix.sum(0))
    return [path[: round(EXTRA_TIME * len(e)) + 1] for path, e in zip(np.stack(poses, axis=1), episodes, strict=True)]


def share_of_motion(replayed: np.ndarray, recorded: np.ndarray) -> float:
    """How much of the joints' recorded ranges the replay passes through."""
    overlap = np.minimum(replayed.max(0), recorded.max(0)) - np.maximum(replayed.min(0), recorded.min(0))
    whole = np.ptp(recorded, axis=0).sum()
    return float(overlap.clip(min=0).sum() / whole) if whole else 1.0
