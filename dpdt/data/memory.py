"""Computes the memory: a fixed summary of an episode so far, by which a policy counts steps and recalls its path.

It holds two moving averages of the state and its highest and lowest values, each less the present state; and then
three moving averages of the actions. All of it is zero at an episode's first step.
"""

import numpy as np
import torch
from torch import Tensor

MEMORY = "memory"
# The time constants of the averages, in steps.
STATE_SPANS, ACTION_SPANS = (8, 32), (8, 32, 128)
STATE_PARTS = len(STATE_SPANS) + 2


def memory_size(state_dim: int, action_dim: int) -> int:
    return STATE_PARTS * state_dim + len(ACTION_SPANS) * action_dim


def next_memory(memory: Tensor, change: Tensor, action: Tensor) -> Tensor:
    """Returns the memory after an action and the change of state that followed it."""
    *averages, highest, lowest, acted = memory.split(
        [change.shape[-1]] * STATE_PARTS + [len(ACTION_SPANS) * action.shape[-1]], -1
    )
    parts = [(average - change) * (1 - 1 / span) for average, span in zip(averages, STATE_SPANS, strict=True)]
    parts += [(highest - change).clamp(min=0), (lowest - change).clamp(max=0)]
    earlier = acted.split(action.shape[-1], -1)
    parts += [average + (action - average) / span for average, span in zip(earlier, ACTION_SPANS, strict=True)]
    return torch.cat(parts, -1)


def _average(values: np.ndarray, span: int) -> np.ndarray:
    """Returns an exponential moving average that starts from zero. Each pass doubles the steps that it covers."""
    sums, lag = values / np.float32(span), 1
    while lag < len(sums) and (weight := (1 - 1 / span) ** lag) > np.finfo(np.float32).eps:
        sums[lag:] += weight * sums[:-lag]
        lag *= 2
    return sums


def memories(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Returns the memory at each step of one episode, as `next_memory` would give it."""
    moved, earlier = states - states[0], np.vstack([np.zeros_like(actions[:1]), actions[:-1]])
    parts = [
        *(_average(moved, span) for span in STATE_SPANS),
        np.maximum.accumulate(moved),
        np.minimum.accumulate(moved),
    ]
    return np.hstack([*(part - moved for part in parts), *(_average(earlier, span) for span in ACTION_SPANS)])
