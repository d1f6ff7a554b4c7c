"""Lays out recorded steps as single transitions, which the world models read."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from dpdt.data.sampling import sampled
from dpdt.data.windows import TaskWindows, Windows
from dpdt.policy.world_models import Units

# Every task's episodes begin alike, so these steps show a task's reward in states that are not its own.
EARLY_STEPS, EARLY_SHARE = 20, 0.25
# A log with more values than this is sampled. The models' training would not read them all.
MOST_VALUES = 25_000_000


class Steps:
    """Holds some tasks' transitions end to end. An episode's last step is left out unless its outcome is known."""

    def __init__(self, tasks: Sequence[TaskWindows]) -> None:
        self.tasks = list(map(TaskWindows, sampled([task.data for task in tasks], MOST_VALUES)))
        parts, earlier = [], 0
        for index, task in enumerate(self.tasks):
            rows = np.arange(len(task.actions))
            step, episodes = task.steps(rows), np.searchsorted(task.ends, rows, side="right")
            part = {name: step[name] for name in ("observations", "actions", "rewards", "has_next", "terminations")}
            part |= {
                "labels": step.get("clean_actions", step["actions"]),
                "changes": step["next_observations"] - step["observations"],
                "tasks": np.full(len(rows), index),
                "episodes": earlier + episodes,
                "times": rows - task.starts[episodes],
            }
            parts.append({name: values[step["has_next"] | step["terminations"]] for name, values in part.items()})
            earlier += len(task.ends)
        self.all = Windows(**{name: torch.from_numpy(np.concatenate([p[name] for p in parts])) for name in parts[0]})
        self.early = np.flatnonzero(self.all["times"].numpy() < EARLY_STEPS)

    def __len__(self) -> int:
        return len(self.all["times"])

    def at(self, rows: np.ndarray) -> Windows:
        return self.all.map(lambda values: torch.from_numpy(values.numpy()[rows]))

    def draw(self, random: np.random.Generator, count: int) -> np.ndarray:
        early = round(EARLY_SHARE * count)
        return np.concatenate([random.choice(self.early, early), random.integers(len(self), size=count - early)])


def scaled(units: Units, steps: Windows) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the normalised states, actions and changes of state."""
    return units.states(steps.observations), units.scaling.actions(steps["actions"]), units.changes(steps["changes"])
