"""Computes means and 95% confidence intervals.

To compare methods the seed is the unit, since the episodes of one training run are not independent. To judge one
trained policy, the episode is the unit.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance
from typing import TypedDict

import numpy as np
from scipy.special import ndtri, stdtrit

from dpdt.evaluation.rows import Row, sign_of

DIGITS = {"return": 1, "success": 2, "action_error": 3}
RESAMPLES = 2000
# A loss of less than this share of the earlier figure does not make a policy worse.
SMALL_LOSS = 0.1
# By measure, a policy's figure for each episode. The first measure decides.
Figures = dict[str, list[float]]


def digits_for(measure: str, value: float) -> int:
    """Returns the decimals to show. Returns between 0 and 1 get more, since some suites score in that range."""
    return 3 if measure == "return" and 0 < value <= 1 else DIGITS[measure]


def figure_text(value: float, measure: str, like: float | None = None) -> str:
    """Formats a figure, with as many digits as suit `like` if that is given."""
    if measure == "return":
        return f"{value:.{digits_for(measure, value if like is None else like)}f}"
    # Actions are in the user's units, of any size.
    return f"{value:.0%}" if measure == "success" else f"{value:.4g}"


@dataclass(frozen=True)
class Estimate:
    mean: float
    # Half of the 95% t-interval; None from one seed.
    margin: float | None
    seeds: int

    def text(self, measure: str = "return", sign: str = "-") -> str:
        if measure == "success":
            return f"{self.mean:{sign}.0%}" + ("" if self.margin is None else f" ± {100 * self.margin:.0f}")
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
    """Returns each seed's mean, in which each task counts equally."""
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
    """Returns the mean difference from the baseline, over the seeds and tasks that both have."""
    shared = grouped(rows, "seed", "task").keys() & grouped(baseline, "seed", "task").keys()
    ours, theirs = (
        seed_means([r for r in side if (r["seed"], r["task"]) in shared], measure) for side in (rows, baseline)
    )
    return interval([ours[seed] - theirs[seed] for seed in ours if seed in theirs])


def normalised_score(value: float, reference: Mapping[str, float]) -> float:
    """Returns D4RL's normalised score: 0 for its random policy and 100 for its expert."""
    return 100 * (value - reference["random"]) / (reference["expert"] - reference["random"])


def yardstick(rows: Sequence[Row], column: str) -> str:
    """Returns the mean over tasks of one of `YARDSTICKS` as text, or an empty string if a task lacks it."""
    values = [of_task[0].get(column) for of_task in grouped(rows, "task").values()]
    if not values or None in values or "" in values:
        return ""
    return figure_text(
        fmean(float(str(value)) for value in values), "success" if column.endswith("success") else "return"
    )


class Sample(TypedDict):
    """Summarises one task's episodes with what a confidence interval needs."""

    count: int
    mean: float
    variance: float
    best: float


def sample_of(values: Iterable[float]) -> Sample | None:
    if not (listed := [float(value) for value in values]):
        return None
    spread = variance(listed) if len(listed) > 1 else 0.0
    return Sample(count=len(listed), mean=fmean(listed), variance=spread, best=max(listed))


@dataclass(frozen=True)
class Score:
    """Holds a mean in which each task counts equally, and its interval over episodes."""

    mean: float
    low: float
    high: float
    episodes: int

    def beats(self, other: "Score", measure: str) -> bool:
        return self.low > other.high if sign_of(measure) > 0 else self.high < other.low

    def text(self, measure: str) -> str:
        mean, low, high = (figure_text(value, measure, self.mean) for value in (self.mean, self.low, self.high))
        return f"{mean} ({low} to {high})" if math.isfinite(self.low) else mean


def score_of(samples: Sequence[Sample], measure: str) -> Score:
    """Combines a sample of each task: Wilson's interval for success, and otherwise Student's, stratified by task."""
    means, counts = [sample["mean"] for sample in samples], [sample["count"] for sample in samples]
    mean, tasks, episodes = fmean(means), len(samples), sum(counts)
    if measure == "success":
        # z squared, over the number of episodes that would be as precise if each task had equally many.
        pull = float(ndtri(0.975)) ** 2 * sum(1 / count for count in counts) / tasks**2
        centre, margin = mean + pull / 2, math.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
        return Score(mean, max(0.0, (centre - margin) / (1 + pull)), (centre + margin) / (1 + pull), episodes)
    if episodes == 1:
        return Score(mean, -math.inf, math.inf, 1)
    # A task with one episode shows no spread of its own, and is given that between the tasks.
    spreads = [sample["variance"] / sample["count"] if sample["count"] > 1 else variance(means) for sample in samples]
    margin = float(stdtrit(max(episodes - tasks, tasks - 1), 0.975)) * math.sqrt(sum(spreads)) / tasks
    return Score(mean, mean - margin, mean + margin, episodes)


def score(rows: Iterable[Row], measure: str) -> Score | None:
    tasks = grouped((row for row in rows if row.get(measure) is not None), "task").values()
    samples = [sample for of_task in tasks if (sample := sample_of(row[measure] for row in of_task))]
    return score_of(samples, measure) if samples else None


# The rest follows Agarwal et al. (NeurIPS 2021): figures that are robust to one odd task or seed.
@dataclass(frozen=True)
class Bootstrapped:
    value: float
    # The 95% percentile interval; None from one seed.
    bounds: tuple[float, float] | None

    def text(self, digits: int) -> str:
        between = "" if self.bounds is None else " ({:.{n}f} to {:.{n}f})".format(*self.bounds, n=digits)
        return f"{self.value:.{digits}f}{between}"


def _scores(sides: Sequence[Sequence[Row]], measure: str) -> list[np.ndarray]:
    """Returns each side's mean scores, (seeds, tasks), over the tasks that all seeds have."""
    runs = [grouped((row for row in side if row.get(measure) is not None), "seed").values() for side in sides]
    means = [
        [{task: fmean(row[measure] for row in rows) for task, rows in grouped(run, "task").items()} for run in side]
        for side in runs
    ]
    tasks = sorted(set.intersection(*(set(run) for side in means for run in side))) if all(means) else []
    return [np.array([[run[task] for task in tasks] for run in side]) for side in means] if tasks else []


def _bootstrapped(figure: Callable[..., np.ndarray], scores: Sequence[np.ndarray]) -> Bootstrapped | None:
    """Returns a figure with its stratified bootstrap interval. Seeds are resampled for each task and side apart."""
    if not scores:
        return None
    value, random = float(figure(*scores)), np.random.default_rng(0)
    if min(map(len, scores)) < 2:
        return Bootstrapped(value, None)
    drawn = (np.take_along_axis(s[None], random.integers(len(s), size=(RESAMPLES, *s.shape)), 1) for s in scores)
    low, high = np.percentile(figure(*drawn), [2.5, 97.5])
    return Bootstrapped(value, (float(low), float(high)))


def _middle_half(scores: np.ndarray) -> np.ndarray:
    ordered = np.sort(scores.reshape(*scores.shape[:-2], -1))
    count = ordered.shape[-1]
    return ordered[..., count // 4 : count - count // 4].mean(-1)


def _share_of_wins(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Returns the share of pairs of runs that `ours` wins. A tie counts as half."""
    return (np.sign(ours[..., :, None, :] - theirs[..., None, :, :]).mean((-3, -2, -1)) + 1) / 2


def interquartile_mean(rows: Sequence[Row], measure: str = "return") -> Bootstrapped | None:
    return _bootstrapped(_middle_half, _scores([rows], measure))


def chance_of_improvement(rows: Sequence[Row], baseline: Sequence[Row], measure: str = "return") -> Bootstrapped | None:
    """Returns the probability that a run beats one of the baseline's runs, on a task drawn at random."""
    scores = [sign_of(measure) * side for side in _scores([rows, baseline], measure)]
    return _bootstrapped(_share_of_wins, scores)


def is_worse(before: Figures, after: Figures, *, clearly: bool) -> bool:
    """Returns whether `after` loses by any measure, on paired episodes. More success makes up for any return."""
    for measure, first in before.items():
        loss = interval([sign_of(measure) * (old - new) for old, new in zip(first, after[measure], strict=True)])
        assert loss is not None
        if loss.mean < 0:
            break
        if loss.mean > max(SMALL_LOSS * fmean(map(abs, first)), clearly * (loss.margin or 0)):
            return True
    return False
