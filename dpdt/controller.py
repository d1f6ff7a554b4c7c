"""Defines a policy's contract with its robot, and its ONNX file's controller. Both need only NumPy and onnxruntime.

`dpdt export` writes this file beside the ONNX file. dpdt's Python API and its server check the same contract.
"""

import json
import logging
import math
import re
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np

from dpdt.errors import DpdtError

# Rates and aspect ratios that differ by less than this share count as equal.
TOLERANCE = 0.1
# A distance above 1 is out of distribution. Above this one, a state is clearly so, and not merely at the edge.
CLEARLY_FAR = 2
# The range of a depth camera, in metres.
NEAREST, FARTHEST = 0.05, 20
# The column that holds the goal, where the state does not. Users give it as `goal`.
GOAL = "hindsight_goal"
NO_GOAL = "this policy was trained to reach goals, so each step needs a `goal`"
# The group that a file keeps a dict's parts in, which the environment's own keys lack.
GROUP = r"^(obs|observations?|states?|acts?|actions?)[/._]"


def _alike(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=TOLERANCE)


def is_depth(camera: str, shape: Sequence[int]) -> bool:
    return "depth" in camera.lower() and (len(shape) == 2 or (len(shape) == 3 and shape[2] == 1))


def depth_as_rgb(depth: np.ndarray) -> np.ndarray:
    """Encodes integer millimetres or decimal metres: red is the log distance, and green and blue add fine detail."""
    metres = np.nan_to_num(depth.reshape(depth.shape[:2]) / (1 if depth.dtype.kind == "f" else 1000), posinf=0)
    level = np.log(metres.clip(NEAREST, FARTHEST) / NEAREST) / math.log(FARTHEST / NEAREST)
    turns = 8 * math.tau * level
    channels = np.stack([level, (1 + np.sin(turns)) / 2, (1 + np.cos(turns)) / 2], -1)
    # A sensor gives 0 or NaN where it has no reading, which stays black.
    return np.rint(255 * channels * (metres > 0)[..., None]).astype(np.uint8)


def fields_of(value: Any, name: str = "") -> dict[str, Any]:
    """Flattens nested dicts and tuples, such as a Gymnasium observation, to their arrays by name."""
    # A tuple of numbers within a dict is one vector.
    if not (isinstance(value, Mapping) or (isinstance(value, tuple) and not (name and all(map(np.isscalar, value))))):
        return {name: value}
    parts = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {
        key: part for own, each in parts for key, part in fields_of(each, f"{name}/{own}" if name else str(own)).items()
    }


@lru_cache(64)
def _places(names: tuple[str, ...], keys: tuple[str, ...]) -> list[tuple[str, int] | None]:
    spelled, places = {re.sub(r"[\s-]+", "_", key.strip().casefold()): key for key in keys}, []
    spelled |= {key: key for key in keys}
    for name in names:
        field, _, index = name.rpartition("_")
        options = [(name, 0), *([(field, int(index))] if index.isdecimal() else [])]
        options += [(re.sub(GROUP, "", each), place) for each, place in options]
        places.append(next(((spelled[each], place) for each, place in options if each in spelled), None))
    return places


def places_of(names: Sequence[str], fields: Mapping[str, Any]) -> list[tuple[str, int] | None]:
    """Returns each dimension's field and its index there: `observations/goal_1` is the second value of `goal`."""
    return _places(tuple(names), tuple(fields))


def part_dims(names: Sequence[str], part: str) -> list[int]:
    """Returns the dimensions that make up one named part of the state."""
    return [dim for dim, place in enumerate(places_of(names, {part: None})) if place]


def joined(names: Sequence[str], fields: Mapping[str, Any]) -> np.ndarray:
    """Returns the named dimensions as a vector, or as rows if each field has a leading axis of environments."""
    places, widths = [place for place in places_of(names, fields) if place], dict[str, int]()
    for key, index in places:
        widths[key] = max(index + 1, widths.get(key, 0))
    try:
        arrays = {key: np.asarray(fields[key], np.float32) for key in widths}
        is_batch = all(each.ndim and each[0].size == widths[key] for key, each in arrays.items())
        rows = {key: each.reshape(len(each) if is_batch else 1, widths[key]) for key, each in arrays.items()}
        vectors = np.column_stack([rows[key][:, index] for key, index in places])
    except (TypeError, ValueError, IndexError) as error:
        sizes = ", ".join(f"{key} {width}" for key, width in list(widths.items())[:10])
        raise DpdtError(f"each state value must be a number, or one for each environment; it takes {sizes}") from error
    # Arrays of one value each are one state, as a Dict of small Boxes gives it. Lists of one are a batch.
    is_one = len(vectors) == 1 and all(isinstance(fields[key], np.ndarray) and arrays[key].ndim == 1 for key in widths)
    return vectors if is_batch and not is_one else vectors[0]


@dataclass(frozen=True)
class Contract:
    """Describes the robot as the training data showed it: its state, actions, control rate and sensors."""

    observation_names: list[str]
    action_names: list[str]
    # The control rate, in Hz.
    rate: float | None
    # Each camera's image height and width, in pixels.
    cameras: dict[str, Sequence[int]]
    # The further sensed columns, such as forces.
    columns: list[str]
    # For `check_order`: training states, in the dimensions `order_dims` only, and gains that scale them to distances.
    order_dims: list[int]
    order_states: Any
    order_gains: Any

    # Whether every action dimension is discrete.
    is_discrete: bool = False
    goal_size: int = 0

    def in_order(self, named: Mapping[str, Any] | tuple) -> np.ndarray:
        """Returns the state vector from a dict of its dimensions, or of its parts as an environment gives them."""
        names, given = self.observation_names, fields_of(named)
        if missing := [name for name, place in zip(names, places_of(names, given), strict=True) if place is None]:
            # The data does not name the dimensions of a state that has only one part.
            if len(given) == 1 and names[0] == "observation_0":
                return joined(names, {"observation": next(iter(given.values()))})
            raise DpdtError(f"the state lacks {missing[0]!r}; name every dimension, or put them under the key 'state'")
        return joined(names, given)

    def with_goal(self, columns: dict[str, Any], goal: Any) -> dict[str, Any]:
        """Returns one step's or a batch's columns with the goal in its place. One goal serves every row."""
        dims, states = part_dims(self.observation_names, "desired_goal"), np.array(columns["observations"])
        if GOAL not in self.columns and not dims:
            raise DpdtError("this policy takes no goal; train it with train.goal_dims")
        try:
            goals = np.full((*states.shape[:-1], self.goal_size), goal, np.float32)
        except (TypeError, ValueError):
            goals = None
        if goals is None or np.shape(np.atleast_1d(goal))[-1] != self.goal_size:
            raise DpdtError(f"a goal must be {self.goal_size} numbers, or a row of those for each environment")
        if GOAL in self.columns:
            return columns | {GOAL: goals}
        states[..., dims] = goals
        return columns | {"observations": states}

    def as_commanded(self, actions: np.ndarray) -> np.ndarray:
        """Returns discrete actions as integers, and a lone one as a scalar, which is how environments take them."""
        if not self.is_discrete:
            return actions
        return (actions[..., 0] if len(self.action_names) == 1 else actions).round().astype(np.int64)[()]

    def check_order(self, state: np.ndarray) -> None:
        """Refuses a first state that is far from the training data, if reordering its values would bring it near."""
        if len(self.order_dims) < 2 or not np.isfinite(values := state[self.order_dims].astype(float)).all():
            return
        known = np.asarray(self.order_states)
        # The order nearest to a training state is the one that ranks the values as that state's are ranked.
        reordered = np.sort(values)[known.argsort(1).argsort(1)]
        given, best = (np.linalg.norm((each - known) * self.order_gains, axis=1).min() for each in (values, reordered))
        if given > CLEARLY_FAR and best <= 1:
            raise DpdtError(
                "the state fits the training data only with its values in another order; give them by name, or in the "
                f"order {', '.join(self.observation_names)}"
            )

    def check_image(self, camera: str, height: int, width: int) -> None:
        """Refuses another aspect ratio, which means another view. Squares pass, as clients pad or squeeze to them."""
        trained = self.cameras[camera]
        if height != width and not _alike(height * trained[1], width * trained[0]):
            raise DpdtError(
                f"the camera {camera} is {height} x {width}, but was {trained[0]} x {trained[1]} in training; "
                "send images of that aspect ratio"
            )

    def difference(self, other: "Contract") -> str | None:
        """Returns why a robot that is set up for this policy could not run the other one, or None if it could."""

        def terms(of: Contract) -> dict[str, list[str]]:
            sensors = sorted([*of.cameras, *of.columns])
            return {"state's dimensions": of.observation_names, "actions": of.action_names, "sensors": sensors}

        for (what, ours), theirs in zip(terms(self).items(), terms(other).values(), strict=True):
            if ours != theirs:
                return f"its {what} are [{', '.join(theirs)}], and not [{', '.join(ours)}]"
        for camera, (height, width) in other.cameras.items():
            if not _alike(height * self.cameras[camera][1], width * self.cameras[camera][0]):
                return f"its camera {camera} has another aspect ratio"
        if self.rate and other.rate and not _alike(self.rate, other.rate):
            return f"its rate is {other.rate:.3g} Hz, and not {self.rate:.3g} Hz"
        return None


class Pace:
    """Checks that steps arrive at the control rate of the training data."""

    def __init__(self) -> None:
        self._times, self._has_told = deque[float](maxlen=16), False

    def notices(self, rate: float | None, now: float) -> list[str]:
        """Returns a notice, only once, if the steps do not arrive at `rate`. Call this at each step."""
        self._times.append(now)
        if self._has_told or not rate or len(self._times) != self._times.maxlen:
            return []
        # The median ignores a stall, and the wait between two episodes.
        found = 1 / max(float(np.median(np.diff(self._times))), 1e-9)
        self._has_told = not _alike(found, rate)
        notice = f"steps come at {found:.0f} Hz, but the policy was trained at {rate:.3g} Hz; run a robot at that rate"
        return [notice] * self._has_told


class Controller:
    """Runs an exported policy. Call `act` at every step, and `reset` before each further episode."""

    def __init__(
        self, path: str | PathLike[str], seed: int | None = None, providers: Sequence[str] = ("CPUExecutionProvider",)
    ) -> None:
        """Loads the ONNX file. A policy that samples its actions draws new noise in every run, unless seeded."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Otherwise onnxruntime would also print each refusal that it raises.
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(path, options, providers=list(providers))
        self.about = {key: json.loads(text) for key, text in self.session.get_modelmeta().custom_metadata_map.items()}
        self.contract = Contract(**{field.name: self.about[field.name] for field in fields(Contract)})
        self._random, self._pace = np.random.default_rng(seed), Pace()
        self.reset()

    def reset(self) -> None:
        # The last steps; what is left of the running action chunks; and the outputs that the next call takes back.
        self._steps, self._chunks, self._memory = list[dict](), list[list](), dict[str, np.ndarray]()
        self._count = 0
        # The last state's distance from the training data. Values above 1 are out of distribution.
        self.distance = 0.0

    def act(self, state: Any, reward: float | None = None, **others: Any) -> np.ndarray:
        """Returns the action for a state, given as a vector or by name. `others` are this step's further inputs.

        A step that is refused raises `DpdtError`, and is forgotten. The caller must then stop the robot.
        """
        about, steps = self.about, self._steps
        step = self._step(state, others)
        earned = about["reward_on_target"] if reward is None else reward
        step["returns_to_go"] = np.float32(steps[-1]["returns_to_go"] - earned if steps else about["target_return"])
        window = [*steps, step][-about["context"] :]
        found = self._call(window)

        if self._count % about["execute"] == 0:
            new = list(found.get("chunk", [found["action"]]))
            for n, old in enumerate(self._chunks[-1][: about["fade"]] if self._chunks else []):
                new[n] = old + (new[n] - old) * (n + 1) / (about["fade"] + 1)
            self._chunks = [*(self._chunks if about["blend"] else []), new]
        action = np.mean([chunk.pop(0) for chunk in self._chunks], axis=0)
        if about["max_change"] and steps:
            # Each chunk respects the limit on change, but a blend of chunks could exceed it.
            most = np.array([np.inf if limit is None else limit for limit in about["max_change"]], np.float32)
            action = action.clip(steps[-1]["actions"] - most, steps[-1]["actions"] + most)
        step["actions"] = action.copy()
        self._steps, self._chunks, self._count = window, [chunk for chunk in self._chunks if chunk], self._count + 1
        self._memory = {name.removeprefix("next_"): value for name, value in found.items() if name.startswith("next_")}
        self.distance = float(np.max(found.get("distance", 0)))
        for notice in self._pace.notices(self.contract.rate, time.monotonic()):
            logging.getLogger("dpdt").warning(notice)
        return self.contract.as_commanded(action)

    def _step(self, state: Any, others: dict[str, Any]) -> dict[str, Any]:
        contract, is_named = self.contract, isinstance(state, Mapping)
        values = contract.in_order(state) if is_named else np.array(state, np.float32, ndmin=1)
        if values.shape != (len(contract.observation_names),):
            raise DpdtError(f"the state must be a vector of {len(contract.observation_names)} values")
        if not self._steps and not is_named:
            contract.check_order(values)
        step = {"observations": values, "actions": np.zeros(len(contract.action_names), np.float32)}
        if (goal := others.pop("goal", None) if "goal" not in contract.columns else None) is not None:
            step = contract.with_goal(step, goal)
        elif GOAL in contract.columns:
            raise DpdtError(NO_GOAL)
        others |= {GOAL: step[GOAL]} if GOAL in step else {}
        if others.keys() != (wanted := {*contract.columns, *(f"image_{camera}" for camera in contract.cameras)}):
            raise DpdtError(f"besides the state, the policy takes {sorted(wanted)}, and not {sorted(others)}")
        for camera, size in contract.cameras.items():
            image = np.array(others[f"image_{camera}"])
            step[f"image_{camera}"] = image = depth_as_rgb(image) if is_depth(camera, image.shape) else image
            if (image.shape, image.dtype) != ((*size, 3), np.uint8):
                raise DpdtError(f"the camera {camera} must give RGB bytes of shape {(*size, 3)}")
        return step | {name: np.array(others[name], np.float32) for name in contract.columns}

    def _call(self, steps: list[dict]) -> dict[str, np.ndarray]:
        padded = steps + steps[-1:] * (self.about["context"] - len(steps))
        inputs = {name: np.array([step[name] for step in padded]) for name in steps[-1]} | self._memory
        if self.about["noise_dim"]:
            inputs["noise"] = self._random.standard_normal(self.about["noise_dim"], np.float32)
        try:
            outputs = self.session.run(None, inputs | {"length": np.array([len(steps)], np.int64)})
        except Exception as error:  # onnxruntime's errors share no other base
            # The node that fails on a refused step is named after the cause.
            cause = re.search(r"Gather node\. Name:'(.*?)' Status", str(error))
            raise DpdtError(cause[1] if cause else str(error)) from error
        if not np.isfinite(outputs[0]).all():
            raise DpdtError("the guard refused this step; run it on the CPU provider to learn the cause")
        return {output.name: value for output, value in zip(self.session.get_outputs(), outputs, strict=True)}
