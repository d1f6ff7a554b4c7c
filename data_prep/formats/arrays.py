"""Reads episodes from named arrays, as HDF5, NumPy and pickle files hold them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_prep.formats.base import Episodes, Reading
from data_prep.formats.boundaries import Holding, split_episodes
from data_prep.formats.fields import WITHOUT, Fields, choose_fields, chosen_cameras, is_rgb
from data_prep.formats.rows import UNKNOWN, Block, marks
from dpdt.controller import is_depth
from dpdt.data.frames import Frames
from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit

BLOCK_VALUES = 2**21
DEEPEST_NESTING = 6


def shape_of(values: Any) -> tuple[int, ...]:
    """Returns the shape, judging nested lists by their first items: shared references can make a pickle vast."""
    shape: tuple[int, ...] = ()
    while isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object):
        if isinstance(values, np.ndarray):
            shape, values = shape + values.shape, values.flat[0] if values.size else None
        else:
            shape, values = (*shape, len(values)), values[0] if values else None
        if len(shape) > DEEPEST_NESTING or shape == ():
            return shape
    return shape + (getattr(values, "shape", None) or ())


class Stretch:
    """Stands for consecutive rows of an array, which are read only when asked for."""

    def __init__(self, array: Any, start: int, count: int) -> None:
        self.array, self.start = array, start
        self.shape, self.dtype = (count, *shape_of(array)[1:]), getattr(array, "dtype", None)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Any:
        return self.array[self.start + rows.start : self.start + rows.stop]


def with_final_state(arrays: Mapping[str, Any], steps: int) -> dict[str, Any]:
    """Trims an episode's arrays that have a row for the final state, and adds shifted `next_*` views of them."""
    longer = {key: values for key, values in arrays.items() if shape_of(values)[:1] == (steps + 1,)}
    following = {f"next_{key}": Stretch(each, 1, steps) for key, each in longer.items() if len(shape_of(each)) < 3}
    return {**following, **arrays} | {key: Stretch(values, 0, steps) for key, values in longer.items()}


def flattened(record: Mapping[Any, Any], depth: int = 0) -> dict[str, Any]:
    """Flattens nested fields: `{"obs": {"x": ...}}` and `{"obs": [{"x": ...}, ...]}` both give the key `obs/x`."""
    flat: dict[str, Any] = {}
    for key, values in record.items():
        if not isinstance(key, str | int):
            continue
        if isinstance(values, list) and values and all(isinstance(row, dict) for row in values):
            shared = [name for name in values[0] if all(name in row for row in values)]
            values = {name: [row[name] for row in values] for name in shared}
        if isinstance(values, Mapping) and depth < DEEPEST_NESTING:
            flat |= {f"{key}/{name}": inner for name, inner in flattened(values, depth + 1).items()}
        else:
            flat[str(key)] = values
        check_limit("the number of fields", len(flat), 10 * DIMENSIONS)
    return flat


def read_arrays(
    arrays: Mapping[str, Any],
    reading: Reading,
    *,
    one_episode: bool = False,
    task_key: str | None = "task",
    name: str = "",
    state: Sequence[str] = (),
    action: Sequence[str] = (),
) -> Episodes:
    """Yields the episodes in the arrays, each of which needs only a shape and slicing.

    `name` names the episode if there is only one. `state` and `action` are the format's default fields.
    """
    shapes = {key: shape_of(values) for key, values in arrays.items()}
    rows = {key: shape[1:] for key, shape in shapes.items()}
    # A depth camera is kept only if it is named, since the robot must then give it at every step.
    keys = [key for key in rows if is_rgb(rows[key]) or (reading.cameras and is_depth(key, rows[key]))]
    cameras = chosen_cameras((key for key in keys if not key.startswith("next")), reading)
    fields = choose_fields(rows, reading, task_key=task_key, usual_state=state, usual_action=action, cameras=cameras)
    first = fields.action[0]
    if fields.time and shapes[fields.time][:1] != shapes[first][:1]:
        fields = replace(fields, time=None)
    if one_episode:
        fields = replace(fields, jumps_cut=False)
    # A next state that only supplies the final observation is ignored if it has another length.
    if not fields.jumps_cut and any(shapes[key][:1] != shapes[first][:1] for key in fields.next_state):
        fields = replace(fields, next_state=())
    if fields.task and not reading.options.task_key and shapes[fields.task][:1] not in ((), shapes[first][:1]):
        fields = replace(fields, task=None)  # one goal vector for all the rows, not a name
    if fields.intervention and shapes[fields.intervention][:1] != shapes[first][:1]:
        reading.note(f"{fields.intervention} was not read: it does not have one row a step")
        fields = replace(fields, intervention=None)
    success = None
    if (key := fields.success) and shapes[key][:1] != shapes[first][:1]:
        reading.allowance.spend(key, 8 * math.prod(shapes[key]))
        success = marks(_array(key, arrays[key][0 : shapes[key][0]]) if shapes[key] else _single_name(arrays[key]))
        success = success.max(keepdims=True, initial=UNKNOWN) if one_episode or not len(success) else success
        fields = replace(fields, success=None)
    for key in fields.keys:
        if shapes[key] == () and key not in fields.labels:
            raise DpdtError(f"{key} is a single value; it must have one row a step")
        if shapes[key] != () and shapes[key][0] != shapes[first][0]:
            raise DpdtError(
                f"{key} has {shapes[key][0]:,} rows but {first} has {shapes[first][0]:,}; "
                "give every field one row a step"
            )
        check_limit(f"the width of {key}", math.prod(shapes[key][1:]), DIMENSIONS)
        item_bytes = getattr(getattr(arrays[key], "dtype", None), "itemsize", 8)
        reading.allowance.spend(key, math.prod(shapes[key]) * item_bytes)
    version = (lambda: f"{of_file()} {name}") if (of_file := reading.version) else None
    frames = {camera: Frames.of(key, arrays[key], version) for camera, key in cameras.items()}
    for camera, images in frames.items():
        if len(images) != shapes[first][0]:
            raise DpdtError(
                f"the camera {camera} has {len(images):,} frames for {shapes[first][0]:,} steps; "
                f"give it one a step, {WITHOUT}"
            )
    reading.expected_rows = reading.expected_rows or (0 if name else shapes[first][0])
    holding = Holding(one_episode, name, frames=frames, success=success)
    yield from split_episodes(_blocks(arrays, shapes, fields), fields, reading, holding)


def read_episode(
    name: str, arrays: Mapping[str, Any], reading: Reading, number: int | None = None, **usual: Any
) -> Episodes:
    """Reads one of the episodes that a file holds apart, and names it in any error. `usual` goes to `read_arrays`."""
    try:
        for task, episode in read_arrays(arrays, reading, one_episode=True, name=name, **usual):
            yield task, episode if number is None else replace(episode, number=number)
    except DpdtError as error:
        raise DpdtError(f"{name}: {error}") from error


def read_episode_list(records: Iterable[Any], reading: Reading, *, task_key: str | None = "task") -> Episodes:
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise DpdtError(f"episode {index}: it is a {type(record).__name__}; save each episode as a dict of arrays")
        yield from read_episode(f"episode {index}", flattened(record), reading, task_key=task_key)


def _blocks(arrays: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]], fields: Fields) -> Iterator[Block]:
    count = shapes[fields.action[0]][0]
    rows = max(1, BLOCK_VALUES // max(1, sum(math.prod(shapes[key][1:]) for key in fields.keys)))
    names = {key: _single_name(arrays[key]) for key in fields.labels if shapes[key] == ()}
    for start in range(0, count, rows):
        stop = min(count, start + rows)
        yield {
            key: names[key].repeat(stop - start) if key in names else _array(key, arrays[key][start:stop])
            for key in fields.keys
        }


def _single_name(value: Any) -> np.ndarray:
    name = np.empty(1, dtype=object)
    value = np.asarray(value[()]).item() if hasattr(value, "shape") else value
    name[0] = value
    return name


def _array(key: str, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.dtype == object:
        values = values.tolist()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise DpdtError(f"{key} has rows of different lengths; give each the same count") from error
