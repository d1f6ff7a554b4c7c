"""Checks a block of a file's rows, and puts it into the same form whatever the format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_prep.formats.fields import ACTION, STATE, Fields
from data_prep.text import label, plain
from dpdt.data.columns import COLUMNS
from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit

YES, NO, UNKNOWN, UNREADABLE = 1, 0, -1, 2
WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "success", "succeeded", "successful", "pass", "passed", "ok"), YES),
    **dict.fromkeys(("0", "false", "f", "no", "n", "failure", "fail", "failed", "unsuccessful"), NO),
    **dict.fromkeys(("", "-1", "-", "?", "nan", "none", "null", "na", "n/a", "unknown"), UNKNOWN),
}


def marks(values: Any) -> np.ndarray:
    """Returns YES, NO, UNKNOWN or UNREADABLE for each row. A single value counts as one row."""
    values = np.atleast_1d(values)
    if values.size != len(values):
        return np.full(len(values), UNREADABLE, np.int8)
    spellings, rows = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
    codes = [
        WORDS.get(label(spelling).lower().replace(",", ".").removesuffix(".0"), UNREADABLE) for spelling in spellings
    ]
    return np.array(codes, np.int8)[rows.ravel()]


def outcome(codes: np.ndarray) -> bool | None:
    """Returns an episode's outcome, or None if it is unknown. Success at any step counts."""
    return {YES: True, NO: False}.get(int(codes.max(initial=UNKNOWN)))


Block = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Rows:
    """Holds arrays with one entry per row. Flags are false, and names empty, where the file has no such field."""

    columns: Mapping[str, np.ndarray]
    next_observations: np.ndarray | None
    steps: np.ndarray | None
    times: np.ndarray | None
    terminated: np.ndarray
    truncated: np.ndarray
    success: np.ndarray
    episodes: np.ndarray
    tasks: np.ndarray
    # The first field that has NaN in the row, if any.
    gaps: np.ndarray

    @property
    def observations(self) -> np.ndarray:
        return self.columns["observations"]

    @property
    def actions(self) -> np.ndarray:
        return self.columns["actions"]

    def __len__(self) -> int:
        return len(self.actions)


def checked_rows(block: Block, fields: Fields, rows_before: int) -> Rows:
    count = len(block[fields.action[0]])

    gaps = np.full(count, "", dtype=object)

    def vectors(keys: Sequence[str]) -> np.ndarray:
        parts = [_floats(key, block[key]) for key in keys]
        for key, numbers in zip(keys, parts, strict=True):
            if not np.isfinite(numbers).all():
                if (is_infinite := np.isinf(numbers).any(axis=1)).any():
                    raise not_a_number(key, rows_before + is_infinite.argmax() + 1)
                gaps[np.isnan(numbers).any(axis=1) & (gaps == "")] = key
        return np.concatenate(parts, axis=1)

    def flags(key: str | None) -> np.ndarray:
        if key is None:
            return np.zeros(count, dtype=bool)
        values = _one_a_row(key, _floats(key, block[key]))
        if (odd := (values != 0) & (values != 1)).any():
            raise DpdtError(
                f"{key} is {values[odd][0]:g} in row {rows_before + odd.argmax() + 1:,}; "
                "a flag must be 0 or 1, or true or false"
            )
        return values == 1

    def labels(key: str | None) -> np.ndarray:
        return np.full(count, "") if key is None else _labels(key, block[key], rows_before)

    following = [_floats(key, block[key]) for key in fields.next_state]
    times, truncated = None if fields.time is None else block[fields.time], flags(fields.truncated)
    columns = {
        name: vectors(keys) if COLUMNS[name].vector else _one_a_row(keys[0], vectors(keys))
        for name, keys in fields.columns.items()
    }
    if fields.intervention:
        columns["intervention"] = (marks(block[fields.intervention]) == YES).astype(np.float32)
    return Rows(
        columns=columns,
        success=np.full(count, UNKNOWN, np.int8) if fields.success is None else marks(block[fields.success]),
        next_observations=np.hstack(following) if following else None,
        steps=None if fields.step is None else _one_a_row(fields.step, block[fields.step]),
        times=times.astype(np.float64) if times is not None and times.ndim == 1 and times.dtype.kind in "iuf" else None,
        # LeRobot's `done` is set however the episode ended.
        terminated=flags(fields.terminated) & ~(truncated & (fields.truncated == "next.truncated")),
        truncated=truncated,
        episodes=labels(fields.episode),
        tasks=labels(fields.task),
        gaps=gaps,
    )


def dimension_names(block: Block, keys: Sequence[str]) -> list[str] | None:
    """Returns a name for each dimension, or None for a lone vector field or a generic name such as `action`."""
    widths = [block[key][0].size if block[key].ndim > 1 else 1 for key in keys]
    if len(keys) == 1 and (widths[0] > 1 or plain(keys[0]) in (*STATE, *ACTION)):
        return None
    return [
        plain(key) if width == 1 else f"{plain(key)}_{index}"
        for key, width in zip(keys, widths, strict=True)
        for index in range(width)
    ]


def _floats(key: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf":
        raise DpdtError(f"{key} must hold numbers, the same count in every row; repair it or choose another")
    if values.size == 0:
        raise DpdtError(f"{key} has no values in its rows; choose another field")
    check_limit(f"the width of {key}", values.size // len(values), DIMENSIONS)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype=np.float32, order="C").reshape(len(values), -1)


def not_a_number(key: str, row: int | np.integer) -> DpdtError:
    return DpdtError(
        f"{key} holds NaN, infinity or a number too large for float32 in row {row:,}, or is empty there; "
        "repair the value or remove its episode"
    )


def _one_a_row(key: str, values: np.ndarray) -> np.ndarray:
    if values.size != len(values):
        raise DpdtError(f"{key} must hold one value a row, not {values.size // len(values)}; choose another field")
    return values.reshape(-1)


def _labels(key: str, values: np.ndarray, rows_before: int) -> np.ndarray:
    values = _one_a_row(key, values)
    if values.dtype.kind == "V" or (
        values.dtype.kind == "O" and not all(isinstance(value, str | bytes | int | float) for value in values)
    ):
        raise DpdtError(f"{key} must hold a name or a number in every row; repair it or choose another field")
    starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
    names = [label(value) for value in values[starts]]
    for start, name in zip(starts, names, strict=True):
        if name.lower() in ("", "nan"):
            raise DpdtError(f"{key} is empty in row {rows_before + start + 1:,}; fill it in every row")
    return np.repeat(np.array(names, dtype=object), np.diff(starts, append=len(values)))
