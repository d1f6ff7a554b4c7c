"""D4RL's layout: an HDF5 file of flat arrays, one row a step."""

from pathlib import Path

import h5py

from data_prep.formats.arrays import Allowance, read_arrays
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.hdf5 import datasets, is_hdf5


def read(path: Path, reading: Reading) -> Episodes:
    with h5py.File(path, "r") as file:
        # `metadata/` holds the behaviour policy's weights, not steps.
        arrays = {name: values for name, values in datasets(file, reading).items() if not name.startswith("metadata/")}
        yield from read_arrays(arrays, reading, Allowance(path.stat().st_size))


FORMAT = Format(is_hdf5, read)
