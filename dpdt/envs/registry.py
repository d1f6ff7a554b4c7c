"""Builds the built-in suites, and the suites that a user declares."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium

from dpdt.config.schema import META_WORLD, SuiteChoice
from dpdt.envs import meta_world
from dpdt.envs.detour import detour_suite
from dpdt.envs.locomotion import FAMILIES, locomotion_suite
from dpdt.envs.payload import payload_suite
from dpdt.envs.recorded import RECORDED, recorded_suite
from dpdt.envs.suite import Suite, find_task
from dpdt.errors import DpdtError

SUITES: dict[str, Callable[[str], Suite]] = {
    **dict.fromkeys(FAMILIES, locomotion_suite),
    **dict.fromkeys(META_WORLD, meta_world.meta_world_suite),
    "arm_payload": payload_suite,
    "detour": detour_suite,
}
# The step limit for a user's environment that declares none.
DEFAULT_HORIZON = 1000
PLUGIN_HINT = "if a plugin registers that environment, load it first (--plugins FOLDER)"


def make_declared_env(
    env_id: str, env_args: Mapping[str, dict[str, Any]], task: str, render_mode: str | None = None
) -> gymnasium.Env:
    arguments = {**env_args.get(task, {}), **({"render_mode": render_mode} if render_mode else {})}
    try:
        return gymnasium.make(env_id, **arguments)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        hint = "" if env_id in gymnasium.registry else f"; {PLUGIN_HINT}"
        raise DpdtError(f"cannot make {env_id!r} with {arguments}: {str(error).rstrip('.')}{hint}") from error


def _declared_suite(choice: SuiteChoice, data_tasks: Sequence[str]) -> Suite:
    if choice.env_id is None and choice.name in RECORDED:
        return recorded_suite(choice.name, data_tasks)
    if choice.env_id is None:
        return Suite(choice.name, tuple(data_tasks), (), None, None)
    tasks = tuple(choice.env_args or data_tasks)
    make_env = partial(make_declared_env, choice.env_id, choice.env_args)
    with make_env(next(iter(tasks), "")) as env:
        horizon = env.spec and env.spec.max_episode_steps
    return Suite(choice.name, tasks, (), make_env, horizon or DEFAULT_HORIZON)


def build_suite(choice: SuiteChoice, data_tasks: Sequence[str] = ()) -> Suite:
    """Returns the chosen suite. A declared suite with no `env_args` takes its tasks from the data."""
    suite = SUITES[choice.name](choice.name) if choice.name in SUITES else _declared_suite(choice, data_tasks)
    if choice.unseen is not None:
        suite = replace(suite, unseen=tuple(find_task(task, suite.tasks) for task in choice.unseen))
    if choice.tuning_tasks:
        # The tuning tasks replace the unseen tasks, which are then left out altogether.
        stand_ins = tuple(find_task(task, suite.tasks) for task in choice.tuning_tasks)
        if leaked := [task for task in stand_ins if task in suite.unseen]:
            raise DpdtError(f"tuning_tasks must be training tasks, but {leaked[0]} is unseen")
        suite = replace(suite, tasks=tuple(t for t in suite.tasks if t not in suite.unseen), unseen=stand_ins)
    if choice.max_steps and suite.horizon:
        suite = replace(suite, horizon=min(choice.max_steps, suite.horizon))
    return suite
