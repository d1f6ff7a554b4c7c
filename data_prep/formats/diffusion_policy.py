"""Diffusion Policy's replay buffer: a Zarr group with flat arrays under `data`, and `meta/episode_ends`."""

from pathlib import Path

import numpy as np
import zarr

from data_prep.formats.arrays import Allowance, read_arrays
from data_prep.formats.heads import head_of
from data_prep.formats.seam import Episodes, Format, Reading
from dpdt.errors import DpdtError


def recognises(path: Path, _head: bytes) -> bool:
    return (path / "meta" / "episode_ends").is_dir() and (path / "data").is_dir()


class _Checked:
    """Zarr reads a missing chunk as zeros, so an array's files are looked at before its first rows."""

    def __init__(self, root: Path, name: str) -> None:
        self.root, self.name, self.array = root, name, zarr.open_array(root / name, mode="r")
        self.shape, self.dtype = self.array.shape, self.array.dtype

    def __getitem__(self, rows: slice) -> np.ndarray:
        if not rows.start:
            chunks = [file for file in (self.root / self.name).rglob("[0-9]*") if file.is_file()]
            is_blosc = "blosc" in repr(self.array.compressors[-1:]).lower() and not self.array.shards
            for file in chunks:
                head = head_of(file, name := file.relative_to(self.root).as_posix())
                # Blosc trusts the length in its header, and would read past the end of a shorter file.
                if is_blosc and int.from_bytes(head[12:16], "little") != file.stat().st_size:
                    raise DpdtError(f"{name} is cut short or damaged; copy it again")
            if len(chunks) < self.array.nchunks:
                raise DpdtError(
                    f"{self.name} has {len(chunks)} of its {self.array.nchunks} chunks; "
                    "copy it again, or write it with write_empty_chunks"
                )
        return np.asarray(self.array[rows])


def read(path: Path, reading: Reading) -> Episodes:
    arrays = {
        name: _Checked(path, f"data/{name}") for name in sorted(zarr.open_group(path / "data", mode="r").array_keys())
    }
    ends = _Checked(path, "meta/episode_ends")[:]
    lengths, rows = np.diff(ends, prepend=0), {array.shape[0] for array in arrays.values() if array.shape}
    if not len(ends) or (lengths <= 0).any() or ends[-1] not in rows:
        raise DpdtError("meta/episode_ends must rise to the number of rows under data/; write the store again")
    allowance = Allowance(sum(file.stat().st_size for file in path.rglob("*") if file.is_file()))
    allowance.spend("meta/episode_ends", 8 * int(ends[-1]))
    yield from read_arrays({**arrays, "episode_index": np.repeat(np.arange(len(ends)), lengths)}, reading, allowance)


FORMAT = Format(recognises, read, is_folder=True)
