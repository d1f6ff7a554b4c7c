"""Reads Diffusion Policy's replay buffer: a Zarr group with flat arrays under `data`, and `meta/episode_ends`."""

import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from data_prep.formats.arrays import read_arrays
from data_prep.formats.base import Episodes, Reading, file_version, first_bytes
from data_prep.formats.fields import success_among
from dpdt.errors import DpdtError

ENDS = re.compile(r"(?!__MACOSX)(.*/)?meta/episode_ends/(\.zarray|zarr\.json)")


def recognises(path: Path, _head: bytes) -> bool:
    return (path / "meta" / "episode_ends").is_dir() and (path / "data").is_dir()


def _roots_in(archive: Path) -> list[str]:
    with zipfile.ZipFile(archive) as opened:
        return sorted({found[1] or "" for name in opened.namelist() if (found := ENDS.fullmatch(name))})


def recognises_zipped(path: Path, head: bytes) -> bool:
    return head.startswith(b"PK\x03\x04") and zipfile.is_zipfile(path) and bool(_roots_in(path))


def _files(folder: Path | zipfile.Path) -> Iterator[Path | zipfile.Path]:
    for entry in folder.iterdir():
        yield from _files(entry) if entry.is_dir() else [entry]


class _Checked:
    """Checks a Zarr array's files before its first rows are read, since Zarr reads a missing chunk as zeros."""

    def __init__(self, group: zarr.Group, root: Path | zipfile.Path, name: str) -> None:
        array = group[name]
        assert isinstance(array, zarr.Array)
        self.folder, self.name, self.array, self.is_checked = root / name, name, array, False
        self.shape, self.dtype = array.shape, array.dtype

    def _check(self) -> None:
        chunks = [file for file in _files(self.folder) if file.name[0].isdigit()]
        is_blosc = "blosc" in repr(self.array.compressors[-1:]).lower() and not self.array.shards
        # An archive has checksums of its own.
        for file in (file for file in chunks if isinstance(file, Path)):
            head = first_bytes(file, name := f"{self.name}/{file.name}")
            # Blosc trusts the length in its header, and would read past the end of a shorter file.
            if is_blosc and int.from_bytes(head[12:16], "little") != file.stat().st_size:
                raise DpdtError(f"{name} is cut short or damaged; copy it again")
        # A shard is one file of several chunks.
        sizes = zip(self.shape, self.array.shards or self.array.chunks, strict=True)
        if len(chunks) < (expected := math.prod(-(-length // size) for length, size in sizes)):
            raise DpdtError(
                f"{self.name} has {len(chunks)} of its {expected} chunks; "
                "copy it again, or write it with write_empty_chunks"
            )
        self.is_checked = True

    def __getitem__(self, rows: slice) -> np.ndarray:
        if not self.is_checked:
            self._check()
        return np.asarray(self.array[rows])


def _episodes(group: zarr.Group, root: Path | zipfile.Path, reading: Reading) -> Episodes:
    arrays = {}
    entries: list[Path | zipfile.Path] = list((root / "data").iterdir())
    for entry in sorted(entries, key=lambda entry: entry.name):
        if (entry / ".zarray").exists() and b"imagecodecs_" in (entry / ".zarray").read_bytes():
            reading.note(f"Skipped {entry.name}: its codec is imagecodecs', which is not read")
        elif entry.is_dir() and isinstance(group.get(f"data/{entry.name}"), zarr.Array):
            arrays[entry.name] = _Checked(group, root, f"data/{entry.name}")
    ends = _Checked(group, root, "meta/episode_ends")[:]
    lengths, rows = np.diff(ends, prepend=0), {array.shape[0] for array in arrays.values() if array.shape}
    if not len(ends) or (lengths <= 0).any() or ends[-1] not in rows:
        raise DpdtError("meta/episode_ends must rise to the number of rows under data/; write the store again")
    for key, name in success_among({entry.name: entry.name for entry in (root / "meta").iterdir()}, reading).items():
        arrays.setdefault(key, _Checked(group, root, f"meta/{name}"))
    reading.allowance.spend("meta/episode_ends", 8 * int(ends[-1]))
    yield from read_arrays({**arrays, "episode_index": np.repeat(np.arange(len(ends)), lengths)}, reading)


def read(path: Path, reading: Reading) -> Episodes:
    reading.version = cache(partial(file_version, *sorted(filter(Path.is_file, path.rglob("*")))))
    yield from _episodes(zarr.open_group(LocalStore(path, read_only=True), mode="r"), path, reading)


def read_zipped(path: Path, reading: Reading) -> Episodes:
    if len(roots := _roots_in(path)) != 1:
        raise DpdtError(f"it holds {len(roots)} replay buffers, not one; unpack it")
    with closing(ZipStore(path, mode="r")) as store, zipfile.ZipFile(path) as archive:
        group = zarr.open_group(store, path=roots[0], mode="r")
        yield from _episodes(group, zipfile.Path(archive, roots[0]), reading)
