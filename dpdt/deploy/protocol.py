"""Messages as openpi packs them: msgpack, with arrays as their bytes, type and shape."""

from typing import Any

import msgpack
import numpy as np

from dpdt.errors import DpdtError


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
    try:
        request = msgpack.unpackb(message, object_hook=_numpy_value)
    except (ValueError, TypeError, KeyError, OverflowError, SyntaxError, msgpack.UnpackException) as error:
        raise DpdtError("a request must be a binary msgpack message, with arrays as openpi packs them") from error
    if not isinstance(request, dict):
        raise DpdtError("a request must be a dict that holds `state`")
    # openpi's examples put this before each key.
    return {str(key).removeprefix("observation/"): value for key, value in request.items()}


def _array_fields(array: np.ndarray) -> dict:
    return {b"__ndarray__": True, b"data": array.tobytes(), b"dtype": array.dtype.str, b"shape": array.shape}


def packed(reply: dict[str, Any]) -> bytes:
    return msgpack.packb(reply, default=_array_fields)
