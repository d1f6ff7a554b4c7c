"""The learners. Those of dpdt use only its public API, so that any version of it can be scored."""

import inspect
import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tools.zoo.parts import Array
from tools.zoo.playing import Act, Reset

Pairs = list[tuple[Array, Array]]
Fit = Callable[[Pairs], tuple[Act, Reset]]
MLP_STEPS = 20_000


def mlp(episodes: Pairs) -> tuple[Act, Reset]:
    """Fits two ReLU layers of 256 by MSE and Adam, with a rate that falls from 0.001 to nothing."""
    states, actions = (np.vstack(column) for column in zip(*episodes, strict=True))
    mean, scale = states.mean(0), np.where(states.std(0, float) < 1e-5, 1, states.std(0))
    middle, half = (actions.max(0) + actions.min(0)) / 2, np.ptp(actions, axis=0).clip(1e-6) / 2
    inputs, labels = torch.from_numpy((states - mean) / scale), torch.from_numpy((actions - middle) / half)
    layers = nn.Linear(len(mean), 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, len(half))
    network = nn.Sequential(*layers)
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for step in range(MLP_STEPS):
        optimiser.param_groups[0]["lr"], rows = 0.001 * (1 - step / MLP_STEPS), torch.randint(len(inputs), [256])
        optimiser.zero_grad()
        (network(inputs[rows]) - labels[rows]).square().mean().backward()
        optimiser.step()

    @torch.no_grad()
    def act(state: Array) -> Array:
        return network(torch.from_numpy((state - mean) / scale)).numpy().clip(-1, 1) * half + middle

    return act, lambda: None


def peer(file: Path, seed: int) -> Fit:
    """Gives the file's `fit`, which is told the seed if it takes one."""
    fit = runpy.run_path(str(file))["fit"]
    return (lambda episodes: fit(episodes, seed=seed)) if "seed" in inspect.signature(fit).parameters else fit
