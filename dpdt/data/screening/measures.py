"""A few numbers for each episode and dimension, in which a fault of any cause is likely to show."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dpdt.data.episodes import Episode
from dpdt.data.rotations import TURNS, Rotations

# Of each episode, and of episodes, for the model of how actions move states.
MOST_STEPS, MOST_FITTED, MOST_DIMS = 96, 96, 128
FOLDS, ROUNDS, TRUSTED, RIDGE = 4, 3, 0.7, 1e-5
# In a dimension's usual ranges. Farther values would steer the model.
WILD = 5
# A factor in the size of most dimensions that only other units explain.
UNITS = 8
# A model that leaves more than this share of the usual change knows nothing of that dimension.
PREDICTABLE = 0.7
IMAGES, THUMBNAIL = 12, 8


@dataclass(frozen=True)
class Kind:
    # What a far lower value shows, and a far higher. Either may be no fault.
    low: str | None
    high: str | None
    advice: str
    # A difference below this is too small to matter. Unless `is_linear`, it is of logarithms.
    floor: float
    is_linear: bool = False
    # Whether a rare skill could show the same.
    may_be_skill: bool = False


UNEXPLAINED = "motion that does not follow the actions"
LINED_UP = "check that states and actions line up, in time and in order"
SPAN = Kind("far less motion", "far more motion", "check the units and the sensor", 0.5)
LEVEL = Kind("far lower values", "far higher values", "check the calibration and the units", 0.25, is_linear=True)
LEAP = Kind(None, "jumps", "look for a glitch, or for two episodes in one", 0.4, may_be_skill=True)
STILL = Kind(None, "repeated values", "check the sensor and the logger", 0.08, is_linear=True)
RESPONSE = Kind(None, UNEXPLAINED, LINED_UP, 0.3, may_be_skill=True)
OVERALL = Kind(None, UNEXPLAINED, LINED_UP, 0.1, may_be_skill=True)
NOISE = Kind(None, "noise", "check the sensor", 0.3)
LIGHT = Kind("dark images", "bright images", "check the camera and the lights", 0.25)
FROZEN = Kind("frozen images", None, "check the camera's cable and driver", 0.4)
COLOUR = Kind("bluer images", "redder images", "check for BGR in place of RGB", 0.04, is_linear=True)
TURNED = Kind("images that are turned over or swapped", None, "check the cameras' mounts and ports", 0.1)
SCENE = Kind(None, "another scene", "check whether the camera was moved", 0.35)


@dataclass(frozen=True)
class Measure:
    """`values` has a row for each episode, and a column for each of `names`."""

    kind: Kind
    names: Sequence[str] | np.ndarray
    values: np.ndarray
    # Where being far from the rest is a fault, and not another way of doing the task.
    damning: np.ndarray | bool = False


def _continuous(values: np.ndarray) -> np.ndarray:
    """With angles that do not jump by a turn."""
    changes = np.diff(values, axis=0, prepend=values[:1])
    sizes, largest = np.abs(changes), np.abs(values).max(0)
    for turn in TURNS:
        if len(dims := np.flatnonzero((largest < 1.01 * turn) & (sizes.max(0) > 0.85 * turn))):
            wraps = np.sign(changes[:, dims]) * (sizes[:, dims] > 0.85 * turn)
            values[:, dims] -= turn * wraps.cumsum(0)
    return values


def _ridged(squares: np.ndarray) -> np.ndarray:
    return squares + np.diag(RIDGE * np.diag(squares) + 1e-9)


def _alike(moments: np.ndarray, are_tame: Sequence[bool]) -> np.ndarray:
    """Which episodes have the most alike steps, by Mahalanobis distance. Faulty ones would blur a model."""
    trusted = np.array(are_tame) | (2 * sum(are_tame) < len(are_tame))
    for _ in range(ROUNDS):
        distances = (moments * np.linalg.inv(_ridged(moments[trusted].mean(0)))).sum((1, 2))
        trusted = distances <= np.quantile(distances, TRUSTED, method="higher")
    return trusted


def _both(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A lively episode has more of a thing, and a quiet one a larger share of it. A faulty one has both."""
    return np.minimum(*(each / (np.median(each, 0) + 1e-30) for each in (first, second)))


class Numbers:
    """Of states and actions, side by side."""

    def __init__(self, episodes: Sequence[Episode], names: Sequence[str], rotations: Rotations) -> None:
        self.names, self.states = np.array(list(names)), episodes[0].observations.shape[1]
        rows, self.steps = [], []
        for episode in episodes:
            values = _continuous(rotations.unwrapped(np.hstack([episode.observations, episode.actions])))
            at = np.linspace(1, len(values) - 2, min(MOST_STEPS, len(values) - 2)).astype(int)
            self.steps.append(np.stack([values[at - 1], values[at], values[at + 1]]).astype(np.float64))
            columns = np.ascontiguousarray(values.T)
            changes = np.abs(np.diff(columns))
            stats = columns.min(1), columns.max(1), columns.mean(1), changes.mean(1), changes.max(1)
            rows.append([values[0], *stats, (changes == 0).mean(1)])
        table = np.array(rows, np.float64).transpose(1, 0, 2)
        self.first, self.lowest, self.highest, self.mean, self.motion, self.leap, self.still = table
        self.rough = np.array([np.abs(a - 2 * b + c).mean(0) for a, b, c in self.steps])
        self.span = self.highest - self.lowest
        usual, size = np.median(self.span, 0), np.abs(np.median(self.mean, 0))
        varies = np.quantile(self.span, 0.3, axis=0) > 1e-6 * size
        typical = np.median(usual[varies]) if varies.any() else 0
        # A joint that usually rests only trembles, and is free to move in some episodes.
        trembles = (usual < 20 * np.median(self.rough, 0)) | (usual < 0.01 * size)
        self.moves = varies & (usual > np.where(trembles, 0.05, 0.002) * typical)
        # Of a usual episode, with the way in which episodes differ.
        self.range = np.where(self.moves, usual, typical) + np.median(np.abs(self.mean - np.median(self.mean, 0)), 0)

    def _misses(self, dims: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By how much a linear model that was fitted on other episodes misses each change of state; and that change."""
        centre, is_state = np.median(self.mean, 0)[dims], dims < self.states
        inputs, targets = [], []
        for steps in self.steps:
            before, now, after = (steps[..., dims] - centre) / self.range[dims]
            inputs.append(np.column_stack([now, (now - before)[:, is_state], np.ones(len(now))]))
            targets.append((after - now)[:, is_state])
        count = len(inputs)
        sample = np.arange(count)[:: -(-count // MOST_FITTED)]
        joined = (np.hstack([inputs[n], targets[n]]) for n in sample)
        moments = np.array([each.T @ each / len(each) for each in joined])
        trusted, width = _alike(moments, [np.abs(inputs[n]).max() < WILD for n in sample]), inputs[0].shape[1]
        folds, misses = np.arange(count) // -(-count // MOST_FITTED) % FOLDS, np.full((count, is_state.sum()), np.inf)
        # A model of all the others has its say too: it knows the rarer ways of moving.
        for fold, fitted in itertools.product(range(FOLDS), (trusted, np.ones_like(trusted))):
            others = fitted & (folds[sample] != fold)
            total = moments[others if others.any() else fitted].mean(0)[:width]
            model = np.linalg.solve(_ridged(total[:, :width]), total[:, width:])
            for n in np.flatnonzero(folds == fold):
                misses[n] = np.minimum(misses[n], np.abs(inputs[n] @ model - targets[n]).mean(0))
        return misses, np.array([np.abs(each).mean(0) for each in targets])

    def _responses(self) -> Iterator[Measure]:
        dims = np.flatnonzero(self.moves)
        states, actions = dims[dims < self.states][:MOST_DIMS], dims[dims >= self.states][:MOST_DIMS]
        if not len(states):
            return
        misses, changes = self._misses(np.concatenate([states, actions]))
        usual = np.median(changes, 0) + 1e-12
        # An exact model would make much of rounding.
        misses += 0.01 * usual
        shares = misses / (changes + 0.01 * usual)
        known = np.median(shares, 0) < PREDICTABLE
        both = _both(misses, shares)
        yield Measure(RESPONSE, self.names[states], both, known)
        if known.sum() > 2:
            yield Measure(OVERALL, ["the state"], np.exp(np.log(both[:, known]).mean(1, keepdims=True)), True)

    def measures(self) -> Iterator[Measure]:
        """The plainest explanation first."""
        if not (dims := self.moves).any():
            return
        names, is_state = self.names[dims], np.flatnonzero(dims) < self.states
        spans = self.span[:, dims] / np.median(self.span[:, dims], 0)
        # One arm may rest, but then so do its actions.
        is_dead = is_state & (spans < 1e-3) & (spans[:, ~is_state] > 0.1).all(1, keepdims=True)
        is_faulty = is_dead | (np.abs(np.log(np.median(spans, 1, keepdims=True) + 1e-9)) > np.log(UNITS))
        yield Measure(SPAN, names, np.where(is_faulty, spans, spans.clip(1)), is_faulty)

        # Another calibration moves all of an episode, where another way of doing the task moves a part.
        shifts = np.array([each - np.median(each, 0) for each in (self.first, self.lowest, self.highest, self.mean)])
        shifts = (shifts.min(0).clip(0) + shifts.max(0).clip(max=0)) / np.where(self.range > 0, self.range, np.inf)
        # An episode can move far from the others, but it cannot begin there.
        whole = np.quantile(self.highest, 0.7, axis=0) - np.quantile(self.lowest, 0.3, axis=0)
        is_wild = dims & (np.abs(self.first - np.median(self.mean, 0)) > WILD * np.maximum(whole, self.range))
        yield Measure(LEVEL, self.names, shifts, is_wild)

        yield Measure(LEAP, names, self.leap[:, dims], self.leap[:, dims] > 2 * whole[dims])
        yield Measure(STILL, names, self.still[:, dims])
        yield from self._responses()
        rough = self.rough[:, dims] + 0.01 * np.median(self.motion[:, dims], 0)
        yield Measure(NOISE, names, _both(rough, rough / (self.motion[:, dims] + 1e-30)))


def _thumbnails(episode: Episode, camera: str) -> np.ndarray:
    """(images, rows, columns, 3), from 0 to 1."""
    from PIL import Image

    frames = episode.images[camera].picked(np.unique(np.linspace(0, len(episode) - 1, IMAGES).astype(int)))
    return (
        np.array([Image.fromarray(each).resize((THUMBNAIL, THUMBNAIL), Image.Resampling.BOX) for each in frames]) / 255
    )


def of_cameras(episodes: Sequence[Episode]) -> Iterator[Measure]:
    cameras = list(episodes[0].images)
    names = [f"the camera {camera}" for camera in cameras]
    pictures = [[_thumbnails(episode, camera) for camera in cameras] for episode in episodes]
    scenes = np.array([[each.mean(0) for each in row] for row in pictures])
    darkest = np.array([[each.mean((1, 2, 3)).min() for each in row] for row in pictures])
    yield Measure(LIGHT, names, darkest, darkest < 0.02)
    changes = [[np.abs(np.diff(each, axis=0)).mean((1, 2, 3)) for each in row] for row in pictures]
    motion = np.array([[np.median(each) for each in row] for row in changes]) + 1e-4
    yield Measure(FROZEN, names, motion, motion < 0.1 * np.median(motion, 0))
    colours = scenes.mean((2, 3)) / (scenes.mean((2, 3, 4))[..., None] + 0.01)
    warmth = colours[..., 0] - colours[..., 2]
    is_reversed = np.abs(warmth + np.median(warmth, 0)) < np.abs(np.median(warmth, 0)) / 2
    yield Measure(COLOUR, names, warmth, is_reversed)

    # The episode that most others look like. A median of pixels would blend the faulty ones in.
    some = scenes[:: -(-len(scenes) // MOST_FITTED)]
    usual = some[np.quantile(np.abs(some - some[:, None]).mean((3, 4, 5)), 0.4, axis=0).argmin(0), range(len(cameras))]

    def distance(views: np.ndarray) -> np.ndarray:
        return np.abs(views - usual).mean((2, 3, 4)) + 0.003

    # Another scene is no fault, but the usual one turned over or from another camera is.
    others = [scenes[:, :, ::-1], scenes[:, :, :, ::-1], scenes[:, :, ::-1, ::-1]]
    others += [np.roll(scenes, shift, axis=1) for shift in range(1, len(cameras))]
    mended = np.min([distance(each) for each in others], axis=0) / distance(scenes)
    yield Measure(TURNED, names, np.where(mended < 0.6, mended, 1), True)
    yield Measure(SCENE, names, distance(scenes))
