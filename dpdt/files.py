"""Writes files and folders atomically, so that each appears whole or not at all."""

import ctypes
import errno
import hashlib
import json
import os
import shutil
import stat
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dpdt.errors import DpdtError

SCRATCH = ".partial-"
SYNC_THREADS = 16
AT_CWD, RENAME_EXCHANGE = -100, 2


def _clear(scratch: Path) -> None:
    # A kill between the two renames of a replacement leaves the old folder here, and it is the only copy.
    for old in scratch.glob("old/*"):
        if not (scratch.parent / old.name).exists():
            old.rename(scratch.parent / old.name)
    shutil.rmtree(scratch, ignore_errors=True)
    Path(f"{scratch}.lock").unlink(missing_ok=True)


def clear_leftovers(folder: Path) -> None:
    """Removes the scratch folders that killed runs left. A folder that is in use is locked, and so is kept."""
    for left in {str(path).removesuffix(".lock") for path in folder.glob(f"{SCRATCH}*")}:
        with suppress(Timeout, OSError), FileLock(f"{left}.lock", timeout=0):
            _clear(Path(left))


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yields an empty folder inside `folder` that only its owner can read. After a kill, the next run removes it."""
    folder.mkdir(parents=True, exist_ok=True)
    clear_leftovers(folder)
    scratch = folder / f"{SCRATCH}{uuid.uuid4().hex}"
    with FileLock(f"{scratch}.lock"):
        try:
            (scratch / "new").mkdir(0o700, parents=True)
            yield scratch / "new"
        finally:
            _clear(scratch)


def temporary_folder() -> AbstractContextManager[Path]:
    """Returns a temporary folder that the next run removes after a kill, so that no copy of the user's data stays."""
    return scratch_in(Path(tempfile.gettempdir()))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some file systems cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def _sync_tree(root: Path) -> None:
    if not root.is_dir():
        return _sync(root)
    # Syncs that wait together share one commit of the file system's journal.
    with ThreadPoolExecutor(SYNC_THREADS) as pool:
        list(pool.map(_sync, [path for path in (root, *root.rglob("*")) if not path.is_symlink()]))


def _followed(path: Path) -> Path:
    """Returns a link's target, so the link is kept, unless it is a read-only file, as in DVC's or git-annex's cache."""
    if not path.is_symlink() or (path.is_file() and not path.stat().st_mode & stat.S_IWUSR):
        return path
    return Path(os.path.realpath(path))


def _exchanged(first: Path, second: Path) -> bool:
    """Swaps two paths atomically, so a reader always finds a whole folder, and returns whether it could.

    Only Linux can do this, and not on every file system.
    """
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)
    return exchange is not None and exchange(AT_CWD, bytes(first), AT_CWD, bytes(second), RENAME_EXCHANGE) == 0


def _exists(destination: Path) -> DpdtError:
    return DpdtError(
        f"{destination} already exists; choose another path or overwrite it with --overwrite or overwrite=True"
    )


@contextmanager
def atomic(
    destination: Path,
    *,
    overwrite: bool = True,
    check: Callable[[Path], None] = lambda _: None,
    own: Collection[str] = (),
) -> Iterator[Path]:
    """Yields a path to create as a file or folder, which becomes `destination` if the block succeeds.

    `check` raises an error if the destination must not be replaced. It is called before the work and again after it.
    `own` names the entries that we write in a folder. Any others are the user's, and are carried into the new folder.
    The result keeps the permissions of what it replaces, and a symbolic link goes on pointing to it.
    """
    target = _followed(destination)
    # A draft inside another draft is synced with the outer one.
    is_final = not any(part.startswith(SCRATCH) for part in target.parts)

    def look() -> None:
        if destination.exists():
            check(destination)
            if not overwrite:
                raise _exists(destination)

    with scratch_in(target.parent) as scratch:
        look()
        draft = scratch / destination.name
        yield draft
        if is_final:
            _sync_tree(draft)
        look()
        for entry in target.iterdir() if own and target.is_dir() else ():
            if entry.name not in own:
                _carry(entry, draft / entry.name)
        if not overwrite:
            # Of two writers that end together, only one can create the name.
            try:
                target.mkdir() if draft.is_dir() else target.touch(exist_ok=False)
            except FileExistsError:
                raise _exists(destination) from None
            draft.replace(target)
        else:
            _replace(draft, target)
        if is_final:
            _sync(target.parent)


def _carry(entry: Path, destination: Path) -> None:
    if entry.is_dir() and not entry.is_symlink():
        shutil.copytree(entry, destination, symlinks=True, copy_function=link_or_copy)
    else:
        link_or_copy(entry, destination)


def _replace(draft: Path, target: Path) -> None:
    if target.exists() and target.is_dir() == draft.is_dir():
        with suppress(OSError):
            os.chown(draft, target.stat().st_uid, target.stat().st_gid)
        with suppress(OSError):  # not every file system has modes
            shutil.copymode(target, draft)
    if draft.is_dir() and target.exists():
        if _exchanged(draft, target):
            return
        (old := draft.parents[1] / "old").mkdir()
        target.rename(old / target.name)
    draft.replace(target)


def link_or_copy(source: Path | str, destination: Path | str) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, destination, follow_symlinks=False)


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
