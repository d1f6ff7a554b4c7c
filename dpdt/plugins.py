"""Loads a researcher's own files, and records which file registered what."""

import importlib
import re
import sys
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError

# A name becomes part of paths and stage commands.
NAME = r"[a-z][a-z0-9_]*"
# The file that registered each (kind, name).
ORIGINS: dict[tuple[str, str], Path] = {}


def register(kind: str, registry: dict[str, Any], name: str, entry: Any, reserved: Sequence[str] = ()) -> None:
    if not re.fullmatch(NAME, name):
        raise DpdtError(f"the {kind} name {name!r} must be lower-case letters, digits and underscores")
    if name in registry or name in reserved:
        raise DpdtError(f"there is already a {kind} named {name}; choose another name")
    registry[name] = entry
    running = (frame for frame in reversed(traceback.extract_stack()) if frame.name == "<module>")
    ORIGINS[kind, name] = Path(next(running).filename).resolve()


def plugin_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.py"))


def load_plugins(files: Iterable[Path]) -> None:
    """Imports each file as a module, so that one plugin can import another."""
    for file in files:
        path = file.resolve()
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        try:
            module = importlib.import_module(path.stem)
        except Exception as error:  # a plugin can raise anything
            lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
            where = f"{file}, line {lines[-1]}" if lines else file
            raise DpdtError(f"the plugin {where} failed: {type(error).__name__}: {error}") from error
        if getattr(module, "__file__", None) != str(path):
            raise DpdtError(f"the plugin {file} has the name of an installed module; rename the file")
