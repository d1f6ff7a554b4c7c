"""What a format provides, and the record that its reader keeps."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dpdt.data.episodes import Episode
from dpdt.data.read_options import ReadOptions

# The task is None where the data names none; the file's path then decides.
Episodes = Iterator[tuple[str | None, Episode]]


@dataclass
class Reading:
    """One file or dataset folder being read: the user's options, and what the reader decided."""

    options: ReadOptions
    observation_names: list[str] | None = None
    action_names: list[str] | None = None
    # What the data states of itself, for the store's provenance: `rate`, `reference_returns`.
    stated: dict[str, object] = field(default_factory=dict)
    rows: int = 0
    tail_rows: int = 0
    endings: Counter[str] = field(default_factory=Counter)
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, line: str) -> None:
        self.notes[line] = None


@dataclass(frozen=True)
class Format:
    """`recognises` is given the path and a file's first bytes (none for a folder)."""

    recognises: Callable[[Path, bytes], bool]
    read: Callable[[Path, Reading], Episodes]
    is_folder: bool = False
