"""MTDiff and HarmoDT: `<task>-v2/<n>.npz` is one episode, and `<task>-v2_prompt.npy` a list of them."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_prep.formats import flat_npz
from data_prep.formats.arrays import Allowance, flattened, read_arrays, read_episode_list
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.npy import NpyArray, archive_arrays
from dpdt.errors import DpdtError

META_WORLD_TASK = re.compile(r"(.+-v\d)(_prompt)?")


def recognises(path: Path, head: bytes) -> bool:
    numbered = path.stem.isdigit() and META_WORLD_TASK.fullmatch(path.absolute().parent.name) is not None
    return head.startswith(b"\x93NUMPY") or (numbered and flat_npz.recognises(path, head))


def read(path: Path, reading: Reading) -> Episodes:
    name = path.absolute().parent.name if path.stem.isdigit() else path.stem
    named = META_WORLD_TASK.fullmatch(name)
    time_limits = named is not None and reading.options.terminated_key is None
    for task, episode in _episodes(path, reading):
        if time_limits and episode.terminated:
            reading.note("End flags were stored as truncations: Meta-World episodes end only by time")
            episode = replace(episode, terminated=False)
        yield task or (named[1] if named else None), episode


def _episodes(path: Path, reading: Reading) -> Episodes:
    size = path.stat().st_size
    allowance = Allowance(size)
    with path.open("rb") as file:
        if flat_npz.recognises(path, file.peek(4)):
            with zipfile.ZipFile(file) as archive:
                arrays = flattened(archive_arrays(archive, allowance))
                yield from read_arrays(arrays, reading, allowance, one_episode=True)
            return
        array = NpyArray("the array", file, size)
        records = array.unpickled() if array.dtype.hasobject else None
    if isinstance(records, dict):
        yield from read_arrays(flattened(records), reading, allowance)
    elif isinstance(records, np.ndarray):
        yield from read_episode_list(list(records), reading, allowance)
    else:
        raise DpdtError("it holds one bare array; save `observations` and `actions` together with `numpy.savez`")


FORMAT = Format(recognises, read)
