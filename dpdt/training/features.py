"""Measures statistics of the hidden features of unlabelled states, which `align` and `match` compare."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.windows import Windows, window_rows
from dpdt.errors import DpdtError
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.policy.spec import ModelSpec

# About this many steps of a task, evenly spread, stand for all of them.
STEPS_FOR_STATISTICS = 600
EPISODES_FOR_NOISE = 4


def state_windows(spec: ModelSpec, states: np.ndarray, episode_ends: np.ndarray) -> Windows:
    """Returns windows that tile the episodes, with blank actions and returns."""
    length = spec.context
    bounds = zip([0, *episode_ends[:-1]], episode_ends, strict=True)
    starts = np.concatenate([np.arange(start, end, length) for start, end in bounds])
    most = max(1, STEPS_FOR_STATISTICS // length)
    if len(starts) > most:
        starts = starts[np.linspace(0, len(starts) - 1, most).round().astype(int)]
    rows, real = window_rows(starts, episode_ends[np.searchsorted(episode_ends, starts, side="right")], length)
    return Windows(**spec.apart(torch.from_numpy(states[rows])[None]), mask=torch.from_numpy(real)[None])


def feature_statistics(policy: Policy, windows: Windows, conditioning: Conditioning) -> Tensor:
    """Returns the mean and variance of each block's outputs at the state tokens, (blocks, 2, width)."""
    windows = windows.to(policy.device)
    outputs, _ = policy.transform(policy.tokens(windows), policy.remember(conditioning))
    features = torch.stack(outputs).float().flatten(1, 3)
    shares = (windows["mask"] / windows["mask"].sum()).flatten()
    mean = shares @ features
    return torch.stack([mean, shares @ (features - mean[:, None]).square()], dim=1)


@torch.no_grad()
def shared_statistics(policy: Policy, observations: np.ndarray, episode_ends: np.ndarray) -> Tensor:
    """Returns the feature statistics under the shared prompt, where all tasks' statistics are comparable."""
    windows = state_windows(policy.spec, observations, episode_ends)
    return feature_statistics(policy, windows, policy.conditioner.shared())


def training_statistics(policy: Policy) -> Tensor:
    """Returns the feature statistics of each training task."""
    if policy.origin.is_retuned:
        raise DpdtError("this agent was tuned, so it cannot compare states with its training tasks; adapt the original")
    return policy.task_features


def signatures(statistics: Tensor) -> np.ndarray:
    """Flattens (..., blocks, 2, width) to vectors of means and standard deviations, which share a unit."""
    means, variances = statistics.cpu().double().unbind(-2)
    return torch.cat([means, variances.sqrt()], dim=-1).flatten(-2).numpy()


def episode_deviations(policy: Policy, observations: np.ndarray, episode_ends: np.ndarray) -> Tensor:
    """Returns the signatures of a task's first few episodes, minus their mean."""
    episodes = np.split(observations, episode_ends[:EPISODES_FOR_NOISE])[:-1]
    each = signatures(torch.stack([shared_statistics(policy, states, np.array([len(states)])) for states in episodes]))
    return torch.from_numpy(each - each.mean(axis=0))


def pooled(statistics: Sequence[Tensor] | Tensor) -> Tensor:
    """Returns the statistics of several tasks' features together, with each task weighted equally."""
    means, variances = torch.stack(list(statistics)).unbind(2)
    return torch.stack([means.mean(0), variances.mean(0) + means.var(0, correction=0)], dim=1)
