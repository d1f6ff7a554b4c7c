"""Trains a policy's inverse dynamics, and labels states with them."""

from collections.abc import Sequence

import numpy as np
import torch

from dpdt.data.episodes import Episode
from dpdt.data.windows import TaskWindows, Windows
from dpdt.policy.inverse_dynamics import InverseDynamics, surroundings
from dpdt.policy.policy import Policy
from dpdt.seeding import generator_for, seed_for
from dpdt.training.batches import Batch
from dpdt.training.phase import Phase, Run

MOST_STEPS, ROWS, RATE, SPARSITY = 4000, 256, 0.004, 0.01
# The most values that the training examples may hold in all.
MOST_VALUES = 20_000_000
LEAST_SPREAD = 1e-3


def labelled(policy: Policy, model: InverseDynamics, states: np.ndarray) -> Episode:
    columns = {name: values.numpy() for name, values in policy.spec.apart(torch.from_numpy(states)).items()}
    return Episode(columns.pop("observations"), model.label(policy, states), extras=columns)


def _examples(policy: Policy, data: Sequence[TaskWindows], count: int, seed: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Draws inputs and targets. The targets are the executed actions, since those moved the robot."""
    random, arounds, offsets = generator_for("inverse dynamics", seed), [], []
    for task in data:
        rows = task.draw_rows(random, min(len(task.actions), -(-count // len(data))), 1)[0][:, 0]
        arounds.append(surroundings(policy, policy.spec.side_by_side(task.sensed), task.ends, rows))
        states, actions = (torch.from_numpy(each[rows]).to(policy.device) for each in (task.observations, task.actions))
        executed = actions.clamp(policy.scaling.action_low, policy.scaling.action_high)
        offsets.append(policy.chunking.from_pose(executed, states))
    return torch.cat(arounds), torch.cat(offsets)


def add_inverse_dynamics(policy: Policy, data: Sequence[TaskWindows], steps: int, seed: int, run: Run) -> None:
    torch.manual_seed(seed_for("inverse dynamics", seed))
    model = InverseDynamics(len(policy.spec.numeric_dims), policy.spec.action_dim).to(policy.device)
    policy.inverse_dynamics, steps = model, min(steps, MOST_STEPS)
    around, offsets = _examples(policy, data, min(steps * ROWS, MOST_VALUES // model.gain.numel()), seed)
    model.gain[1:] = 1 / around[:, 1:].std((0, 1)).clamp(min=LEAST_SPREAD)
    model.action_mean.copy_(offsets.mean(0))
    model.action_spread.copy_(offsets.std(0).clamp(min=1e-9))
    targets = (offsets - model.action_mean) / model.action_spread

    def batches(random: np.random.Generator) -> Batch:
        rows = torch.from_numpy(random.integers(len(around), size=ROWS))
        return Batch(Windows(around[rows][None], targets[rows][None]))

    def loss(_: InverseDynamics, batch: Batch) -> torch.Tensor:
        misses = model(batch.windows.observations[0]) - batch.windows["actions"][0]
        return misses.abs().mean() + SPARSITY * model.reliance()

    run(model, Phase("inverse_dynamics", steps, [(model.parameters(), RATE)], batches, {"action": loss}))
