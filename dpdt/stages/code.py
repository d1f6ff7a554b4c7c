"""The source files that a stage can run, found by following its imports."""

import ast
from functools import cache
from pathlib import Path

from dpdt.files import file_digest

# The folder that holds the packages: a checkout, or site-packages.
CODE_ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("dpdt", "data_prep")


def _files_of(module: str) -> list[Path]:
    """Importing a module also runs its packages' `__init__`."""
    parts = module.split(".")
    if parts[0] not in PACKAGES:
        return []
    folders = [CODE_ROOT.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [file for f in folders for file in (f / "__init__.py", f.with_suffix(".py")) if file.is_file()]


@cache
def _imported_by(file: Path) -> list[Path]:
    modules = []
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    # A template lies beside the module that fills it in, under the same name.
    return [
        *(path for module in modules for path in _files_of(module)),
        *file.parent.glob(f"{file.stem}.*.j2"),
    ]


def code_digests(module: str) -> dict[str, str]:
    found: set[Path] = set()
    waiting = _files_of(module)
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            waiting += _imported_by(file) if file.suffix == ".py" else []
    return {file.relative_to(CODE_ROOT).as_posix(): file_digest(file) for file in sorted(found)}
