"""D4RL's layout: an HDF5 file of flat arrays, one row a step."""

from pathlib import Path

import h5py

from data_prep.formats.arrays import Allowance, read_arrays
from data_prep.formats.seam import Episodes, Format, Reading
from dpdt.errors import DpdtError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def recognises(_path: Path, head: bytes) -> bool:
    # MATLAB puts a 512-byte header first.
    return head.startswith(SIGNATURE) or head.startswith(SIGNATURE, 512)


def open_dataset(file: h5py.File, name: str) -> h5py.Dataset:
    dataset = file[name]
    if dataset.external or dataset.is_virtual:
        raise DpdtError(f"{name} is kept in another file, which is not followed; copy its values into this one")
    return dataset


def dataset_names(file: h5py.File) -> list[str]:
    names: list[str | bytes] = []
    file.visit(names.append)
    # h5py gives bytes for a name that is not text.
    return [name for name in names if isinstance(name, str) and isinstance(file[name], h5py.Dataset)]


def read(path: Path, reading: Reading) -> Episodes:
    with h5py.File(path, "r") as file:
        # `metadata/` holds the behaviour policy's weights, not steps.
        names = [name for name in dataset_names(file) if not name.startswith("metadata/")]
        arrays = {name: open_dataset(file, name) for name in names}
        yield from read_arrays(arrays, reading, Allowance(path.stat().st_size))


FORMAT = Format(recognises, read)
