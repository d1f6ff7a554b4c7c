"""Outputs that appear whole or not at all."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError


@contextmanager
def atomic(destination: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to create as a file or folder; it becomes `destination` if the block succeeds."""
    if not overwrite and destination.exists():
        raise DpdtError(f"{destination} already exists; choose another path or ask to overwrite it")
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=destination.parent) as scratch:
        draft = Path(scratch) / "new" / destination.name
        draft.parent.mkdir()
        yield draft
        if destination.is_dir() or (draft.is_dir() and destination.exists()):
            shutil.move(destination, Path(scratch) / "old")
        os.replace(draft, destination)  # noqa: PTH105


def write_text(path: Path, text: str) -> None:
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
