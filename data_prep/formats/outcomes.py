"""Whether an episode succeeded, and where a person intervened, however a file spells them."""

from typing import Any

import numpy as np

from data_prep.formats.names import label

YES, NO, UNKNOWN, UNREADABLE = 1, 0, -1, 2
WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "success", "succeeded", "successful", "pass", "passed", "ok"), YES),
    **dict.fromkeys(("0", "false", "f", "no", "n", "failure", "fail", "failed", "unsuccessful"), NO),
    **dict.fromkeys(("", "-1", "-", "?", "nan", "none", "null", "na", "n/a", "unknown"), UNKNOWN),
}


def marks(values: Any) -> np.ndarray:
    """One of the four codes a row. A single value is one row."""
    values = np.atleast_1d(values)
    if values.size != len(values):
        return np.full(len(values), UNREADABLE, np.int8)
    spellings, rows = np.unique(values.astype(str) if values.dtype == object else values, return_inverse=True)
    codes = [
        WORDS.get(label(spelling).lower().replace(",", ".").removesuffix(".0"), UNREADABLE) for spelling in spellings
    ]
    return np.array(codes, np.int8)[rows.ravel()]


def outcome(codes: np.ndarray) -> bool | None:
    """Success at any step counts."""
    return {YES: True, NO: False}.get(int(codes.max(initial=UNKNOWN)))
