"""The work of `dpdt adapt`, `dpdt evaluate` and `dpdt record`: one agent, on one task."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np

from dpdt.adaptation.running import clipping_notice
from dpdt.api.agent import Agent
from dpdt.api.validation import checked_episodes, one_env
from dpdt.config.base import spelled_plainly, validated
from dpdt.config.schema import SuiteChoice
from dpdt.data.episodes import Episode
from dpdt.data.held_out import divided
from dpdt.envs.registry import build_suite, make_declared_env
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


def open_env(policy: Policy, env: str, arguments: dict, render_mode: str | None = None) -> gymnasium.Env:
    """`env` is a Gymnasium id, or else a task of the suite that the policy was trained on."""
    if render_mode := render_mode or ("rgb_array" if cameras_of(policy) else None):
        prepare_rendering(needs_opengl=False)
    if arguments or ":" in env or env in gymnasium.registry:
        return make_declared_env(env, {"": arguments}, "", render_mode)
    choice = SuiteChoice(**policy.origin.suite)
    suite = build_suite(choice.model_copy(update={"tuning_tasks": (), "unseen": ()}), policy.tasks)
    if suite.make_env is None or suite.horizon is None:
        raise DpdtError(f"{env!r} is not a Gymnasium id, and the suite {suite.name} has no simulator")
    is_only_task = env == suite.name and len(suite.tasks) == 1
    made = suite.make_env(suite.tasks[0] if is_only_task else find_task(env, suite.tasks), render_mode)
    return gymnasium.wrappers.TimeLimit(made, suite.horizon)


def played(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, on_step: Callable[[int], None] | None = None
) -> Iterator[Rollout]:
    simulator = one_env(policy, env)
    for start in (seed_for("evaluation", seed, number) for number in range(episodes)):
        actor = Actor(policy, policy.conditioning(), policy.target_return[None], 1, seed=start)
        yield from roll_out(simulator, [("", start)], actor.act, on_step)


def mean_return(
    policy: Policy, env: gymnasium.Env, episodes: int, seed: int, on_step: Callable[[int], None] | None = None
) -> float:
    return fmean(rollout.total_reward for rollout in played(policy, env, episodes, seed, on_step))


def simulated_scores(policy: Policy, env: gymnasium.Env, episodes: int, seed: int) -> dict[str, Any]:
    rollouts = list(played(policy, env, episodes, seed))
    returns, successes = [each.total_reward for each in rollouts], [each.success for each in rollouts]
    success = {} if None in successes else {"success": fmean(map(bool, successes))}
    return {"episodes": episodes, "return": fmean(returns), **success, "lowest": min(returns), "highest": max(returns)}


def recorded_scores(policy: Policy, episodes: Sequence[Episode]) -> dict[str, Any]:
    checked = checked_episodes(policy, episodes)
    repeated = fmean(action_error(held_chunks(policy.spec.chunk, None, episode), episode) for episode in checked)
    return {"episodes": len(checked), "action_error": mean_error(policy, checked), "repeat_last": repeated}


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
    if env is not None:
        measure = f"Return over {EPISODES_TO_MEASURE} fresh episodes"
        scores = [mean_return(policy, env, EPISODES_TO_MEASURE, seed) for policy in policies]
    else:
        measure = f"Action error on {len(held_out)} held-out episodes"
        if not held_out:
            measure = "Too few episodes to hold any out. Action error on those it adapted to, which flatters it"
        scores = [mean_error(policy, held_out or used) for policy in policies]
    notices = [clipping_notice(record.clipped)] if record.clipped else []
    return after, [
        f"{record.name} saw {record.saw}",
        *notices,
        f"{measure}: {scores[0]:.5g} before, {scores[1]:.5g} after",
    ]


def film(agent: Agent, env: gymnasium.Env, seed: int) -> tuple[list[np.ndarray], float]:
    frames: list = []
    try:
        total = mean_return(agent.policy, env, 1, seed, lambda _: frames.append(env.render()))
    except gymnasium.error.DependencyNotInstalled as error:
        raise DpdtError(str(error)) from error
    return frames, total
