"""Figures that one odd task or seed cannot carry, as Agarwal et al. (NeurIPS 2021) and their rliable define them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from dpdt.evaluation.rows import Row, sign_of
from dpdt.evaluation.statistics import grouped

RESAMPLES = 2000


@dataclass(frozen=True)
class Bootstrapped:
    value: float
    # The 95% percentile interval; None from one seed.
    bounds: tuple[float, float] | None

    def text(self, digits: int) -> str:
        between = "" if self.bounds is None else " ({:.{n}f} to {:.{n}f})".format(*self.bounds, n=digits)
        return f"{self.value:.{digits}f}{between}"


def _scores(sides: Sequence[Sequence[Row]], measure: str) -> list[np.ndarray]:
    """For each side, the mean of each seed's episodes of a task: (seeds, tasks), over the tasks that all seeds have."""
    runs = [grouped((row for row in side if row.get(measure) is not None), "seed").values() for side in sides]
    means = [
        [{task: fmean(row[measure] for row in rows) for task, rows in grouped(run, "task").items()} for run in side]
        for side in runs
    ]
    tasks = sorted(set.intersection(*(set(run) for side in means for run in side))) if all(means) else []
    return [np.array([[run[task] for task in tasks] for run in side]) for side in means] if tasks else []


def _bootstrapped(figure: Callable[..., np.ndarray], scores: Sequence[np.ndarray]) -> Bootstrapped | None:
    """Seeds are drawn again for each task and side apart."""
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
    """A tie counts as half."""
    return (np.sign(ours[..., :, None, :] - theirs[..., None, :, :]).mean((-3, -2, -1)) + 1) / 2


def interquartile_mean(rows: Sequence[Row], measure: str = "return") -> Bootstrapped | None:
    return _bootstrapped(_middle_half, _scores([rows], measure))


def chance_of_improvement(rows: Sequence[Row], baseline: Sequence[Row], measure: str = "return") -> Bootstrapped | None:
    """That a run beats one of the baseline's, on a task drawn at random."""
    scores = [sign_of(measure) * side for side in _scores([rows, baseline], measure)]
    return _bootstrapped(_share_of_wins, scores)
