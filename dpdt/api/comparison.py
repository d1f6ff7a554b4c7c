"""Two checkpoints on the same episodes, and whether one is clearly the better."""

from collections.abc import Sequence
from statistics import fmean

import gymnasium

from dpdt.api.single_task import mean_error, played
from dpdt.api.validation import checked_episodes
from dpdt.data.episodes import Episode
from dpdt.errors import DpdtError
from dpdt.evaluation.rows import sign_of
from dpdt.evaluation.statistics import figure_text, interval
from dpdt.policy.policy import Policy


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
    """By success where the environment reports any, and else by return."""
    sides = [list(played(policy, env, episodes, seed)) for policy in policies]
    if any(each.success for side in sides for each in side):
        return _lines("success", *([float(bool(each.success)) for each in side] for side in sides))
    return _lines("return", *([each.total_reward for each in side] for side in sides))


def compare_on(policies: Sequence[Policy], episodes: Sequence[Episode]) -> list[str]:
    """By action error, on the episodes that are not known failures."""
    if len({policy.spec.chunk for policy in policies}) > 1:
        raise DpdtError("the two predict chunks of unlike lengths, so their action errors do not compare")
    kept = [episode for episode in episodes if episode.success is not False] or episodes
    return _lines("action_error", *([mean_error(p, [e]) for e in checked_episodes(p, kept)] for p in policies))
