"""Trains a multi-task policy's task code and follower, and cross-validates them on held-out training tasks."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean

import numpy as np
import torch

from dpdt.data.episodes import Trajectories
from dpdt.data.windows import TaskWindows
from dpdt.envs.simulators import UntilSuccess
from dpdt.evaluation.measures import Case, means_of, own_prompt, play, predicted_chunks
from dpdt.evaluation.rows import sign_of
from dpdt.evaluation.statistics import Figures, is_worse
from dpdt.experiment.plans import Forecast
from dpdt.experiment.split import Split
from dpdt.methods.fitting import PhaseRunner
from dpdt.policy.follower import Follower
from dpdt.policy.policy import Policy
from dpdt.policy.task_code import TaskCode
from dpdt.progress import say
from dpdt.rollout import figures_of
from dpdt.seeding import generator_for, seed_for
from dpdt.sensors import senses_of
from dpdt.training import following as follower_training
from dpdt.training import solving
from dpdt.training.following import following
from dpdt.training.solving import code_from_states, coded, solving_online
from dpdt.training.step_table import StepTable

# Each fold holds out a quarter of the tasks, and no more than this many.
FOLDS, MOST_HELD_OUT = 2, 3
# With fewer tasks, a follower memorises them and does not learn to follow.
LEAST_TASKS_TO_FOLLOW = 8
# The episodes played for each task. A brief training plays only one for every STEPS_AN_EPISODE of its steps.
EPISODES, STEPS_AN_EPISODE = 4, 200
# A training task's code is solved from this many of its episodes.
EPISODES_TO_SOLVE = 4
# With no simulator, a way to adapt is as good as another if its action error is at most this many times as large.
ERROR_RATIO = 2
OWN, DEMONSTRATION, STATES, STEPS = "its training episodes", "one demonstration", "states of one episode", "own steps"


def _deciding(figures: Figures, reference: Figures) -> str:
    """Returns the measure to compare by. A reference that never succeeds would make any policy look as good."""
    return next((name for name in figures if any(reference.get(name, ()))), "action_error")


@dataclass
class Adaptability:
    """Trains and tests the ways to adapt. `steps` is the policy's own count, so that a brief training stays brief."""

    policy: Policy
    data: Sequence[TaskWindows]
    split: Split
    steps: int
    run: PhaseRunner
    forecasts: list[Forecast] = field(default_factory=list)

    def __post_init__(self) -> None:
        count, spec = len(self.data), self.policy.spec
        order = generator_for("held-out tasks", self.run.seed).permutation(count).tolist()
        size = min(MOST_HELD_OUT, -(-count // 4))
        self.folds = [order[fold * size :][:size] for fold in range(FOLDS)]
        self.sizes = spec.state_dim + len(spec.angle_dims), spec.encoded_dim, count
        self.envs: UntilSuccess | None = None

    def _shown(self, task: int) -> TaskWindows:
        return TaskWindows(Trajectories.of([next(iter(self.data[task].data))]), self.data[task].focus_steps)

    def _others(self, held: Sequence[int]) -> list[int]:
        return [task for task in range(len(self.data)) if task not in held]

    def _error(self, task: int, case: Case) -> float:
        """Returns the mean absolute action error on the task's last episode. The first episode was the evidence."""
        *_, episode = self.data[task].data
        misses = predicted_chunks(case, episode)[:, 0] - episode.extras.get("clean_actions", episode.actions)
        return float(np.abs(misses).mean())

    @torch.no_grad()
    def _measure(self, cases: Mapping[int, Case]) -> Figures:
        figures = {"action_error": [self._error(task, case) for task, case in cases.items()]}
        if self.envs is None:
            return figures
        count, seed = min(EPISODES, -(-self.steps // STEPS_AN_EPISODE)), seed_for("held-out tasks", self.run.seed)
        played = [each for case in cases.values() for each in play([case], self.envs, count, seed)[0]]
        # An episode ends at its success, so returns compare only where there is none.
        measure, values = next(iter(figures_of(played).items()))
        return {measure: values} | figures

    def _forecast(self, evidence: str, way: str, cases: Mapping[int, Case]) -> Figures:
        figures = self._measure(cases)
        self.forecasts.append(Forecast(evidence=evidence, way=way, tasks=len(cases), figures=means_of(figures)))
        say(str(self.forecasts[-1]))
        return figures

    def _is_as_good(self, figures: Figures, reference: Figures) -> bool:
        measure = _deciding(figures, reference)
        if measure == "action_error":
            return fmean(figures[measure]) <= ERROR_RATIO * fmean(reference[measure])
        return not is_worse({measure: reference[measure]}, {measure: figures[measure]}, clearly=True)

    def _is_half_way(self, figures: Figures, rival: Figures, own: Figures) -> bool:
        """Returns whether `figures` close at least half of the gap from the rival's to the own prompts'."""
        measure = _deciding(figures, own)
        ours, theirs, best = (sign_of(measure) * fmean(each.get(measure, [0])) for each in (figures, rival, own))
        return ours > max(theirs, (theirs + best) / 2)

    def _new_code(self) -> TaskCode:
        torch.manual_seed(seed_for("task code", self.run.seed))
        return solving.new_task_code(*self.sizes).to(self.policy.device).requires_grad_(False)

    def _trained_code(self, table: StepTable, held: Sequence[int], steps: int) -> TaskCode:
        network, tasks = self._new_code(), self._others(held)
        solving.fit_units(network, table, tasks)
        self.run(network, solving.code_phase(network, table, tasks, steps))
        rows = [table.rows_of(task, EPISODES_TO_SOLVE) for task in tasks]
        prompts = [solving.solved(network, "actions", table, each) for each in rows]
        network.prompts[:] = torch.cat(prompts).mean(0)
        network.prompts[tasks] = torch.cat(prompts)
        network.usual_miss.fill_(fmean(map(partial(solving.action_miss, network, table), prompts, rows)))
        return network

    def _coded(
        self, way: Callable[[TaskCode, TaskWindows], Policy], networks: Mapping[int, TaskCode]
    ) -> dict[int, Case]:
        return {
            task: Case.of(way(network, self._shown(task)), self.policy.tasks[task])
            for task, network in networks.items()
        }

    def _from_actions(self, network: TaskCode, shown: TaskWindows) -> Policy:
        return coded(self.policy, network, shown)[0]

    def _from_states(self, network: TaskCode, shown: TaskWindows) -> Policy:
        return code_from_states(self.policy, network, list(shown.data))

    def _add_code(self, table: StepTable, own: Figures) -> dict[int, TaskCode]:
        """Trains the task code. Returns for each held-out task a code that never saw it, or none if seen tasks fail."""
        steps = min(solving.MOST_STEPS, self.steps)
        network = self.policy.task_code = self._trained_code(table, [], steps)
        trained = self._coded(self._from_actions, {task: network for fold in self.folds for task in fold})
        if not self._is_as_good(self._measure(trained), own):
            return {}
        codes = [self._trained_code(table, fold, -(-steps // FOLDS)) for fold in self.folds]
        return {task: code for fold, code in zip(self.folds, codes, strict=True) for task in fold}

    def _adopt_code(self, held_out: Mapping[int, TaskCode], shown: Figures) -> None:
        network = self.policy.task_code
        assert network is not None
        network.is_adequate.fill_(True)
        seen = self._forecast(STATES, "a solved code", self._coded(self._from_states, held_out))
        network.reads_states.fill_(self._is_as_good(seen, shown))
        # A recording's steps are the demonstrator's, so only play can show what a policy learns from its own.
        if self.envs:
            self._forecast(STEPS, "online", self._coded(lambda each, _: solving_online(self.policy, each), held_out))

    def _add_follower(self, table: StepTable, own: Figures) -> Figures:
        """Trains the follower and returns its held-out figures. To save time, all folds are held out at once.

        Training then goes on with every task, and the policy keeps the follower only if that proves adequate.
        """
        torch.manual_seed(seed_for("follower", self.run.seed))
        network: Follower = follower_training.new_follower(*self.sizes).to(self.policy.device).requires_grad_(False)
        held, steps = [task for fold in self.folds for task in fold], min(follower_training.MOST_STEPS, self.steps)

        def cases_after_training(tasks: Sequence[int]) -> dict[int, Case]:
            follower_training.fit_gain(network, table, tasks)
            phase = follower_training.follower_phase(network, table, tasks, -(-steps // 2))
            self.run(network, phase)
            adapted = {task: following(self.policy, network, self._shown(task), self.run.seed) for task in held}
            return {task: Case.of(policy, self.policy.tasks[task]) for task, policy in adapted.items()}

        shown = self._forecast(
            DEMONSTRATION, "the demonstration as the prompt", cases_after_training(self._others(held))
        )
        trained = self._measure(cases_after_training(self._others([])))
        network.prompts.copy_(torch.cat([follower_training.prompt_of(table, e[None]) for e in table.first_episodes]))
        if self._is_as_good(trained, own):
            self.policy.follower = network
        else:
            self.forecasts.pop()
        return shown

    def add(self) -> list[Forecast]:
        table = StepTable(self.policy.with_backbone(self._new_code()), self.data)
        with ExitStack() as stack:
            if self.split.simulated:
                self.envs = stack.enter_context(UntilSuccess(self.split.suite, senses=senses_of(self.policy)))
            held = {task: own_prompt(self.policy, self.policy.tasks[task]) for fold in self.folds for task in fold}
            own = self._forecast(OWN, "its own prompt", held)
            held_out = self._add_code(table, own)
            cases = self._coded(self._from_actions, held_out)
            shown = self._forecast(DEMONSTRATION, "a solved code", cases) if cases else {}
            is_family = bool(shown) and self._is_as_good(shown, own)
            if not is_family and len(self.data) >= LEAST_TASKS_TO_FOLLOW:
                followed = self._add_follower(table, own)
                is_family = bool(shown) and self._is_half_way(shown, followed, own)
            if is_family:
                self._adopt_code(held_out, shown)
        return self.forecasts
