"""Runs one agent on one task, for the commands that take a checkpoint."""

import logging
import shlex
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np

from dpdt.api.agent import Agent, needs_task
from dpdt.api.validation import checked_episodes, one_env
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Episode
from dpdt.envs.registry import PLUGIN_HINT, build_suite, make_declared_env
from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, action_error, action_errors, held_chunks, means_of, play, worth_imitating
from dpdt.policy.policy import Policy
from dpdt.rollout import Rollout, figures_of
from dpdt.sensors import cameras_of


def shipped(agent: Agent, *, shared: bool = False) -> Agent:
    """Returns the agent with the prompt that the report scored, or with `shared`, the prompt for unseen tasks."""
    policy, tasks = agent.policy, agent.tasks
    if needs_task(policy):
        if shared:
            # Forking fixes the current prompt as the policy's own.
            return Agent(policy.fork())
        raise DpdtError(
            f"this policy has a prompt for each of {len(tasks)} tasks; choose one with --prompt, such as "
            f"--prompt {shlex.quote(tasks[0])}, or give --instruction, or --shared-prompt for a task that it never saw"
        )
    has_one = policy.conditioner.per_task and len(tasks) == 1 and not (policy.adapted or policy.origin.adaptation)
    return agent.for_task(tasks[0]) if has_one and not shared else agent


def as_shipped_for(agent: Agent, task: str) -> tuple[Agent, str]:
    """Returns the agent that `export --prompt TASK` would ship, and a note on its prompt if there was a choice."""
    if not needs_task(agent.policy):
        return shipped(agent), ""
    try:
        return agent.for_task(task), f"{task} is a training task, and has its own prompt"
    except DpdtError:
        return agent, f"{task} is no training task, and has the shared prompt; --prompt chooses another"


def open_env(policy: Policy, env: str, arguments: dict, render_mode: str | None = None) -> gymnasium.Env:
    """Opens `env`, which is a Gymnasium id or else a task of the suite that the policy was trained on."""
    if render_mode := render_mode or ("rgb_array" if cameras_of(policy) else None):
        prepare_rendering(needs_opengl=False)
    if arguments or ":" in env or env in gymnasium.registry:
        return make_declared_env(env, {"": arguments}, "", render_mode)
    choice = SuiteChoice(**policy.origin.suite)
    suite = build_suite(choice.model_copy(update={"tuning_tasks": (), "unseen": ()}), policy.tasks)
    if suite.make_env is None or suite.horizon is None:
        raise DpdtError(f"{env!r} is not a Gymnasium id, and the suite {suite.name} has no simulator; {PLUGIN_HINT}")
    is_only_task = env == suite.name and len(suite.tasks) == 1
    try:
        task = suite.tasks[0] if is_only_task else find_task(env, suite.tasks)
    except DpdtError as error:
        raise DpdtError(f"{error}; {PLUGIN_HINT}") from error
    return gymnasium.wrappers.TimeLimit(suite.make_env(task, render_mode), suite.horizon)


def played(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, on_step: Callable[[int], None] | None = None
) -> list[Rollout]:
    (rollouts,) = play([Case.of(policy)], one_env(policy, env), episodes, seed, on_step=on_step)
    for cause in filter(None, (each.cause for each in rollouts)):
        logging.getLogger("dpdt").warning("an episode was stopped: %s", cause)
    return rollouts


def simulated_scores(policy: Policy, env: gymnasium.Env, episodes: int, seed: int) -> dict[str, Any]:
    returns = (figures := figures_of(played(policy, env, episodes, seed)))["return"]
    return {"episodes": episodes, **means_of(figures), "lowest": min(returns), "highest": max(returns)}


def recorded_scores(policy: Policy, episodes: Sequence[Episode]) -> dict[str, Any]:
    checked = checked_episodes(policy, worth_imitating(episodes))
    left_out = {"failures_left_out": count} if (count := len(episodes) - len(checked)) else {}
    repeated = [action_error(held_chunks(policy.spec.chunk, None, episode), episode) for episode in checked]
    errors = means_of({"action_error": action_errors(Case.of(policy), checked), "repeat_last": repeated})
    return {"episodes": len(checked), **errors, **left_out}


def film(agent: Agent, env: gymnasium.Env, seed: int) -> tuple[list[np.ndarray], float]:
    frames: list = []
    try:
        (rollout,) = played(agent.policy, env, 1, seed, lambda _: frames.append(env.render()))
    except gymnasium.error.DependencyNotInstalled as error:
        raise DpdtError(str(error)) from error
    return frames, rollout.total_reward
