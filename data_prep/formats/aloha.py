"""ACT and ALOHA: an HDF5 file for each episode, with `observations/qpos`, `action` and `observations/images`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from data_prep.formats.arrays import Allowance, read_arrays
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.fields import EPISODE, TERMINATED, TRUNCATED
from data_prep.formats.hdf5 import datasets, is_hdf5
from dpdt.data.frames import decoded

FILE_NAME = re.compile(r"episode_(\d{1,15})", re.IGNORECASE)
STATE = "observations/qpos"


def recognises(path: Path, head: bytes) -> bool:
    if not is_hdf5(path, head):
        return False
    with h5py.File(path, "r") as file:
        # A file with marks between episodes is in D4RL's layout, whatever its fields are called.
        is_marked = any(key in file for key in (*TERMINATED, *TRUNCATED, *EPISODE))
        return "sim" in file.attrs and STATE in file and "action" in file and not is_marked


class _Compressed:
    """Mobile ALOHA keeps each picture as a JPEG in a padded row of bytes."""

    def __init__(self, rows: h5py.Dataset) -> None:
        self.rows = rows
        self.shape = (len(rows), *decoded(rows[0].tobytes()).shape)

    def __getitem__(self, rows: slice) -> Iterator[np.ndarray]:
        # OpenCV wrote them, and took the first channel for blue.
        return (decoded(row.tobytes())[..., ::-1] for row in self.rows[rows])


def read(path: Path, reading: Reading) -> Episodes:
    named = FILE_NAME.fullmatch(path.stem)
    with h5py.File(path, "r") as file:
        arrays = {key: values for key, values in datasets(file, reading).items() if key != "compress_len"}
        for key, values in arrays.items():
            if key.startswith("observations/images/") and values.ndim == 2 and values.dtype == np.uint8:
                arrays[key] = _Compressed(values)
        state = (STATE,) if STATE in arrays else ()
        for task, episode in read_arrays(
            arrays, reading, Allowance(path.stat().st_size), one_episode=True, state=state
        ):
            # ACT keeps a task's episodes in a folder of its name.
            folder = path.absolute().parent.name if named else None
            yield task or folder, replace(episode, number=int(named[1]) if named else None)


FORMAT = Format(recognises, read)
