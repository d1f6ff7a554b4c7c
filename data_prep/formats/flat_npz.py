"""A NumPy archive of flat arrays, one row a step."""

import zipfile
from pathlib import Path

from data_prep.formats.arrays import Allowance, flattened, read_arrays
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.npy import archive_arrays


def recognises(_path: Path, head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def read(path: Path, reading: Reading) -> Episodes:
    allowance = Allowance(path.stat().st_size)
    with zipfile.ZipFile(path) as archive:
        yield from read_arrays(flattened(archive_arrays(archive, allowance)), reading, allowance)


FORMAT = Format(recognises, read)
