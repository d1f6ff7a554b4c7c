"""Decides if a candidate may go live, by paired tests against earlier policies, and against baselines on new tasks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from scipy.special import stdtrit

from dpdt.evaluation.rows import Row, sign_of
from dpdt.evaluation.statistics import grouped
from dpdt.report.policies import OWN_PROMPT
from dpdt.report.tables import Table
from dpdt.report.verdicts import candidates

# The first measure that tells two policies apart decides. Success leads: if each step costs, a crash raises the return.
RANKED_MEASURES = ("success", "return", "action_error")
# The losses that are tolerated, as shares of the rival's mean absolute figure (for success, of all episodes).
# A smaller loss never counts.
OVERALL_TOLERANCE, TASK_TOLERANCE = 0.005, 0.1
# The significance level (chance of a false alarm) of a test against a baseline.
LEVEL = 0.05
# All tests against earlier policies share this level (a Bonferroni correction). It is lower, since a policy that
# scored high by luck stays live for longer, and so holds back more than its share.
RIVALS_LEVEL = 0.035
# When a level is divided, the first test (the live policy, all tasks together, the first measure) keeps this share.
MAIN_SHARE = 0.8
ALL = "(all)"
HEADER = ("task", "episodes", "measure", "candidate", "set against", "its figure", "is worse")

# The result rows of the policies that a delivery serves, by task and episode.
Scores = dict[tuple[str, object], Row]


@dataclass(frozen=True)
class Decision:
    passes: bool
    reason: str
    table: Table = field(default_factory=lambda: Table(HEADER, []))


@dataclass(frozen=True)
class Comparison:
    # None for all tasks together.
    task: str | None
    measure: str
    rival: str
    # The candidate's figure and the rival's, for each episode.
    pairs: list[tuple[float, float]]
    is_worse: bool

    def cells(self) -> list[str]:
        ours, theirs = (f"{fmean(side):.4g}" for side in zip(*self.pairs, strict=True))
        count, measure = str(len(self.pairs)), self.measure.replace("_", " ")
        return [self.task or ALL, count, measure, ours, self.rival, theirs, "yes" if self.is_worse else "no"]

    def __str__(self) -> str:
        _, count, measure, ours, rival, theirs, _ = self.cells()
        return f"{measure} {ours} against {theirs} for {rival}, over {count} episode{'' if count == '1' else 's'}"


def best_rows(rows: Sequence[Row]) -> list[Row]:
    """Returns the rows of the method and adaptation that the report's verdict is about."""
    return (candidates(rows, "unseen") or candidates(rows, "seen"))[0]


def served_scores(rows: Sequence[Row], method: str, adaptation: str, seed: int) -> Scores:
    """Returns the scores as served: a training task with its own prompt, and any other with the adaptation."""
    own = [row for row in rows if (row["method"], row["seed"]) == (method, seed)]
    prompted = {row["task"] for row in own if row["adaptation"] == OWN_PROMPT}
    errors = {(row["adaptation"], row["task"], row["episode"]): row["action_error"] for row in own}
    scores: Scores = {}
    for row in own:
        task, episode = row["task"], row["episode"]
        if row["adaptation"] == (OWN_PROMPT if task in prompted else adaptation):
            # Recorded episodes are renumbered when some are dropped, so their `repeat_last` error identifies them.
            name = errors.get(("repeat_last", task, episode), episode)
            scores[task, name] = row | {"hold_pose": errors.get(("hold_pose", task, episode))}
    return scores


def _pairs(rows: Iterable[tuple[Row, Row]], measure: str) -> list[tuple[float, float]]:
    return [(a[measure], b[measure]) for a, b in rows if a.get(measure) is not None and b.get(measure) is not None]


def _losses(pairs: Sequence[tuple[float, float]], measure: str) -> list[float]:
    return [sign_of(measure) * (theirs - ours) for ours, theirs in pairs]


def _exceeds(values: Sequence[float], allowed: float, level: float) -> bool:
    """Returns whether the mean exceeds `allowed`, and zero by a one-sided t-test. A single value is not tested."""
    count = len(values)
    margin = stdtrit(count - 1, 1 - level) * stdev(values) / count**0.5 if count > 1 else 0
    return bool(fmean(values) > max(allowed, margin))


def _size(pairs: Sequence[tuple[float, float]], measure: str) -> float:
    return 1 if measure == "success" else fmean(abs(theirs) for _, theirs in pairs)


def _divided(level: float, count: int) -> list[float]:
    return [level] if count < 2 else [MAIN_SHARE * level] + [(1 - MAIN_SHARE) * level / (count - 1)] * (count - 1)


def _against_policy(candidate: Scores, other: Scores, rival: str, level: float) -> Iterator[Comparison]:
    shared = [(candidate[key], other[key]) for key in candidate if key in other]
    tasks: dict[str | None, list[tuple[Row, Row]]] = {None: shared}
    for pair in shared:
        tasks.setdefault(pair[0]["task"], []).append(pair)
    sizes = {measure: _size(pairs, measure) for measure in RANKED_MEASURES if (pairs := _pairs(shared, measure))}
    # A lone task's test would repeat that of all tasks.
    tasks = tasks if len(tasks) > 2 else {None: shared}
    for (task, rows), own_level in zip(tasks.items(), _divided(level, len(tasks)), strict=True):
        tolerance = OVERALL_TOLERANCE if task is None else TASK_TOLERANCE
        for (measure, size), share in zip(sizes.items(), _divided(own_level, len(sizes)), strict=False):
            if not (pairs := _pairs(rows, measure)):
                continue
            losses = _losses(pairs, measure)
            yield Comparison(task, measure, rival, pairs, _exceeds(losses, tolerance * size, share))
            if measure == "success":
                if _exceeds([-loss for loss in losses], 0, LEVEL):
                    break
                # Returns are comparable only between episodes with the same outcome.
                rows = [(ours, theirs) for ours, theirs in rows if ours.get(measure) == theirs.get(measure)]


def _bar(row: Row, measure: str) -> float | None:
    """Returns the score to beat: halfway from a random policy's to the data's, and at least the random policy's."""
    random, data = row.get(f"random_{measure}"), row.get(f"data_{measure}")
    return random if random is None or data is None else max(random, (random + data) / 2)


def _against_yardsticks(task: str | None, rows: Sequence[Row], level: float) -> Iterator[Comparison]:
    if pairs := [(row["action_error"], row["hold_pose"]) for row in rows if row["hold_pose"] is not None]:
        yield Comparison(task, "action_error", "holding the pose", pairs, fmean(_losses(pairs, "action_error")) >= 0)
    for measure in ("success", "return"):
        if pairs := _pairs([(row, {measure: _bar(row, measure)}) for row in rows], measure):
            is_worse = _exceeds(_losses(pairs, measure), TASK_TOLERANCE * _size(pairs, measure), level)
            rival = (
                "a random policy"
                if rows[0].get(f"data_{measure}") is None
                else "the midpoint of a random policy and the data"
            )
            yield Comparison(task, measure, rival, pairs, is_worse)
        if sum((row.get("success") or 0) - (row.get("random_success") or 0) for row in rows) > 0:
            break


def _decision(comparisons: Sequence[Comparison], passed: str) -> Decision:
    table = Table(HEADER, [each.cells() for each in comparisons])
    if worse := next((each for each in comparisons if each.is_worse), None):
        return Decision(False, f"it is worse {'overall' if worse.task is None else f'on {worse.task}'}: {worse}", table)
    return Decision(True, passed, table)


def judge_first(candidate: Scores) -> Decision:
    """Judges a first policy against baselines, on all tasks together.

    The data's return is not required of it, since a weak policy may be worth more than none.
    """
    rows = [row | {"data_return": None} for row in candidate.values()]
    return _decision(list(_against_yardsticks(None, rows, LEVEL)), "there was no live policy")


def judge(candidate: Scores, earlier: Sequence[Scores]) -> Decision:
    """Judges a candidate against `earlier`, the policies that have been live, which ends with the current one."""
    live, levels = earlier[-1], _divided(RIVALS_LEVEL, len(earlier))
    if lost := sorted({task for task, _ in live} - {task for task, _ in candidate}):
        return Decision(False, f"it has no figure for {', '.join(lost[:5])}, which the live policy has")
    if not (comparisons := list(_against_policy(candidate, live, "the live policy", levels[0]))):
        return Decision(False, "it was measured on none of the live policy's episodes, or by another measure")
    # Earlier policies are tested too, so that small losses cannot add up.
    # Each is tested separately, since the best of many noisy scores is biased upwards.
    for other, level in zip(earlier[:-1], levels[1:], strict=True):
        comparisons += (each for each in _against_policy(candidate, other, "an earlier policy", level) if each.is_worse)
    paired = {task for task, episode in candidate if (task, episode) in live}
    new = grouped((row for row in candidate.values() if row["task"] not in paired), "task")
    for (task,), rows in new.items():
        comparisons += _against_yardsticks(task, rows, LEVEL / len(new))
    return _decision(comparisons, f"it is no worse overall or on any task: {comparisons[0]}")
