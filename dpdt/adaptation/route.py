"""A route is an episode that several prompts drove in turn. A policy learns to repeat it with a single prompt."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from dpdt.data.windows import Windows, window_rows
from dpdt.policy.conditioning import Conditioning
from dpdt.policy.policy import Policy
from dpdt.seeding import generator_for
from dpdt.training.batches import Batch
from dpdt.training.loop import train
from dpdt.training.phase import Phase

WINDOWS, LESSONS_A_STEP, RATE = 128, 16, 0.001
# Steps past the highest reward that still belong to a route.
OVERRUN = 10
# In route steps: how far aside examples lie, and how much nearer each later step counts, which cuts out loops.
ASIDE, LATENESS = 1.5, 0.1


@dataclass
class Route:
    states: list[np.ndarray] = field(default_factory=list)
    prompts: list[Conditioning] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)

    @property
    def peak(self) -> int:
        return int(np.argmax(self.rewards))

    def merit(self) -> tuple[float, int]:
        """Returns a sort key: the highest reward, and then how soon it came."""
        return max(self.rewards), -self.peak


@torch.no_grad()
def _lessons(teacher: Policy, route: Route, visited: Sequence[Sequence[np.ndarray]], count: int, seed: int) -> Windows:
    """Returns noisy windows near the route, labelled by the prompt that drove the route's nearest step."""
    spec, random, own = teacher.spec, generator_for("route", seed), np.array(route.states[: route.peak + OVERRUN])
    states, ends = np.concatenate([own, *visited]), np.cumsum([len(each) for each in (own, *visited)])
    starts = random.integers(len(states), size=count)
    rows, is_real = window_rows(starts, ends[np.searchsorted(ends, starts, side="right")], spec.context)
    changes = np.diff(own, axis=0, prepend=own[:1])[random.integers(len(own), size=(count, 3))]
    shifts = ASIDE * random.random((count, 1)) * (random.standard_normal((count, 3, 1)) * changes).sum(1)
    seen = torch.from_numpy(np.nan_to_num(states[rows] + shifts[:, None])).float().to(teacher.device)

    keys = teacher.scaling.observations(seen.new_tensor(own)).nan_to_num()
    lateness = LATENESS * keys.diff(dim=0, prepend=keys[:1]).norm(dim=1).median() * torch.arange(len(own)).to(keys)
    nearest = (torch.cdist(teacher.scaling.observations(seen[:, -1]), keys) - lateness).argmin(1).cpu().numpy()
    weights = seen.new_tensor(is_real)[None]
    windows = Windows(**spec.apart(seen[None]), returns=teacher.target_return.expand_as(weights), weights=weights)
    chunks, drivers = seen.new_zeros(1, count, spec.context, spec.chunk, spec.action_dim), list(map(id, route.prompts))
    for first in {drivers.index(drivers[step]) for step in set(nearest)}:
        chosen = np.flatnonzero(np.array(drivers)[nearest] == drivers[first])
        part = windows.map(lambda values, chosen=chosen: values[:, chosen])  # type: ignore[misc]
        chunks[:, chosen] = teacher.chunks(teacher(part, route.prompts[first]), part.observations)
    return Windows(**windows.columns, chunks=chunks)


def learn_route(
    teacher: Policy, start: Policy, route: Route, visited: Sequence[Sequence[np.ndarray]], steps: int, seed: int
) -> Policy:
    """Returns a clone of the route. As in DAgger, it learns to recover from states that earlier clones `visited`."""
    student, lessons = start.fork(), _lessons(teacher, route, visited, LESSONS_A_STEP * steps, seed + len(visited))

    def batches(random: np.random.Generator) -> Batch:
        rows = random.integers(LESSONS_A_STEP * steps, size=WINDOWS)
        return Batch(lessons.map(lambda values: values[:, rows]))

    train(student, Phase("chain", steps, [(student.io_parameters(), RATE)], batches), seed)
    return student
