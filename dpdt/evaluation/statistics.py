"""Means and intervals. The seed is the unit: episodes and tasks of one training run are not independent."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from scipy.special import stdtrit

from dpdt.evaluation.rows import Row

DIGITS = {"return": 1, "success": 2, "action_error": 3}


def digits_for(measure: str, value: float) -> int:
    """Some suites score from 0 to 1."""
    return 3 if measure == "return" and 0 < value <= 1 else DIGITS[measure]


@dataclass(frozen=True)
class Estimate:
    mean: float
    # Half of the 95% t-interval; None from one seed.
    margin: float | None
    seeds: int

    def text(self, measure: str = "return", sign: str = "-") -> str:
        digits = digits_for(measure, self.mean) if sign == "-" else DIGITS[measure]
        return f"{self.mean:{sign}.{digits}f}" + ("" if self.margin is None else f" ± {self.margin:.{digits}f}")

    def percent(self) -> str:
        return f"{self.mean:.1%}" + ("" if self.margin is None else f" ± {100 * self.margin:.1f}")


def grouped(rows: Iterable[Row], *columns: str) -> dict[tuple, list[Row]]:
    groups: dict[tuple, list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row.get(column) for column in columns), []).append(row)
    return groups


def seed_means(rows: Iterable[Row], measure: str) -> dict[int, float]:
    """Within a seed, each task counts equally."""
    measured = [row for row in rows if row.get(measure) is not None]
    return {
        seed: fmean(fmean(row[measure] for row in task) for task in grouped(of_seed, "task").values())
        for (seed,), of_seed in grouped(measured, "seed").items()
    }


def interval(values: Sequence[float]) -> Estimate | None:
    count = len(values)
    if not count:
        return None
    margin = float(stdtrit(count - 1, 0.975)) * stdev(values) / count**0.5 if count > 1 else None
    return Estimate(fmean(values), margin, count)


def estimate(rows: Iterable[Row], measure: str = "return") -> Estimate | None:
    return interval(list(seed_means(rows, measure).values()))


def paired_difference(rows: Sequence[Row], baseline: Sequence[Row], measure: str = "return") -> Estimate | None:
    """Over the seeds and tasks that both have."""
    shared = grouped(rows, "seed", "task").keys() & grouped(baseline, "seed", "task").keys()
    ours, theirs = (
        seed_means([r for r in side if (r["seed"], r["task"]) in shared], measure) for side in (rows, baseline)
    )
    return interval([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


def normalised_score(value: float, reference: Mapping[str, float]) -> float:
    """D4RL's: 0 for its random policy and 100 for its expert."""
    return 100 * (value - reference["random"]) / (reference["expert"] - reference["random"])
