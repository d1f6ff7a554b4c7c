"""Whether a candidate is no worse than the live policy, on the episodes that both were measured on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from scipy.special import stdtrit

from dpdt.evaluation.rows import Row, measure_of, sign_of
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report.tables import Table
from dpdt.report.verdicts import YARDSTICK_ROWS

OWN = "own_prompt"
# Shares of the live policy's mean size. A smaller loss never counts, and one past the last counts even if it is noisy.
OVERALL_TOLERANCE, TASK_TOLERANCE, MOST_LOSS = 0.005, 0.1, 0.1
# The chance of a false alarm: overall, and shared among the tasks.
LEVEL = 0.05
HEADER = ("task", "episodes", "live", "candidate", "is worse")


@dataclass(frozen=True)
class Verdict:
    passes: bool
    reason: str
    table: Table = field(default_factory=lambda: Table(HEADER, []))


def best_rows(rows: Sequence[Row]) -> list[Row]:
    """Those of the best method and adaptation, on unseen tasks where there are any."""
    measure = measure_of(rows)
    policies = [row for row in rows if row["adaptation"] not in YARDSTICK_ROWS and row[measure] is not None]
    groups = grouped([row for row in policies if row["split"] == "unseen"] or policies, "method", "adaptation")
    means = {key: mean.mean for key, group in groups.items() if (mean := estimate(group, measure))}
    return groups[max(means, key=lambda key: sign_of(measure) * means[key])]


def served_scores(rows: Sequence[Row], method: str, adaptation: str) -> dict[tuple, float]:
    """By task and episode. A training task is served with its own prompt, and any other with the adaptation."""
    measure, own = measure_of(rows), [row for row in rows if row["method"] == method]
    prompted = {row["task"] for row in own if row["adaptation"] == OWN}
    # Recorded episodes are numbered anew when some are dropped. The error of repeating actions tells them apart.
    marks = {(r["task"], r["episode"]): r["action_error"] for r in own if r["adaptation"] == "repeat_last"}
    return {
        (row["task"], row["seed"], marks.get((row["task"], row["episode"]), row["episode"])): row[measure]
        for row in own
        if row["adaptation"] == (OWN if row["task"] in prompted else adaptation)
    }


def _is_worse(losses: Sequence[float], allowed: float, level: float) -> bool:
    """A one-sided paired t-test. A single pair has no spread, and is taken as it is."""
    count = len(losses)
    margin = stdtrit(count - 1, 1 - level) * stdev(losses) / count**0.5 if count > 1 else 0
    return fmean(losses) > max(allowed, margin)


def judge(live: dict[tuple, float], candidate: dict[tuple, float], measure: str) -> Verdict:
    if lost := sorted({key[0] for key in live} - {key[0] for key in candidate}):
        return Verdict(False, f"it has no figure for {', '.join(lost[:5])}, which the live policy has")
    if not (shared := [key for key in live if key in candidate]):
        return Verdict(False, "it was measured on none of the live policy's episodes and seeds")
    sign, size = sign_of(measure), fmean(abs(live[key]) for key in shared)
    tasks = {task: [key for key in shared if key[0] == task] for task, *_ in shared}

    def line(name: str, keys: list[tuple], tolerance: float, level: float, most: float) -> list[str]:
        losses = [sign * (live[key] - candidate[key]) for key in keys]
        is_worse = _is_worse(losses, tolerance * size, level) or fmean(losses) > most * size
        means = (f"{fmean(side[key] for key in keys):.4g}" for side in (live, candidate))
        return [name, str(len(keys)), *means, "yes" if is_worse else "no"]

    overall = line("(all)", shared, OVERALL_TOLERANCE, LEVEL, MOST_LOSS)
    lines = [line(task, keys, TASK_TOLERANCE, LEVEL / len(tasks), float("inf")) for task, keys in tasks.items()]
    worse = next((each for each in (overall, *lines) if each[-1] == "yes"), None)
    name, count, before, after, _ = worse or overall
    where = "overall" if worse is overall else f"on {name}" if worse else "overall or on any task"
    figures = f"{measure.replace('_', ' ')} {after} against the live policy's {before}, over {count} paired episodes"
    return Verdict(
        not worse, f"it is {'' if worse else 'no '}worse {where}: {figures}", Table(HEADER, [overall, *lines])
    )
