"""The work of the commands that take a checkpoint: one agent, on one task."""

import logging
import shlex
import warnings
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from dpdt.adaptation.running import clipping_notice
from dpdt.api.agent import Agent, needs_task
from dpdt.api.validation import checked_episodes, one_env
from dpdt.config.base import spelled_plainly, validated
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Episode
from dpdt.data.held_out import divided
from dpdt.envs.registry import PLUGIN_HINT, build_suite, make_declared_env
from dpdt.envs.rendering import prepare_rendering
from dpdt.envs.suite import find_task
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, action_error, held_chunks, predicted_chunks
from dpdt.methods import required_adaptation
from dpdt.policy.actor import Actor
from dpdt.policy.policy import Policy
from dpdt.rollout import Rollout, roll_out
from dpdt.seeding import seed_for
from dpdt.sensors import cameras_of

EPISODES_TO_MEASURE = 5


def shipped(agent: Agent, *, shared: bool = False) -> Agent:
    """With the prompt that the report scored. The shared one, for tasks that it never saw, must be asked for."""
    policy, tasks = agent.policy, agent.tasks
    if needs_task(policy) and not shared:
        raise DpdtError(
            f"this policy has a prompt for each of {len(tasks)} tasks; choose one with --prompt, such as "
            f"--prompt {shlex.quote(tasks[0])}, or give --instruction, or --shared-prompt for a task that it never saw"
        )
    has_one = policy.conditioner.per_task and len(tasks) == 1 and not (policy.adapted or policy.origin.adaptation)
    return agent.for_task(tasks[0]) if has_one and not shared else agent


def as_shipped_for(agent: Agent, task: str) -> tuple[Agent, str]:
    """As `export --prompt TASK` would ship it; and if there was a choice of prompts, which one it has."""
    if not needs_task(agent.policy):
        return shipped(agent), ""
    try:
        return agent.for_task(task), f"{task} is a training task, and has its own prompt"
    except DpdtError:
        return agent, f"{task} is no training task, and has the shared prompt; --prompt chooses another"


def open_env(policy: Policy, env: str, arguments: dict, render_mode: str | None = None) -> gymnasium.Env:
    """`env` is a Gymnasium id, or else a task of the suite that the policy was trained on."""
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
) -> Iterator[Rollout]:
    simulator = one_env(policy, env)
    for start in (seed_for("evaluation", seed, number) for number in range(episodes)):
        actor = Actor(policy, policy.conditioning(), policy.target_return[None], 1, seed=start, stops=True)
        yield from roll_out(simulator, [("", start)], actor.act, on_step)
        for cause in actor.stopped.values():
            logging.getLogger("dpdt").warning("an episode was stopped: %s", cause)


def mean_return(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, on_step: Callable[[int], None] | None = None
) -> float:
    return fmean(rollout.total_reward for rollout in played(policy, env, episodes, seed, on_step))


def simulated_scores(policy: Policy, env: gymnasium.Env, episodes: int, seed: int) -> dict[str, Any]:
    rollouts = list(played(policy, env, episodes, seed))
    returns, successes = [each.total_reward for each in rollouts], [each.success for each in rollouts]
    # An environment may tell of success only when it happens.
    success = {} if set(successes) == {None} else {"success": fmean(map(bool, successes))}
    return {"episodes": episodes, **success, "return": fmean(returns), "lowest": min(returns), "highest": max(returns)}


def recorded_scores(policy: Policy, episodes: Sequence[Episode]) -> dict[str, Any]:
    """Known failures are left out, unless there is nothing else."""
    checked = checked_episodes(policy, [episode for episode in episodes if episode.success is not False] or episodes)
    left_out = {"failures_left_out": count} if (count := len(episodes) - len(checked)) else {}
    repeated = fmean(action_error(held_chunks(policy.spec.chunk, None, episode), episode) for episode in checked)
    return {"episodes": len(checked), "action_error": mean_error(policy, checked), "repeat_last": repeated} | left_out


def mean_error(policy: Policy, episodes: Sequence[Episode]) -> float:
    case = Case("", policy, policy.conditioning(), policy.target_return)
    return fmean(action_error(predicted_chunks(case, episode), episode) for episode in episodes)


def _plays(policy: Policy, how: str | None, settings: dict[str, Any]) -> bool:
    name = spelled_plainly(how) or "finetune"
    adaptation = required_adaptation(policy.origin.method, name)
    return adaptation.plays(validated(adaptation.settings, settings, f"{name}."))


def adapt_and_compare(
    before: Agent,
    episodes: Sequence[Episode],
    env: gymnasium.Env | None,
    how: str | None,
    seed: int,
    settings: dict[str, Any],
) -> tuple[Agent, list[str]]:
    """The adapted agent, and lines that say what it saw and how it does beside the one it came from."""
    used, held_out = checked_episodes(before.policy, episodes), list[Episode]()
    if env is None:
        used, held_out = divided(used, before.policy.origin.held_out)
    plays = env is not None and (not used or _plays(before.policy, how, settings))
    evidence: dict[str, Any] = {"env": env} if plays else {"episodes": used}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*were clipped")
        after = before.adapt(**evidence, how=how, seed=seed, settings=settings)
    policies, record = (before.policy, after.policy), after.policy.origin.adaptation
    assert record is not None
    lines = [f"{record.name} saw {record.saw}", *([clipping_notice(record.clipped)] if record.clipped else [])]
    if env is not None:
        old, new = (simulated_scores(policy, env, EPISODES_TO_MEASURE, seed) for policy in policies)
        over = f"over {EPISODES_TO_MEASURE} fresh episodes"
        if "success" in old or "success" in new:
            lines.append(f"Success {over}: {old.get('success', 0):.0%} before, {new.get('success', 0):.0%} after")
        return after, [*lines, f"Return {over}: {old['return']:.5g} before, {new['return']:.5g} after"]
    measure = f"Action error on {len(held_out)} held-out episodes"
    if not held_out:
        measure = "Too few episodes to hold any out. Action error on those it adapted to, which flatters it"
    errors = [mean_error(policy, held_out or used) for policy in policies]
    return after, [*lines, f"{measure}: {errors[0]:.5g} before, {errors[1]:.5g} after"]


def film(agent: Agent, env: gymnasium.Env, seed: int) -> tuple[list[np.ndarray], float]:
    frames: list = []
    try:
        total = mean_return(agent.policy, env, 1, seed, lambda _: frames.append(env.render()))
    except gymnasium.error.DependencyNotInstalled as error:
        raise DpdtError(str(error)) from error
    return frames, total
