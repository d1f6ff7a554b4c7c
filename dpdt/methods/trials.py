"""A trial: a small policy trains for a second, and is measured on episodes that it did not see."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from dpdt.config.schema import BatchSettings, ModelSettings
from dpdt.data.columns import UNTUNED
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.held_out import divided
from dpdt.data.scaling import Declared
from dpdt.data.windows import TaskWindows, Windows, draw_windows
from dpdt.methods.recipe import Setup
from dpdt.policy.hardware import Hardware
from dpdt.policy.policy import Policy
from dpdt.policy.prompts import TaskPrompts
from dpdt.seeding import generator_for, seed_for
from dpdt.training.loop import train
from dpdt.training.phase import Phase

MOST_TASKS, MOST_STEPS_A_TASK, HELD_OUT = 2, 30_000, 0.25
STEPS, WINDOWS, RATE = 300, 128, 0.006
WIDTH = 96
# An error lasts if it is still there so many steps later.
LAG = 4
MEASURED_WINDOWS = 1024


@dataclass(frozen=True)
class Errors:
    """In shares of what a constant prediction misses by."""

    whole: float
    # The part that lasts. Noise on the actions does not; what a person has in mind does.
    lasting: float


@dataclass(frozen=True)
class Trial:
    trained_on: Errors
    held_out: Errors


@torch.no_grad()
def _errors(policy: Policy, data: Sequence[TaskWindows]) -> Errors:
    spec, misses, truths = policy.spec, [], []
    windows = draw_windows(data, generator_for("trial"), MEASURED_WINDOWS, spec.context + LAG, spec.chunk)
    for first in (0, LAG):
        part = Windows(**{name: each[:, :, first : first + spec.context] for name, each in windows.columns.items()})
        part = part.to(policy.device)
        truths.append(policy.targets(part)[:, :, -1].cpu())
        misses.append(policy(part, policy.conditioning(range(len(data))))[:, :, -1].cpu() - truths[-1])
    spread, has_both = truths[0] - truths[0].mean(1, keepdim=True), windows["mask"][:, :, -1:]
    lasting = (misses[0] * misses[1] * has_both).mean().clamp(min=0) / spread.square().mean().clamp(min=1e-12)
    return Errors(float(misses[0].abs().mean() / spread.abs().mean().clamp(min=1e-6)), float(lasting.sqrt()))


def _sides(data: Trajectories) -> tuple[list[Episode], list[Episode]]:
    """A lone episode is cut in four. An image encoder knows the episodes that tuned it, so the others are held out."""
    every, episodes = -(-len(data.actions) // MOST_STEPS_A_TASK), list(data)
    used, new = ([e for e in episodes if np.any(e.extras.get(UNTUNED, 0)) == side] for side in (False, True))
    if used and new:
        return used[::every], new[::every]
    episodes = episodes[::every]
    if len(episodes) == 1:
        parts = np.array_split(np.arange(len(episodes[0])), 4)
        episodes = [episodes[0].part(int(rows[0]), int(rows[-1]) + 1) for rows in parts if len(rows)]
    return divided(Trajectories.of(episodes), HELD_OUT, "trials")


class Trials:
    def __init__(
        self, data: Sequence[TaskWindows], declared: Declared, relative: bool, hardware: Hardware, most_steps: int
    ) -> None:
        self.most_steps = most_steps
        sides = [_sides(task.data) for task in data[:: -(-len(data) // MOST_TASKS)]]
        self.used, self.held_out = (
            [TaskWindows(Trajectories.of(pair[side]), data[0].focus_steps) for pair in sides if all(pair)]
            for side in (0, 1)
        )
        self.declared, self.relative, self.hardware = declared, relative, replace(hardware, threads=1)

    @property
    def are_possible(self) -> bool:
        return bool(self.held_out)

    def without(self, names: Sequence[str]) -> "Trials":
        """The same episodes on each side, with some sensed columns less."""

        def blind(task: TaskWindows) -> TaskWindows:
            columns = {name: values for name, values in task.data.columns.items() if name not in names}
            return TaskWindows(replace(task.data, columns=columns), task.focus_steps)

        others = copy(self)
        others.used, others.held_out = list(map(blind, self.used)), list(map(blind, self.held_out))
        return others

    def run(self, state_noise: float, state_change: bool, chunk: int, input_noise: float = 0, times: int = 1) -> Trial:
        """The same seed serves every trial and every run, so that they differ only by what is tried."""
        torch.manual_seed(seed_for("trial"))
        count, context, steps = len(self.used), 1 + state_change, min(times * STEPS, self.most_steps)
        model = ModelSettings(
            pretrained=False, blocks=1, heads=0, width=WIDTH, io_hidden=0, context=context, chunk=chunk,
            head="mean_absolute", relative_actions=self.relative, state_change=state_change,
        )  # fmt: skip
        batch = BatchSettings(tasks=count, windows=WINDOWS // count, state_noise=state_noise, input_noise=input_noise)
        setup = Setup([str(n) for n in range(count)], self.used, self.declared, model, batch, 1, steps, None)
        prompts = TaskPrompts(count, 1, WIDTH)
        policy = setup.policy(prompts, pretrained=False, returns=False).run_on(self.hardware)
        groups = [([*policy.io_parameters(), *prompts.parameters()], RATE)]
        # As a plain function, so that processes do not share so small a batch.
        train(policy, Phase("trial", steps, groups, setup.batches().__call__), 0)
        return Trial(_errors(policy, self.used), _errors(policy, self.held_out))
