"""Defines what a format provides, and the record that its reader keeps."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from dpdt.config.schema import ReadOptions
from dpdt.data.episodes import Episode
from dpdt.errors import DpdtError
from dpdt.files import file_digest, json_digest
from dpdt.limits import ARRAY_BYTES, EXPANSION, EXPANSION_FREE_BYTES, FILE_BYTES, check_limit

# The task is None where the data names none; the file's path then decides.
Episodes = Iterator[tuple[str | None, Episode]]


@dataclass(frozen=True)
class Fault:
    problem: str
    remedy: str


class Allowance:
    """Limits how many bytes a file may unpack to, given its size, so that a small file cannot fill the memory."""

    def __init__(self, file_bytes: int = 0) -> None:
        self.limit = EXPANSION_FREE_BYTES + EXPANSION * file_bytes
        self.spent = 0

    def spend(self, key: str, size: int) -> None:
        check_limit(f"the size in bytes of {key}", size, ARRAY_BYTES)
        self.spent += size
        if self.spent > self.limit:
            raise DpdtError(
                f"{key} declares {size:,} bytes, which brings the file over the limit of {EXPANSION} times "
                "its own size; it is damaged or was never filled, so write it again"
            )


@dataclass
class Reading:
    """Holds the user's options and the reader's decisions while one file or dataset folder is read."""

    options: ReadOptions
    # The names of the cameras to keep; None keeps all.
    cameras: Sequence[str] | None = None
    # Names of dimensions in the order that earlier files, a store or a checkpoint have set.
    order: Sequence[str] = ()
    # Gives a digest of the source's bytes.
    version: Callable[[], str] | None = None
    allowance: Allowance = field(default_factory=Allowance)
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    # What the data states of itself, for the store's provenance: `rate`, `reference_returns`.
    stated: dict[str, Any] = field(default_factory=dict)
    # Where the input holds several files' episodes, the file of the one that was read last.
    within: str = ""
    # The rate in Hz of the first episode with a clock, and the latest episode's rate as a multiple of that.
    first_rate: float | None = None
    speed: float = 1
    rows: int = 0
    # For progress, where it is known early.
    expected_rows: int = 0
    tail_rows: int = 0
    trimmed: int = 0
    faults: dict[Fault, list[str]] = field(default_factory=dict)
    endings: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, line: str) -> None:
        self.notes[line] = None

    def found(self, fault: Fault, place: str) -> None:
        self.faults.setdefault(fault, []).append(place)


def file_version(*files: Path) -> str:
    """Returns a digest of the files' bytes, which is the same wherever the files are stored."""
    return json_digest([_digest(file.resolve(), stamp(file)) for file in files])


def stamp(file: Path) -> tuple[int, ...]:
    """Returns the file's inode, size and times, which change whenever the file does."""
    return (stat := file.stat()).st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(2**16)
def _digest(file: Path, _stamp: tuple[int, ...]) -> str:
    return file_digest(file)


@dataclass(frozen=True)
class Format:
    """Describes how to read a format. `recognises` gets the path and a file's first bytes (none for a folder)."""

    recognises: Callable[[Path, bytes], bool]
    read: Callable[[Path, Reading], Episodes]
    is_folder: bool = False


def first_bytes(path: Path, called: str = "it") -> bytes:
    """Returns the start of a file, and refuses a file that holds no data, whatever its format."""
    if not path.is_file():
        raise DpdtError(f"{called} is a broken link or not an ordinary file; fetch the file or remove it")
    check_limit("the file's size in bytes", path.stat().st_size, FILE_BYTES)
    with path.open("rb") as file:
        head = file.read(4096)
    if not head.strip():
        raise DpdtError(f"{called} is empty; record or copy it again")
    if head.startswith(b"version https://git-lfs"):
        raise DpdtError(f"{called} is a Git LFS pointer, not the data; run `git lfs pull`")
    return head
