"""Compares two policies on the same episodes, and says whether one is clearly better."""

import warnings
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import gymnasium

from dpdt.adaptation.running import clipping_notice
from dpdt.api.agent import Agent
from dpdt.api.single_task import played
from dpdt.api.validation import checked_episodes
from dpdt.config.base import spelled_plainly, validated
from dpdt.data.episodes import Episode
from dpdt.data.held_out import divided
from dpdt.errors import DpdtError
from dpdt.evaluation.measures import Case, action_errors, worth_imitating
from dpdt.evaluation.rows import sign_of
from dpdt.evaluation.statistics import Figures, figure_text, interval, is_worse
from dpdt.methods import required_adaptation
from dpdt.policy.policy import Policy
from dpdt.rollout import figures_of

# Episodes in which to evaluate an adapted policy: the first count, and then the second if it looks worse.
EPISODES_TO_MEASURE = (5, 30)


def _played(policies: Sequence[Policy], env: gymnasium.Env, episodes: int, seed: int) -> list[Figures]:
    first, second = (played(policy, env, episodes, seed) for policy in policies)
    # Where neither succeeds, only the return can tell them apart.
    both = {name: values for name, values in figures_of(first + second).items() if name == "return" or any(values)}
    return [{name: values[side] for name, values in both.items()} for side in (slice(episodes), slice(episodes, None))]


def _lines(measure: str, first: Sequence[float], second: Sequence[float]) -> list[str]:
    gap = interval([after - before for before, after in zip(first, second, strict=True)])
    assert gap is not None
    means, is_clear = [figure_text(fmean(side), measure) for side in (first, second)], abs(gap.mean) > (gap.margin or 0)
    better = "the second" if sign_of(measure) * gap.mean > 0 else "the first"
    return [
        f"{measure.replace('_', ' ').capitalize()} over {len(first):,} paired episodes: {means[0]} and {means[1]}",
        f"The second less the first, with its 95% interval: {gap.text(measure, '+')}",
        f"Verdict: {better} is better" if is_clear and gap.margin is not None else "Verdict: neither is clearly better",
    ]


def compare_in(policies: Sequence[Policy], env: gymnasium.Env, episodes: int, seed: int) -> list[str]:
    """Compares two policies in an environment, by success if it reports any, and otherwise by return."""
    first, second = _played(policies, env, episodes, seed)
    return _lines(measure := next(iter(first)), first[measure], second[measure])


def compare_on(policies: Sequence[Policy], episodes: Sequence[Episode]) -> list[str]:
    """Compares two policies by action error, on the episodes that are not known failures."""
    if len({policy.spec.chunk for policy in policies}) > 1:
        raise DpdtError("the two predict chunks of unlike lengths, so their action errors do not compare")
    kept = worth_imitating(episodes)
    return _lines("action_error", *(action_errors(Case.of(each), checked_episodes(each, kept)) for each in policies))


def _evidence(
    policy: Policy, how: str | None, settings: dict[str, Any], episodes: Sequence[Episode], env: gymnasium.Env | None
) -> dict[str, Any]:
    """Returns the episodes or the environment, whichever the adaptation learns from. The other only scores it."""
    if (name := spelled_plainly(how)) is None:
        return {"episodes": episodes} if episodes else {"env": env}
    adaptation = required_adaptation(policy.origin.method, name)
    if adaptation.evidence is None:
        return {}
    if env is not None and (not episodes or adaptation.plays(validated(adaptation.settings, settings, f"{name}."))):
        return {"env": env}
    return {"episodes": episodes} if episodes else {}


def adapt_and_compare(
    before: Agent,
    episodes: Sequence[Episode],
    env: gymnasium.Env | None,
    how: str | None,
    seed: int,
    settings: dict[str, Any],
) -> tuple[Agent, list[str]]:
    """Returns the adapted agent, and lines on its evidence and scores. Raises an error if it is clearly worse."""
    used, held_out = checked_episodes(before.policy, episodes), list[Episode]()
    if env is None:
        used, held_out = divided(used, before.policy.origin.held_out)
    evidence = _evidence(before.policy, how, settings, used, env)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*were clipped")
        after = before.adapt(**evidence, how=how, seed=seed, settings=settings)
    policies, record = (before.policy, after.policy), after.policy.origin.adaptation
    assert record is not None
    clipped = [clipping_notice(record.clipped)] if record.clipped else []
    lines = [f"{record.name} saw {record.saw}" + f", and took {record.way}" * bool(record.way), *clipped]
    if env is None and not used:
        return after, lines
    if env is None:
        figures = [{"action_error": action_errors(Case.of(p), held_out or used)} for p in policies]
        where = f"on {len(held_out)} held-out episodes" if held_out else "on its own episodes, too few to hold any out"
    else:
        for count in EPISODES_TO_MEASURE:
            figures, where = _played(policies, env, count, seed), f"over {count} fresh episodes"
            if not is_worse(*figures, clearly=False):
                break
    scores = []
    for measure in figures[0]:
        old, new = (format(fmean(side[measure]), ".0%" if measure == "success" else ".5g") for side in figures)
        scores.append(f"{measure.replace('_', ' ').capitalize()} {where}: {old} before, {new} after")
    if is_worse(*figures, clearly=True):
        raise DpdtError(f"{record.name} made the policy clearly worse, so it is not kept. {'. '.join(scores)}")
    return after, [*lines, *scores]
