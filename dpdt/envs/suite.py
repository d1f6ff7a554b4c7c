"""Defines a suite, which is a family of tasks: their names, which of them are unseen, and how to simulate each."""

import re
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium

from dpdt.errors import DpdtError, nearest_choice


@dataclass(frozen=True)
class Suite:
    name: str
    tasks: tuple[str, ...]
    unseen: tuple[str, ...]
    # Makes the environment for a task and an optional render mode. None if the suite has no simulator.
    make_env: Callable[..., gymnasium.Env] | None
    horizon: int | None
    # Observation dimensions that only the expert may see.
    hidden_dims: tuple[int, ...] = ()
    # Built-in simulators can be rebuilt in a worker process; a user's may need the plugins loaded.
    parallel: bool = False

    @cached_property
    def spaces(self) -> tuple[Any, Any]:
        """Returns the observation and action spaces. The suite must have a simulator."""
        assert self.make_env is not None
        with closing(self.make_env(self.tasks[0])) as env:
            return env.observation_space, env.action_space


def find_task(name: str, tasks: Iterable[str]) -> str:
    """Returns the task that a name means: `7` or `task_7` gives `cheetah_vel-7`, and `reach-v2` gives `reach-v3`."""
    known = list(tasks)
    if name in known:
        return name

    def plain(text: str) -> str:
        return re.sub(r"-v\d+$", "", text.lower().replace("_", "-"))

    number = re.fullmatch(r"(?:task[-_]?)?(\d+)", name.lower())
    found = [task for task in known if plain(task) == plain(name)]
    if not found and number:
        found = [task for task in known if re.search(rf"[-_]0*{int(number[1])}$", task)]
    if len(found) != 1:
        raise DpdtError(f"there is no task {name!r}; {nearest_choice(name, known)}")
    return found[0]
