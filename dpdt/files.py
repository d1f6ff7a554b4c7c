"""Outputs that appear whole or not at all."""

import ctypes
import hashlib
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dpdt.errors import DpdtError

SCRATCH = ".partial-"
AT_CWD, RENAME_EXCHANGE = -100, 2


def _clear(scratch: Path) -> None:
    # A kill between the two renames of a replacement leaves the old folder here, and it is the only copy.
    for old in scratch.glob("old/*"):
        if not (scratch.parent / old.name).exists():
            old.rename(scratch.parent / old.name)
    shutil.rmtree(scratch, ignore_errors=True)
    Path(f"{scratch}.lock").unlink(missing_ok=True)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """Locked while in use, so an unlocked one is what a killed run left."""
    folder.mkdir(parents=True, exist_ok=True)
    for left in folder.glob(f"{SCRATCH}*/"):
        with suppress(Timeout, OSError), FileLock(f"{left}.lock", timeout=0):
            _clear(left)
    scratch = folder / f"{SCRATCH}{uuid.uuid4().hex}"
    with FileLock(f"{scratch}.lock"):
        try:
            (scratch / "new").mkdir(parents=True)
            yield scratch
        finally:
            _clear(scratch)


def _exchanged(first: Path, second: Path) -> bool:
    """In one step, so that a reader always finds a whole folder. Only Linux can, and not on every file system."""
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    return exchange is not None and exchange(AT_CWD, bytes(first), AT_CWD, bytes(second), RENAME_EXCHANGE) == 0


def _exists(destination: Path) -> DpdtError:
    return DpdtError(f"{destination} already exists; choose another path or ask to overwrite it")


@contextmanager
def atomic(
    destination: Path, *, overwrite: bool = True, check: Callable[[Path], None] = lambda _: None
) -> Iterator[Path]:
    """Yield a path to create as a file or folder; it becomes `destination` if the block succeeds.

    `check` refuses what must not be replaced. It is asked before the work and again after it.
    """

    def look() -> None:
        if destination.exists():
            check(destination)
            if not overwrite:
                raise _exists(destination)

    with _scratch(destination.parent) as scratch:
        look()
        draft = scratch / "new" / destination.name
        yield draft
        look()
        if not overwrite:
            # Of two writers that end together, only one can create the name.
            try:
                destination.mkdir() if draft.is_dir() else destination.touch(exist_ok=False)
            except FileExistsError:
                raise _exists(destination) from None
        elif draft.is_dir() and destination.exists():
            if _exchanged(draft, destination):
                return
            (scratch / "old").mkdir()
            destination.rename(scratch / "old" / destination.name)
        draft.replace(destination)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as draft:
        draft.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
