"""Estimates the cost that a policy would have had where each controller of a process log was in charge.

The logged setpoints and disturbances are replayed. A linear model, whose lags cover dead time, says how far the state
moves from the log when the policy acts otherwise, and a small network gives the cost there.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dpdt.data.episodes import Trajectories
from dpdt.data.scaling import standardiser
from dpdt.data.windows import Windows
from dpdt.evaluation.measures import Case, actor_for
from dpdt.policy.integral import least_absolute
from dpdt.seeding import seed_for
from dpdt.training.batches import Batch
from dpdt.training.loop import train
from dpdt.training.phase import Phase

# The longest dead time, in steps, and the most inputs that the linear model gets.
LAGS, MOST_INPUTS = 32, 256
# The log is cut into stretches, in each of which the policy takes over afresh.
STRETCH, MOST_STRETCHES = 1000, 8
ROWS, HIDDEN, RATE = 256, 64, 0.01


def _stretches(data: Trajectories) -> np.ndarray:
    """Returns the state, the action and the cost of evenly spread stretches, as (stretch, step, value)."""
    length = min(STRETCH, int(np.median([len(episode) for episode in data])))
    whole = [np.c_[episode.observations, episode.actions, -episode.columns["rewards"]] for episode in data]
    cut = [steps[first : first + length] for steps in whole for first in range(0, len(steps) - length + 1, length)]
    return np.stack(cut[:: -(-len(cut) // MOST_STRETCHES)])


class Plant:
    """Holds the linear model and the cost. Both read a step as its state and then its action."""

    def __init__(self, logs: list[np.ndarray], state_dim: int, steps: int, seed: int) -> None:
        table = np.concatenate([log.reshape(-1, log.shape[-1]) for log in logs])
        self.mean, self.gain = standardiser([table])
        recent = [np.lib.stride_tricks.sliding_window_view(log[..., :-1], LAGS + 1, 1) for log in logs]
        windows = np.concatenate([each.reshape(-1, *each.shape[2:]) for each in recent])
        changes = windows[:, :state_dim, -1] - windows[:, :state_dim, -2]
        # By absolute error, a setpoint that mostly stands still is found not to depend on anything.
        fitted = least_absolute(torch.tensor(windows[..., :-1]).flatten(1), torch.tensor(changes))
        self.weights = fitted[:-1].numpy()
        scaled = torch.tensor((table - self.mean) * self.gain, dtype=torch.float32)

        def batches(random: np.random.Generator) -> Batch:
            rows = scaled[random.integers(len(scaled), size=ROWS)][None]
            return Batch(Windows(rows[..., :-1], rows[..., -1:]))

        def loss(network: nn.Module, batch: Batch) -> Tensor:
            return (network(batch.windows.observations) - batch.windows["actions"]).abs().mean()

        torch.manual_seed(seed_for("cost", seed))
        self.network = nn.Sequential(nn.Linear(table.shape[1] - 1, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1))
        train(self.network, Phase("cost", steps, [(self.network.parameters(), RATE)], batches, {"cost": loss}), seed)

    @torch.no_grad()
    def cost(self, steps: np.ndarray) -> float:
        scaled = torch.tensor((steps - self.mean[:-1]) * self.gain[:-1], dtype=torch.float32)
        return float(self.network(scaled).mean() / self.gain[-1] + self.mean[-1])

    def replay(self, case: Case, log: np.ndarray) -> float | None:
        """Returns the policy's mean cost a step, or None if the guard stops it."""
        actor, size, logged = actor_for([case], len(log), case.policy.origin.seed), self.weights.shape[1], log[..., :-1]
        # How far each step is from the log, after LAGS steps that follow it.
        apart = np.zeros((len(log), LAGS + log.shape[1], logged.shape[-1]))
        for step in range(log.shape[1]):
            before, now = apart[:, step : step + LAGS], apart[:, step + LAGS]
            now[:, :size] = before[:, -1, :size] + before.swapaxes(1, 2).reshape(len(log), -1) @ self.weights
            now[:, size:] = actor.act(logged[:, step, :size] + now[:, :size]) - logged[:, step, size:]
            if actor.stopped:
                return None
        # As a difference, the cost network's own error mostly cancels.
        return float(log[..., -1].mean()) + self.cost(logged + apart[:, LAGS:]) - self.cost(logged)


def beside_controllers(case: Case, logged: Mapping[str, Trajectories], steps: int) -> list[dict[str, Any]]:
    """Returns each controller's mean cost a step, and the policy's on the same stretches if it can be estimated."""
    spec = case.policy.spec
    logs = {name: _stretches(data) for name, data in logged.items()}
    long = {name: log for name, log in logs.items() if log.shape[1] > 2 * LAGS}
    fits = spec.state_dim == spec.observation_dim and LAGS * (spec.state_dim + spec.action_dim) <= MOST_INPUTS
    plant = Plant(list(long.values()), spec.state_dim, steps, case.policy.origin.seed) if long and fits else None
    return [
        {"controller": name, "steps": log[..., -1].size, "logged": float(log[..., -1].mean())}
        | ({"estimate": plant.replay(case, log)} if plant and name in long else {})
        for name, log in logs.items()
    ]
