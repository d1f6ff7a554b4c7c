"""What the HDF5 formats share."""

from pathlib import Path
from typing import Any

import h5py

from data_prep.formats.base import Reading
from data_prep.formats.fields import success_among
from dpdt.errors import DpdtError

SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_hdf5(_path: Path, head: bytes) -> bool:
    # MATLAB puts a 512-byte header first.
    return head.startswith(SIGNATURE) or head.startswith(SIGNATURE, 512)


def open_dataset(group: h5py.Group, name: str) -> h5py.Dataset:
    dataset = group[name]
    if dataset.external or dataset.is_virtual:
        raise DpdtError(f"{name} is kept in another file, which is not followed; copy its values into this one")
    return dataset


def datasets(group: h5py.Group, reading: Reading) -> dict[str, Any]:
    """Its arrays, and its attribute for success if it has one."""
    return success_among(group.attrs, reading) | {name: open_dataset(group, name) for name in dataset_names(group)}


def dataset_names(group: h5py.Group) -> list[str]:
    names: list[str | bytes] = []
    group.visit(names.append)
    # h5py gives bytes for a name that is not text.
    return [name for name in names if isinstance(name, str) and isinstance(group[name], h5py.Dataset)]
