"""Finds outliers by comparing each episode, and each recording session, with the rest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dpdt.data.episodes import Episode, Trajectories
from dpdt.data.rotations import find_quaternions
from dpdt.data.screening.measures import Measure, Numbers, of_cameras

LEAST_EPISODES, ENOUGH_ALONE, LEAST_STEPS, LEAST_SESSION = 4, 8, 8, 3
# The outlier gap, in interquartile ranges. Few episodes estimate that range badly, so FEW widens the gap for them.
GAP, FEW = 2.0, 6
# A value this many gaps above the upper quartile is always an outlier: mild faults may bridge the way to gross ones.
FAR = 2.5
# With this share of broken episodes, the rest are compared again without them.
BENDING = 0.15
SAMPLED_EPISODES, SAMPLED_STEPS = 24, 1000


class Finding(NamedTuple):
    episode: int
    problem: str
    advice: str
    # A dimension or a camera.
    subject: str
    # How far out the episode lies, in outlier gaps, from 1 up.
    severity: float
    is_broken: bool
    may_be_skill: bool

    @property
    def camera(self) -> str:
        """Returns the camera that the finding is about, or "" if it is about the states and actions."""
        return self.subject if self.subject.startswith("the camera") else ""


def _apart(values: np.ndarray, floor: float) -> np.ndarray:
    """Returns how many gaps each value lies above the upper quartile, or 0 if no gap separates it from the rest."""
    count, ordered = len(values), np.sort(values, axis=0)
    low, high = -(-(count - 1) // 4), 3 * (count - 1) // 4
    gap = GAP * (1 + FEW / count) * np.maximum(ordered[high] - ordered[low], floor)
    is_past = (np.diff(ordered[high:], axis=0) > gap) | (ordered[high + 1 :] - ordered[high] > FAR * gap)
    edge = np.where(is_past.any(0), np.take_along_axis(ordered[high:], is_past.argmax(0)[None], 0)[0], np.inf)
    return np.where(values > edge, (values - ordered[high]) / gap, 0)


def _sessions(values: np.ndarray, floor: float) -> np.ndarray:
    """Scores a session: a run of episodes, perhaps half of them, that a gap separates from the rest.

    The score is in gaps, as in `_apart`. It is signed, and marks the smaller side, or the later of two equal sides.
    """
    count, ordered, scores = len(values), np.sort(values, axis=0), np.zeros_like(values)
    least = max(LEAST_SESSION, count // 4)
    if count < 2 * least:
        return scores
    cuts = np.diff(ordered, axis=0)[least - 1 : count - least].argmax(0) + least
    is_above = values >= np.take_along_axis(ordered, cuts[None], 0)
    # Two ways of doing a task take turns, and two sessions do not.
    for column in np.flatnonzero(np.diff(is_above, axis=0).sum(0) <= 1 + (count >= 12) + count // 25):
        below, above = np.split(ordered[:, column], [cuts[column]])
        spread = max(floor, *(side[3 * (len(side) - 1) // 4] - side[len(side) // 4] for side in (below, above)))
        if (gaps := (above[0] - below[-1]) / (GAP * spread)) > 1:
            marks_above = len(above) < len(below) or (len(above) == len(below) and is_above[-1, column])
            scores[is_above[:, column] == marks_above, column] = gaps if marks_above else -gaps
    return scores


def _in_runs(marks: np.ndarray) -> np.ndarray:
    """Keeps a column's marks only if they come in runs, as sessions do. Unusual starting states are scattered."""
    runs = (np.diff(marks.astype(int), axis=0, prepend=0) > 0).sum(0)
    return marks & (marks.sum(0) >= LEAST_SESSION * runs)


def _findings(measure: Measure, places: Sequence[int], tasks: np.ndarray) -> Iterator[Finding]:
    kind, values = measure.kind, measure.values
    if not kind.is_linear:
        values = np.log(values + 1e-3 * np.median(values, 0) + 1e-30)
    if len(set(tasks)) > 1:
        # Tasks rightly differ, so each is centred on its own median, unless it has too few episodes to show one.
        values = values - np.median(values, 0)
        for task in np.flatnonzero(np.bincount(tasks) > 2):
            values[tasks == task] -= np.median(values[tasks == task], 0)
    together = _sessions(values, kind.floor)
    scores = np.where(together != 0, together, _apart(values, kind.floor) - _apart(-values, kind.floor))
    if kind.needs_run:
        scores *= _in_runs(scores > 0) | _in_runs(scores < 0) | (np.abs(scores) > FAR)
    is_broken = measure.damning & ~(kind.may_be_skill & (together != 0))
    for row, column in np.argwhere(scores):
        if problem := kind.high if scores[row, column] > 0 else kind.low:
            subject, severity = str(measure.names[column]), abs(float(scores[row, column]))
            broken = bool(is_broken[row, column])
            yield Finding(places[row], problem, kind.advice, subject, severity, broken, kind.may_be_skill)


def sample_of(episodes: Sequence[Episode]) -> Trajectories:
    """Returns a sample of the episodes that is large enough to show what kind each dimension is."""
    some = episodes[:: -(-len(episodes) // SAMPLED_EPISODES)]
    return Trajectories.of(Episode(each.observations[:SAMPLED_STEPS], each.actions[:SAMPLED_STEPS]) for each in some)


def compare(episodes: Sequence[Episode], names: Sequence[str], tasks: Sequence[int]) -> list[Finding]:
    """Returns the episodes' outlier findings. `names` lists state then action dimensions; `tasks` has task indices."""
    places = [place for place, episode in enumerate(episodes) if len(episode) >= LEAST_STEPS]
    if len(places) < LEAST_EPISODES:
        return []
    sample = sample_of([episodes[place] for place in places])
    quaternions = find_quaternions(np.hstack([sample.observations, sample.actions]))

    def found_by(measure: Callable[[list[Episode]], Iterable[Measure]], among: list[int]) -> list[Finding]:
        measures = measure([episodes[place] for place in among])
        return [each for measure in measures for each in _findings(measure, among, np.array(tasks)[among])]

    def numbers(some: list[Episode]) -> Iterator[Measure]:
        return Numbers(some, names, quaternions).measures()

    found = found_by(numbers, places)
    broken = {each.episode for each in found if each.is_broken}
    # Many broken episodes distort the measures of the others.
    if BENDING * len(places) <= len(broken) <= len(places) - LEAST_EPISODES:
        rest = [place for place in places if place not in broken]
        found = [each for each in found if each.episode in broken] + found_by(numbers, rest)
    return [*(found_by(of_cameras, places) if episodes[0].images else ()), *found]


def groups_of(episodes: Mapping[str, int]) -> list[list[str]]:
    """Groups the tasks for comparison. Each task stands alone, but those with too few episodes share one group."""
    few = [task for task, count in episodes.items() if count < ENOUGH_ALONE]
    return [[task] for task, count in episodes.items() if count >= ENOUGH_ALONE] + [few] * bool(few)
