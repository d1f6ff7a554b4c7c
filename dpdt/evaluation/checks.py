"""With no simulator, this checks how well a policy predicts a task's recorded actions, and gathers lines to plot."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch

from dpdt.data.episodes import Episode
from dpdt.evaluation.measures import Case, action_errors, sampled_chunks, true_chunks, worth_imitating

MOST_EPISODES, MOST_JOINTS, MOST_POINTS, CHUNKS_DRAWN = 8, 12, 400, 25


def energy_score(samples: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    """Returns the energy score of (samples, ..., values) against (..., values). The true distribution minimises it, so
    it is fair to a sampling head. For a deterministic head, it is the root mean square error.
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


def line(values: np.ndarray, first: int = 0) -> list[list[float]]:
    """Returns points to plot. Each holds a step and then each joint's value."""
    rows = np.column_stack([first + np.arange(len(values)), values[:, :MOST_JOINTS]])
    return [[float(f"{value:.5g}") for value in row] for row in rows[:: -(-len(rows) // MOST_POINTS)]]


def _chunk_lines(case: Case, episode: Episode) -> list[list[list[float]]]:
    chunks = sampled_chunks(case, episode)[0]
    if chunks.shape[1] == 1:
        return [line(chunks[:, 0])]
    every = max(chunks.shape[1] // 2, len(chunks) // CHUNKS_DRAWN)
    return [line(chunks[first], first) for first in range(0, len(chunks), every)]


def check_task(case: Case, trained_on: Sequence[Episode], measured: Sequence[Episode]) -> dict[str, Any]:
    """Returns a task's open-loop errors and plots. Give `trained_on` only if the `measured` episodes are held out."""
    errors, measured = action_errors(case, worth_imitating(trained_on)[:MOST_EPISODES]), worth_imitating(measured)
    return {
        "task": case.task,
        "names": case.policy.origin.action_names[:MOST_JOINTS],
        "training_error": fmean(errors) if errors else None,
        "energy_score": fmean(_energy(case, episode) for episode in measured[:MOST_EPISODES]),
        "prediction": {"recorded": [line(measured[0].actions)], "predicted": _chunk_lines(case, measured[0])},
    }
