"""Computes a few statistics for each episode and dimension, in which a fault of any cause is likely to show."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpdt.data.episodes import Episode
from dpdt.data.rotations import Quaternions, continuous

# The most steps per episode, episodes and dimensions that the model of how actions move states is fitted on.
MOST_STEPS, MOST_FITTED, MOST_DIMS = 96, 96, 128
FOLDS, ROUNDS, TRUSTED, RIDGE = 4, 3, 0.7, 1e-5
# The outlier limit, in multiples of a dimension's usual range. Values beyond it would dominate the model.
WILD = 5
# A factor in the size of most dimensions that only other units explain.
UNITS = 8
# A dimension is unpredictable if the model's error is more than this share of its usual change.
PREDICTABLE = 0.7
IMAGES, THUMBNAIL = 12, 8


@dataclass(frozen=True)
class Kind:
    # The problem that a far lower value shows, and a far higher one. None where that is no fault.
    low: str | None
    high: str | None
    advice: str
    # A difference below this is too small to matter. It is a difference of logarithms, unless `is_linear`.
    floor: float
    is_linear: bool = False
    # Whether a rare skill could show the same.
    may_be_skill: bool = False
    # Whether it takes a run of episodes to show it. One alone, unless very far, may have begun elsewhere.
    needs_run: bool = False


UNEXPLAINED = "motion that does not follow the actions"
LINED_UP = "check that states and actions line up, in time and in order"
SPAN = Kind("far less motion", "far more motion", "check the units and the sensor", 0.5)
LEVEL = Kind(
    "far lower values", "far higher values", "check the calibration and the units", 0.25, is_linear=True, needs_run=True
)
INVERTED = Kind(
    None, "an inverted command", "check which end of its range means open", 0.2, is_linear=True, needs_run=True
)
LEAP = Kind(None, "jumps", "look for a glitch, or for two episodes in one", 0.4, may_be_skill=True)
STILL = Kind(None, "repeated values", "check the sensor and the logger", 0.08, is_linear=True)
RESPONSE = Kind(None, UNEXPLAINED, LINED_UP, 0.3, may_be_skill=True)
# An inverse model also learns the demonstrator's habits, from which a sound episode may stray.
COMMAND = Kind(None, UNEXPLAINED, LINED_UP, 0.45, may_be_skill=True)
OVERALL = Kind(None, UNEXPLAINED, LINED_UP, 0.1, may_be_skill=True)
LIGHT = Kind("dark images", "bright images", "check the camera and the lights", 0.25)
FROZEN = Kind("frozen images", None, "check the camera's cable and driver", 0.4)
COLOUR = Kind("bluer images", "redder images", "check for BGR in place of RGB", 0.04, is_linear=True)
TURNED = Kind("images that are turned over or swapped", None, "check the cameras' mounts and ports", 0.1)
SCENE = Kind(None, "another scene", "check whether the camera was moved", 0.35)


@dataclass(frozen=True)
class Measure:
    """Holds one statistic. `values` has a row for each episode, and a column for each of `names`."""

    kind: Kind
    names: Sequence[str] | np.ndarray
    values: np.ndarray
    # Where being far from the rest is a fault, and not another way of doing the task.
    damning: np.ndarray | bool = False


def _ridged(squares: np.ndarray) -> np.ndarray:
    return squares + np.diag(RIDGE * np.diag(squares) + 1e-9)


def _alike(moments: np.ndarray, are_tame: Sequence[bool]) -> np.ndarray:
    """Selects the episodes with the most typical steps, by Mahalanobis distance. Faulty ones would blur a model."""
    trusted = np.array(are_tame) | (2 * sum(are_tame) < len(are_tame))
    for _ in range(ROUNDS):
        distances = (moments * np.linalg.inv(_ridged(moments[trusted].mean(0)))).sum((1, 2))
        trusted = distances <= np.quantile(distances, TRUSTED, method="higher")
    return trusted


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the smaller of an amount and its share, each relative to its median over episodes.

    A lively episode has a large amount and a quiet episode a large share, but only a faulty episode has both.
    """
    return np.minimum(*(each / (np.median(each, 0) + 1e-30) for each in (first, second)))


def _triples(values: np.ndarray) -> np.ndarray:
    """Returns evenly spread steps with the steps before and after them, (3, steps, dimensions)."""
    at = np.linspace(1, len(values) - 2, min(MOST_STEPS, len(values) - 2)).astype(int)
    return values[at + np.array([[-1], [0], [1]])].astype(np.float64)


class Numbers:
    """Computes the measures of the episodes' states and actions, with their dimensions side by side."""

    def __init__(self, episodes: Sequence[Episode], names: Sequence[str], quaternions: Quaternions) -> None:
        self.names, self.states = np.array(list(names)), episodes[0].observations.shape[1]
        self.turning = [first + n for first, _ in quaternions for n in range(4)]
        self._episodes, self._quaternions = episodes, quaternions
        table = np.empty((8, len(episodes), len(names)))
        for index, values in enumerate(map(self._values, episodes)):
            before, now, after = _triples(values)
            columns = np.ascontiguousarray(values.T)
            changes = np.abs(np.diff(columns))
            stats = columns.min(1), columns.max(1), columns.mean(1), changes.max(1)
            table[:, index] = (
                values[0],
                values[-1],
                *stats,
                (changes == 0).mean(1),
                abs(before - 2 * now + after).mean(0),
            )
        self.first, self.last, self.lowest, self.highest, self.mean, self.leap, self.still, rough = table
        self.span = self.highest - self.lowest
        usual, size = np.median(self.span, 0), np.abs(np.median(self.mean, 0))
        varies = np.quantile(self.span, 0.3, axis=0) > 1e-6 * size
        typical = np.median(usual[varies]) if varies.any() else 0
        # A joint that usually rests only trembles, and is free to move in some episodes.
        trembles = (usual < 20 * np.median(rough, 0)) | (usual < 0.01 * size)
        self.moves = varies & (usual > np.where(trembles, 0.05, 0.002) * typical)
        # The range of a typical episode, plus the spread between the episodes' means.
        self.range = np.where(self.moves, usual, typical) + np.median(np.abs(self.mean - np.median(self.mean, 0)), 0)

    def _values(self, episode: Episode) -> np.ndarray:
        return continuous(np.hstack([episode.observations, episode.actions]), self._quaternions)

    def _misses(self, dims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each dimension's error under linear models fitted on other episodes, and how much it varies.

        A forward model predicts the change of state from the action, and an inverse model the action from that change.
        """
        centre, is_state = np.median(self.mean, 0)[dims], dims < self.states

        def rows_of(episode: Episode) -> np.ndarray:
            before, now, after = (_triples(self._values(episode))[..., dims] - centre) / self.range[dims]
            context = now[:, is_state], (now - before)[:, is_state], np.ones(len(now))
            return np.column_stack([np.where(is_state, after - now, now), *context])

        count, stride = len(self._episodes), -(-len(self._episodes) // MOST_FITTED)
        some = list(map(rows_of, self._episodes[::stride]))
        moments = np.array([each.T @ each / len(each) for each in some])
        trusted = _alike(moments, [np.abs(each[:, is_state.sum() :]).max() < WILD for each in some])
        # Each fold has two matrices, from an episode's rows to each dimension's error.
        folds, models = np.arange(count) // stride % FOLDS, np.zeros((FOLDS, 2, moments.shape[1], len(dims)))
        # A model fitted on untrusted episodes too also counts, since it knows the rarer ways of moving.
        for fold, takes_all, side in itertools.product(range(FOLDS), (0, 1), (True, False)):
            fitted, model = trusted | bool(takes_all), models[fold, takes_all]
            others, targets = fitted & (folds[::stride] != fold), np.flatnonzero(is_state == side)
            inputs = np.delete(np.arange(moments.shape[1]), targets)
            total = moments[others if others.any() else fitted].mean(0)[inputs]
            model[np.ix_(inputs, targets)] = np.linalg.solve(_ridged(total[:, inputs]), total[:, targets])
            model[targets, targets] = -1
        misses, changes = np.empty((2, count, len(dims)))
        for n, rows in enumerate(map(rows_of, self._episodes)):
            misses[n], wanted = np.abs(rows @ models[folds[n]]).mean(1).min(0), rows[:, : len(dims)]
            changes[n] = np.abs(wanted - wanted.mean(0) * ~is_state).mean(0)
        return misses, changes

    def _responses(self) -> Iterator[Measure]:
        dims = np.flatnonzero(self.moves)
        dims = np.concatenate([dims[dims < self.states][:MOST_DIMS], dims[dims >= self.states][:MOST_DIMS]])
        if not (is_state := dims < self.states).any():
            return
        misses, changes = self._misses(dims)
        usual = np.median(changes, 0) + 1e-12
        # Without a floor, an exact model would magnify rounding errors.
        misses += 0.01 * usual
        shares = misses / (changes + 0.01 * usual)
        known = np.median(shares, 0) < PREDICTABLE
        both = _both(misses, shares)
        for kind, some in (RESPONSE, is_state), (COMMAND, known & ~is_state):
            yield Measure(kind, self.names[dims[some]], both[:, some], known[some])
        if (known := known & is_state).sum() > 2:
            yield Measure(OVERALL, ["the state"], np.exp(np.log(both[:, known]).mean(1, keepdims=True)), True)

    def measures(self) -> Iterator[Measure]:
        """Yields the measures, starting with those that give the simplest explanation of a fault."""
        if not (dims := self.moves).any():
            return
        names, is_state = self.names[dims], np.flatnonzero(dims) < self.states
        spans = self.span[:, dims] / np.median(self.span[:, dims], 0)
        # One arm may rest, but then so do its actions.
        is_dead = is_state & (spans < 1e-3) & (spans[:, ~is_state] > 0.1).all(1, keepdims=True)
        # A sensor that stays at a limit which most episodes reach, as a range finder's, has only met nothing.
        for limits in (self.lowest[:, dims], self.highest[:, dims]):
            is_dead &= limits != np.quantile(limits, 0.5, axis=0, method="lower")
        is_faulty = is_dead | (np.abs(np.log(np.median(spans, 1, keepdims=True) + 1e-9)) > np.log(UNITS))
        yield Measure(SPAN, names, np.where(is_faulty, spans, spans.clip(1)), is_faulty)

        # Another calibration moves all of an episode, where another way of doing the task moves a part.
        shifts = np.array([each - np.median(each, 0) for each in (self.first, self.lowest, self.highest, self.mean)])
        shifts = (shifts.min(0).clip(0) + shifts.max(0).clip(max=0)) / np.where(self.range > 0, self.range, np.inf)
        # An object may begin at any angle, and a quaternion with either sign.
        shifts[:, self.turning] = 0
        # An episode can move far from the others, but it cannot begin there.
        whole = np.quantile(self.highest, 0.7, axis=0) - np.quantile(self.lowest, 0.3, axis=0)
        is_wild = dims & (np.abs(self.first - np.median(self.mean, 0)) > WILD * np.maximum(whole, self.range))
        yield Measure(LEVEL, self.names, shifts, is_wild)

        # A command may rightly jump.
        leaps = self.leap[:, dims][:, is_state]
        yield Measure(LEAP, names[is_state], leaps, leaps > 2 * whole[dims][is_state])
        yield Measure(STILL, names, self.still[:, dims])
        yield from self._responses()

        # A gripper goes over the same range in every episode, and begins and ends at the same ends of it.
        is_shared = np.median(self.span, 0) > 0.8 * whole
        switches = np.flatnonzero(dims & is_shared & (np.arange(len(dims)) >= self.states))
        ends = np.array([self.first, self.last])[..., switches] / whole[switches]
        # If the episodes split into two equal halves, the earlier half counts as the usual one.
        away = np.abs(ends - np.median(ends[:, :-1], 1, keepdims=True)).min(0)
        yield Measure(INVERTED, self.names[switches], away, True)


def _seen(episode: Episode, camera: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns thumbnails (rows, height, width, 3) from 0 to 1, and how much the full image changes after each row."""
    from PIL import Image

    frames = list(episode.images[camera].picked(rows))
    small = [Image.fromarray(each).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX) for each in frames]
    changes = [np.abs(after.astype(np.int16) - before).mean() for before, after in itertools.pairwise(frames)]
    return np.array(small) / 255, np.array(changes) / 255


def of_cameras(episodes: Sequence[Episode]) -> Iterator[Measure]:
    cameras = list(episodes[0].images)
    names = [f"the camera {camera}" for camera in cameras]
    unit = np.median([each.observations.std(0) for each in episodes], 0)
    means, darkest, changes, moves = [], [], [], []
    for episode in episodes:
        rows = np.unique(np.linspace(0, len(episode) - 1, IMAGES).astype(int))
        pictures, changed = map(np.array, zip(*(_seen(episode, camera, rows) for camera in cameras), strict=True))
        moved = (np.abs(np.diff(episode.observations[rows], axis=0))[:, unit > 0] / unit[unit > 0]).sum(1)
        # Images rightly stand still while the robot does, so only the livelier half of an episode counts.
        lively = moved >= np.median(moved)
        means.append(pictures.mean(1))
        darkest.append(pictures.mean((2, 3, 4)).min(1))
        changes.append(np.median(changed[:, lively], 1) + 1e-6)
        moves.append([np.median(moved[lively]) + 1e-6])
    scenes = np.array(means)
    yield Measure(LIGHT, names, np.array(darkest), np.array(darkest) < 0.02)
    motion, pace = (np.array(each) / np.median(each, 0) for each in (changes, moves))
    yield Measure(FROZEN, names, np.where((motion < 0.1) & (pace > 0.3), motion, 1), True)
    colours = scenes.mean((2, 3)) / (scenes.mean((2, 3, 4))[..., None] + 0.01)
    warmth = colours[..., 0] - colours[..., 2]
    is_reversed = np.abs(warmth + np.median(warmth, 0)) < np.abs(np.median(warmth, 0)) / 2
    yield Measure(COLOUR, names, warmth, is_reversed)

    # The episode that most others look like. A median of pixels would blend the faulty ones in.
    some = scenes[:: -(-len(scenes) // MOST_FITTED)]
    usual = some[np.quantile(np.abs(some - some[:, None]).mean((3, 4, 5)), 0.4, axis=0).argmin(0), range(len(cameras))]

    def distance(views: np.ndarray) -> np.ndarray:
        # The median is that of the background. Where the robot happens to be says nothing of the camera.
        return np.median(np.abs(views - usual).mean(4), (2, 3)) + 0.003

    # A different scene is no fault, but the usual scene flipped or seen by another camera is.
    others = [scenes[:, :, ::-1], scenes[:, :, :, ::-1], scenes[:, :, ::-1, ::-1]]
    others += [np.roll(scenes, shift, axis=1) for shift in range(1, len(cameras))]
    mended = np.min([distance(each) for each in others], axis=0) / distance(scenes)
    yield Measure(TURNED, names, np.where(mended < 0.6, mended, 1), True)
    yield Measure(SCENE, names, distance(scenes))
