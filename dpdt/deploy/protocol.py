"""Packs and unpacks messages as openpi does: msgpack, with each array as its bytes, type and shape."""

from typing import Any

import msgpack
import numpy as np

from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS

# Limits on a request's values in lists and dicts, which are slow to read. An array's bytes do not count.
MOST_VALUES, MOST_KEYS = 200_000, 1000


def _numpy_value(fields: dict) -> Any:
    if b"__ndarray__" not in fields and b"__npgeneric__" not in fields:
        return fields
    dtype = np.dtype(fields[b"dtype"])
    if dtype.kind not in "biufU":
        raise DpdtError(f"an array must hold numbers, not {dtype}")
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])


def unpacked(message: bytes | str) -> dict[str, Any]:
    left = MOST_VALUES

    def counted(values: Any) -> Any:
        nonlocal left
        if (left := left - len(values) - 1) < 0:
            raise DpdtError(f"a request may hold {MOST_VALUES:,} values in lists; send images as arrays")
        return _numpy_value(values) if isinstance(values, dict) else values

    try:
        limits = {"max_array_len": DIMENSIONS, "max_map_len": MOST_KEYS}
        request = msgpack.unpackb(message, object_hook=counted, list_hook=counted, **limits)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError, msgpack.UnpackException) as error:
        raise DpdtError(
            "a request must be a binary msgpack message, with arrays as openpi packs them, "
            f"and no list of over {DIMENSIONS:,} values"
        ) from error
    if not isinstance(request, dict):
        raise DpdtError("a request must be a dict that holds `state`")
    return {str(key): value for key, value in request.items()}


def _array_fields(array: np.ndarray) -> dict:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def packed(reply: dict[str, Any]) -> bytes:
    return msgpack.packb(reply, default=_array_fields)
