"""Splits a store's episodes into training data, evidence for adaptation, and held-out episodes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from dpdt.controller import part_dims
from dpdt.data.controllers import ranked_controllers
from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.goals import Goals, goals_of
from dpdt.data.held_out import HELD_OUT, divided
from dpdt.data.reading import Store
from dpdt.data.robot import NOTHING_STATED, Action, Kinds, Robot, describe, kinds_in
from dpdt.data.screening.review import Review
from dpdt.data.screening.screened import Screened
from dpdt.data.timing import FAST, outlast, paced
from dpdt.envs.recorded import RECORDED
from dpdt.envs.registry import SuiteChoice, build_suite
from dpdt.envs.spaces import discrete_dims, make_as_vectors
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.seeding import generator_for

# This many training tasks are sampled to choose the pace.
SAMPLED_TASKS = 4


class Split:
    def __init__(
        self,
        store: Store,
        choice: SuiteChoice,
        held_out: float | None,
        image_features: Callable[[str], dict[str, np.ndarray]] = lambda _: {},
        review: Review = (),
        kinds: Kinds = NOTHING_STATED,
        goal_dims: Sequence[int | str] = (),
    ) -> None:
        """`image_features` returns a task's camera columns. If `held_out` is None, only unseen tasks hold any out."""
        self.store, self._given_pace, self._image_features = store, choice.pace, image_features
        # Controllers share one task, and only the best of them is cloned.
        self.controllers = ranked_controllers(screened := Screened(store, review))
        tasks = self.controllers[:1] or store.tasks
        self.suite = build_suite(choice, tasks)
        self.simulated = self.suite.make_env is not None
        if choice.env_id and self.suite.make_env:
            make_env = partial(make_as_vectors, self.suite.make_env, store.observation_names, store.action_names)
            self.suite = replace(self.suite, make_env=make_env)
        # With a simulator, fresh episodes do the measuring.
        self._share = 0 if self.simulated else HELD_OUT if held_out is None else held_out
        self._trains_on_all, self._kinds, self._goal_dims = held_out is None, kinds, goal_dims
        every_task = build_suite(choice.model_copy(update={"tuning_tasks": ()}), tasks).tasks
        self.stored_as: dict[str, str] = {}
        for stored in tasks:
            try:
                task = find_task(stored, every_task)
            except DpdtError as error:
                raise DpdtError(
                    f"the data does not fit the suite {choice.name}: {error} "
                    "(for tasks of your own, set suite to custom)"
                ) from error
            if self.stored_as.setdefault(task, stored) != stored:
                raise DpdtError(f"the data's tasks {self.stored_as[task]!r} and {stored!r} both mean {task}")
        seen = set(self.suite.tasks) - set(self.suite.unseen)
        apart = {stored for task, stored in self.stored_as.items() if task not in seen}
        self.screened = Screened(store, review, apart) if apart else screened
        self.stored_as = {task: stored for task, stored in self.stored_as.items() if not self.screened.is_empty(stored)}
        self.training_tasks = [t for t in self.suite.tasks if t in self.stored_as and t not in self.suite.unseen]
        if not self.training_tasks:
            raise DpdtError("every task in the data is unseen or dropped, which leaves none to train on")
        # With no unseen task, adaptations run on the training tasks, with each one's own prompt withheld.
        self.adapted_tasks: Sequence[str] = self.suite.unseen or self.training_tasks

    def check_dimensions(self) -> None:
        if not self.simulated:
            return
        stored = len(self.store.observation_names), len(self.store.action_names)
        simulated = tuple(space.shape[0] for space in self.suite.spaces)
        if stored != simulated:
            raise DpdtError(
                f"the data has (observation, action) dimensions {stored}, but {self.suite.name} has {simulated}; "
                "choose the suite that the data came from, or set data.read.state_keys"
            )

    @property
    def rate(self) -> float | None:
        """Returns the control rate in steps per second, if it is known."""
        stated = RECORDED[self.suite.name].rate if self.suite.name in RECORDED else None
        return self.store.provenance.get("rate", stated)

    @cached_property
    def pace(self) -> int:
        if self._given_pace or not self.suite.horizon:
            return self._given_pace or 1
        sampled = [self.recorded(task) for task in self.training_tasks[:SAMPLED_TASKS]]
        # Only positions can be played faster.
        return FAST if outlast(sampled, self.suite.horizon) and any(a.is_position for a in self.robot.actions) else 1

    @cached_property
    def robot(self) -> Robot:
        return self.robot_like(())

    def robot_like(self, known: Sequence[Action]) -> Robot:
        """Describes the robot from the training tasks, overridden by `known`, the store's kinds, then this run's."""
        store = self.store
        earlier = [f"{dim}:{action.kind}" for dim, action in enumerate(known)]
        tasks = [self.recorded(task) for task in self.training_tasks]
        simulated = np.flatnonzero(discrete_dims(self.suite.spaces[1])) if self.simulated else ()
        earlier += [f"{dim}:discrete" for dim in simulated if dim < len(store.action_names)]
        kinds = Kinds(actions=earlier) | kinds_in(store.provenance, [task.actions for task in tasks]) | self._kinds
        return describe(tasks, store.observation_names, store.action_names, kinds)

    @cached_property
    def goals(self) -> Goals | None:
        """Returns the goals that the episodes are relabelled with, if they are."""
        if not (self._goal_dims or part_dims(self.store.observation_names, "desired_goal")):
            return None
        return goals_of(list(map(self.recorded, self.training_tasks)), self.store.observation_names, self._goal_dims)

    @cached_property
    def has_cameras(self) -> bool:
        return bool(self._image_features(self.stored_as[self.training_tasks[0]]))

    @property
    def has_one_task(self) -> bool:
        return len(self.training_tasks) == 1 and not self.suite.unseen

    def label(self, task: str) -> str:
        return "unseen" if task in self.suite.unseen else "seen"

    def recorded(self, task: str) -> Trajectories:
        """Returns the task's episodes that screening keeps."""
        return self.screened.kept(self.stored_as[task])

    def logged(self) -> dict[str, Trajectories]:
        """Returns the episodes of each controller of a process log, best first, and nothing for any other log."""
        is_regulated = self.robot.integrates and self.has_one_task and self.store.has_rewards
        names = self.controllers or (list(self.stored_as.values()) if is_regulated else [])
        return {name: self.screened.kept(name) for name in names}

    @property
    def has_stages(self) -> bool:
        """Returns whether episodes pass through one task's stages. Play towards any goal and regulation do not."""
        return not (self.goals or self.controllers or self.robot.integrates)

    def episodes(self, task: str) -> Trajectories:
        """Returns the task's episodes with their camera features, at the pace that they are played at."""
        data = self.screened.kept(self.stored_as[task], self._image_features(self.stored_as[task]))
        data = data if self.pace == 1 else Trajectories.of(paced(episode, self.pace) for episode in data)
        return self.goals.at_ends(data) if self.goals else data

    def holds_out(self, task: str) -> bool:
        return bool(self._share) and task in self.stored_as and (task in self.suite.unseen or not self._trains_on_all)

    def usable(self, task: str) -> Trajectories:
        """Returns the task's episodes that are not held out."""
        data = self.episodes(task)
        return Trajectories.of(divided(data, self._share)[0]) if self.holds_out(task) else data

    def to_train_on(self, task: str) -> Trajectories:
        """Returns the task's usable episodes, or with goals relabelled copies of those."""
        data = self.usable(task)
        return self.goals.relabelled(data, generator_for("goals", task)) if self.goals else data

    def evidence(self, task: str, count: int, seed: int | None = None) -> list[Episode]:
        """Returns `count` usable episodes, shuffled by any `seed`. Data collected at one quality needs no shuffle."""
        episodes = list(self.usable(task)) if task in self.stored_as else []
        provenance = self.store.provenance
        if seed is None or (provenance.get("source") == "collected" and provenance.get("quality") != "mixed"):
            return episodes[:count]
        return [episodes[index] for index in generator_for("evidence", seed, task).permutation(len(episodes))[:count]]

    def measured(self, task: str) -> list[Episode]:
        """Returns the episodes that action error is measured on. They are trained on unless the task holds them out."""
        if not self._share or task not in self.stored_as:
            return []
        others, measured = divided(self.episodes(task), self._share)
        return measured or ([] if self.holds_out(task) else others)

    def held_out(self, task: str) -> list[Episode]:
        return self.measured(task) if self.holds_out(task) else []
