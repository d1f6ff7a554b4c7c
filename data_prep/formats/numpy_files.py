"""Reads NumPy's array files a block at a time, and never unpickles without restrictions."""

import io
import math
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from data_prep.formats.arrays import flattened, read_arrays, read_episode_list, with_final_state
from data_prep.formats.base import Allowance, Episodes, Reading
from data_prep.formats.pickles import unpickle
from dpdt.errors import DpdtError


class NpyArray:
    """Reads a `.npy` stream on demand. Ask for rows in order, since a compressed stream cannot go back cheaply."""

    def __init__(self, name: str, stream: IO[bytes], size: int) -> None:
        old = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        # NumPy would allocate whatever length the header claims for itself.
        length = stream.read(2 if old else 4)
        header = stream.read(min(int.from_bytes(length, "little"), size))
        self.shape, self._fortran, self.dtype = read_header(io.BytesIO(length + header))
        self._stream, self._first = stream, stream.tell()
        self._whole: np.ndarray | None = None
        declared, held = math.prod(self.shape) * self.dtype.itemsize, size - stream.tell()
        if not self.dtype.hasobject and (declared != held or min(self.shape, default=0) < 0):
            raise DpdtError(
                f"{name} declares shape {self.shape} but holds {held:,} bytes, so it is cut short or "
                "damaged; copy or write the file again"
            )

    def unpickled(self) -> Any:
        values = unpickle(self._stream.read())
        return values.item() if isinstance(values, np.ndarray) and values.shape == () else values

    def __getitem__(self, rows: slice | tuple[()]) -> np.ndarray:
        if isinstance(rows, slice) and not self._fortran:
            shape = (rows.stop - rows.start, *self.shape[1:])
            self._stream.seek(self._first + rows.start * math.prod(shape[1:]) * self.dtype.itemsize)
            data = self._stream.read(math.prod(shape) * self.dtype.itemsize)
            return np.frombuffer(data, self.dtype).reshape(shape)
        if self._whole is None:
            self._whole = np.frombuffer(self._stream.read(), self.dtype).reshape(self.shape, order="F")
        return self._whole[rows]


def archive_arrays(archive: zipfile.ZipFile, allowance: Allowance) -> dict[str, Any]:
    arrays = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        if name == member.filename:
            raise DpdtError(
                f"it is an archive that holds {name[:80]}, not NumPy arrays; "
                "unpack it or, if it is a spreadsheet, save it as CSV"
            )
        array = NpyArray(name, archive.open(member), member.file_size)
        if array.dtype.hasobject:
            allowance.spend(name, member.file_size)
        arrays[name] = array.unpickled() if array.dtype.hasobject else array
    return arrays


def is_npz(_path: Path, head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read_npz(path: Path, reading: Reading) -> Episodes:
    """Reads flat arrays with one row per step, or the rollouts of the `imitation` library."""
    with zipfile.ZipFile(path) as archive:
        arrays = archive_arrays(archive, reading.allowance)
        if {"obs", "acts", "indices", "terminal"} <= arrays.keys():
            yield from read_episode_list(_imitation_episodes(arrays, reading.allowance), reading)
        else:
            yield from read_arrays(flattened(arrays), reading)


def _imitation_episodes(arrays: dict[str, Any], allowance: Allowance) -> Iterator[dict[str, Any]]:
    """Yields the `imitation` library's episodes: `indices` splits the steps, and each has one extra observation."""
    for name, array in list(arrays.items()):
        if isinstance(array, NpyArray):
            allowance.spend(name, math.prod(array.shape) * array.dtype.itemsize)
            arrays[name] = array[0 : array.shape[0]]
    ends, terminal, states = [0, *arrays.pop("indices"), len(arrays["acts"])], arrays.pop("terminal"), arrays.pop("obs")
    if not len(terminal) == len(ends) - 1 == len(states) - ends[-1] or min(np.diff(ends)) < 1:
        raise DpdtError("indices, terminal and obs do not describe the same episodes; save the rollouts again")
    for number, (start, stop) in enumerate(pairwise(ends)):
        steps = {name: list(rows[start:stop]) if name == "infos" else rows[start:stop] for name, rows in arrays.items()}
        steps["terminal"] = (np.arange(start, stop) == stop - 1) & bool(terminal[number])
        yield with_final_state(steps | {"obs": states[start + number : stop + number + 1]}, stop - start)


META_WORLD_TASK = re.compile(r"(.+-v\d)(_prompt)?")


def is_mtdiff(path: Path, head: bytes) -> bool:
    numbered = path.stem.isdigit() and META_WORLD_TASK.fullmatch(path.absolute().parent.name) is not None
    return head.startswith(b"\x93NUMPY") or (numbered and is_npz(path, head))


def read_mtdiff(path: Path, reading: Reading) -> Episodes:
    """Reads MTDiff and HarmoDT data: `<task>-v2/<n>.npz` is one episode, and `<task>-v2_prompt.npy` is a list."""
    name = path.absolute().parent.name if path.stem.isdigit() else path.stem
    named = META_WORLD_TASK.fullmatch(name)
    time_limits = named is not None and reading.options.terminated_key is None
    for task, episode in _episodes(path, reading):
        if time_limits and episode.terminated:
            reading.note("End flags were stored as truncations: Meta-World episodes end only by time")
            episode = replace(episode, terminated=False)
        yield task or (named[1] if named else None), episode


def _episodes(path: Path, reading: Reading) -> Episodes:
    with path.open("rb") as file:
        if is_npz(path, file.peek(4)):
            with zipfile.ZipFile(file) as archive:
                arrays = flattened(archive_arrays(archive, reading.allowance))
                yield from read_arrays(arrays, reading, one_episode=True)
            return
        array = NpyArray("the array", file, path.stat().st_size)
        records = array.unpickled() if array.dtype.hasobject else None
    if isinstance(records, dict):
        yield from read_arrays(flattened(records), reading)
    elif isinstance(records, np.ndarray):
        yield from read_episode_list(records, reading)
    else:
        raise DpdtError("it holds one bare array; save `observations` and `actions` together with `numpy.savez`")
