"""Ending a phase once it does worse and worse on episodes that it does not train on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from dpdt.data.episodes import Trajectories
from dpdt.data.held_out import divided
from dpdt.data.windows import TaskWindows
from dpdt.policy.policy import Policy
from dpdt.seeding import generator_for
from dpdt.training.batches import Batch, TaskBatches
from dpdt.training.losses import conditioning_of

WATCHED_SHARE, WINDOWS, SAMPLES = 0.1, 512, 4


def energy_score(samples: Tensor, truth: Tensor) -> Tensor:
    """(samples, ..., values) against (..., values). It is least for the true distribution, so it is fair to a head that
    samples; for one that does not, it is the root mean square error.
    """
    count = len(samples)
    misses = (samples - truth).square().mean(-1).sqrt().mean(0)
    spreads = (samples[:, None] - samples).square().mean(-1).sqrt().sum((0, 1)) / max(1, count * (count - 1))
    return misses - spreads / 2


@dataclass(frozen=True)
class Stop:
    # Lower is better.
    measure: Callable[[Policy], float]
    # Until the phase settles; they leave out the episodes that are measured.
    batches: Callable[[np.random.Generator], Batch]
    patience: int


@torch.no_grad()
def _score(batch: Batch, policy: Policy) -> float:
    batch, generator = batch.to(policy.device), torch.Generator().manual_seed(0)
    windows = batch.windows
    features = policy.features(windows, conditioning_of(policy, batch))
    samples = policy.head.predict(features.expand(SAMPLES, *features.shape), generator)
    return float((energy_score(samples, policy.targets(windows)) * windows["weights"]).mean())


def held_out_stop(batches: TaskBatches, patience: int) -> Stop | None:
    """None unless every task has two different episodes."""
    parts = [divided(task.data, WATCHED_SHARE, "stopping") for task in batches.data]
    if not all(watched for _, watched in parts):
        return None
    used, watched = (
        [TaskWindows(Trajectories.of(episodes), batches.data[0].focus_steps) for episodes in side]
        for side in zip(*parts, strict=True)
    )
    source = replace(batches, data=watched, tasks=len(watched), windows=-(-WINDOWS // len(watched)), state_noise=0)
    return Stop(partial(_score, source(generator_for("stopping"))), replace(batches, data=used), patience)
