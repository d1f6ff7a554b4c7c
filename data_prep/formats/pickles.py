"""Loads pickles of NumPy arrays and plain containers, without running any code that they name.

NumPy's own constructors trust their arguments (they will build an object array from raw bytes), so the
pickle is handed stand-ins that check them first.
"""

import io
import math
import pickle
import pickletools
import re
from collections import OrderedDict, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from data_prep.formats.arrays import flattened, read_arrays, read_episode_list
from data_prep.formats.base import Episodes, Reading
from dpdt.errors import DpdtError

PICKLE = re.compile(rb"\x80[\x02-\x05]")
PICKLED_DICT = re.compile(PICKLE.pattern + rb"(\x95.{8})?(}|.{1,2}collections)", re.DOTALL)


class _Dtype:
    def __init__(self, code: str, *_flags: bool) -> None:
        if not re.fullmatch(r"[biufcSUOMm]\d{1,6}", code):
            raise DpdtError(f"it holds an array of type {code!r}; save plain arrays of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(np.ndarray):
    def __setstate__(self, state: Any) -> None:
        _version, shape, described, fortran, data = state
        dtype = _described(described)
        data = data.encode("latin1") if isinstance(data, str) else data  # as Python 2 wrote bytes
        if len(data) != math.prod(map(int, shape)) * (1 if dtype.hasobject else dtype.itemsize):
            raise pickle.UnpicklingError(f"an array declares shape {shape} but holds other data")
        super().__setstate__((1, shape, dtype, fortran, data))


def _described(described: object) -> np.dtype:
    if not isinstance(described, _Dtype):
        raise pickle.UnpicklingError("an array has no valid type")
    return described.dtype


def _empty_array(*_placeholders: object) -> _Array:
    return _Array(0)


def _from_buffer(data: bytes, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    values = np.frombuffer(bytes(memoryview(data)), _described(dtype)).view(_Array)
    return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)


def _scalar(dtype: _Dtype, data: bytes | str) -> Any:
    raw = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(raw, _described(dtype))[0] if raw else ""


def _bytes(text: str = "", _encoding: str = "latin1") -> bytes:
    return text.encode("latin1")


ADMITTED: dict[str, Any] = {
    "numpy.ndarray": _empty_array,
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "builtins.list": list,
    "builtins.dict": dict,
    "builtins.set": set,
    "builtins.bytes": _bytes,
    "_codecs.encode": _bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known_as = f"{module}.{name}".replace("numpy._core.", "numpy.core.").replace("__builtin__", "builtins")
        if known_as not in ADMITTED:
            raise DpdtError(
                f"the pickle would call {f'{module}.{name}'[:100]}, which is refused because it could run "
                "code; save only NumPy arrays, lists and dicts"
            )
        return ADMITTED[known_as]


def unpickle(data: bytes) -> Any:
    stream = io.BytesIO(data)
    # The unpickler allocates whatever lengths and memo slots are declared, so they are checked first.
    for opcode, argument, _position in pickletools.genops(stream):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and int(argument or 0) > len(data):
            raise pickle.UnpicklingError("it declares more data than it holds")
    if stream.read(1):
        raise DpdtError("more data follows the first pickle and would be lost; save one list of episodes")
    return _Unpickler(io.BytesIO(data), encoding="latin1").load()


PROMPT_DT_FILE = re.compile(r"(.+?-\d+)(-prompt)?([-_](expert|medium|random|mixed|replay))+", re.IGNORECASE)


def is_prompt_dt(_path: Path, head: bytes) -> bool:
    return bool(PICKLE.match(head)) and not PICKLED_DICT.match(head)


def read_prompt_dt(path: Path, reading: Reading) -> Episodes:
    """Reads a list of episodes, each a dict of arrays, as in Prompt-DT and Decision Transformer."""
    records = unpickle(path.read_bytes())
    if not isinstance(records, list | tuple | np.ndarray) or getattr(records, "ndim", 1) != 1:
        raise DpdtError("the pickle is not a list of episodes; save a list of dicts of arrays")
    named = PROMPT_DT_FILE.fullmatch(path.stem)
    episodes = list(read_episode_list(records, reading, task_key=None if named else "task"))
    # Prompt-DT sets `terminals` at the time limit too, which only the longest episodes can have reached.
    time_limit = max((len(episode) for _, episode in episodes), default=0)
    for task, episode in episodes:
        if named and episode.terminated and len(episode) == time_limit and not reading.options.terminated_key:
            reading.note(f"End flags at step {time_limit:,} were stored as truncations: it is the time limit")
            episode = replace(episode, terminated=False)
        yield task or (named[1] if named else None), episode


META_DT_FILE = re.compile(r"dataset_(task_\d+)", re.IGNORECASE)


def is_meta_dt(_path: Path, head: bytes) -> bool:
    return bool(PICKLED_DICT.match(head))


def read_meta_dt(path: Path, reading: Reading) -> Episodes:
    """Reads one task's dict of flat arrays, as in Meta-DT's `dataset_task_<i>.pkl`."""
    arrays = unpickle(path.read_bytes())
    if not isinstance(arrays, dict):
        raise DpdtError("the pickle is not a dict of arrays; for a list of episodes give --format prompt_dt")
    named = META_DT_FILE.fullmatch(path.stem)
    for task, episode in read_arrays(flattened(arrays), reading):
        yield task or (named[1] if named else None), episode
