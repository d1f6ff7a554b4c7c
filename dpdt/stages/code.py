"""Finds the code that a stage can run, ours and that of plugins, by following imports."""

import ast
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

import dpdt
from dpdt.files import file_digest
from dpdt.stages.layout import CODE_ROOT, PACKAGES

# These modules only list what exists, so they are not followed. A stage depends on the entries that its plan names.
REGISTRIES = ("dpdt", "dpdt.adaptation", "dpdt.methods", "dpdt.policy.heads")


def imported_names(file: Path, package: str = "", *, late: bool = True) -> frozenset[str]:
    """Returns the dotted names that a file imports, some ending in an attribute. `late` adds imports in functions."""
    return _names_in(file.read_bytes(), package, late)


@cache
def _names_in(source: bytes, package: str, late: bool) -> frozenset[str]:
    # Most nodes are in expressions, which matter only if they name an attribute of `dpdt`.
    skipped = (ast.FunctionDef,) * (not late) + (ast.expr,) * (not re.search(rb"(?<!from )dpdt\s*\.", source))
    return frozenset(_walk(ast.parse(source), package, skipped))


def _walk(module: ast.AST, package: str, skipped: tuple[type, ...]) -> Iterator[str]:
    waiting = [module]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: len(package.split(".")) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "dpdt":
            yield f"dpdt.{node.attr}"
        elif not isinstance(node, skipped):
            waiting += ast.iter_child_nodes(node)


@cache
def _files_of(name: str) -> list[Path]:
    """Returns our files that importing a name runs: the module, and the `__init__` of each package above it."""
    parts = (
        dpdt._HOMES.get(name.removeprefix("dpdt."), name).split(".") if name.startswith("dpdt.") else name.split(".")
    )
    if parts[0] not in PACKAGES:
        return []
    modules = [parts[:depth] for depth in range(1, len(parts) + 1)]
    folders = [CODE_ROOT.joinpath(*module) for module in modules if ".".join(module) not in REGISTRIES]
    return [file for f in folders for file in (f / "__init__.py", f.with_suffix(".py")) if file.is_file()]


@cache
def _imported_by(file: Path) -> list[Path]:
    # Stages and steps import inside functions what they may not run. A plan names the modules that they will run.
    late = file.parent.name not in ("stages", "experiment")
    imported = [path for name in imported_names(file, late=late) for path in _files_of(name)]
    # A template lies beside the module that fills it in, under the same name.
    return [*imported, *file.parent.glob(f"{file.stem}.*.j2")]


def code_digests(modules: Iterable[str]) -> dict[str, str]:
    found: set[Path] = set()
    waiting = [file for module in modules for file in _files_of(module)]
    while waiting:
        file = waiting.pop()
        if file not in found:
            found.add(file)
            waiting += _imported_by(file) if file.suffix == ".py" else []
    return {file.relative_to(CODE_ROOT).as_posix(): file_digest(file) for file in sorted(found)}


def home_of(entry: object, registry: str) -> str | None:
    """Returns the dotted name under which a module of the registry's package defines a built-in entry."""
    homes = [
        f"{name}.{key}"
        for name, module in sorted(sys.modules.items())
        if name.startswith(f"{registry}.")
        for key, value in vars(module).items()
        if value is entry and not _is_imported(module.__file__, key)
    ]
    return next(iter(homes), None)


def _is_imported(file: str | None, key: str) -> bool:
    return any(name.endswith(f".{key}") for name in imported_names(Path(str(file))))


SITES = [Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")]
_distributions = cache(packages_distributions)


@dataclass
class Imports:
    files: set[Path] = field(default_factory=set)
    distributions: set[str] = field(default_factory=set)
    ours: set[str] = field(default_factory=set)


def _files(name: str) -> Iterator[tuple[Path, str]]:
    """Yields the files of a module and its parent packages, each with its own package's name, without running them."""
    parts = name.split(".")
    spec = find_spec(parts[0]) if parts[0].isidentifier() and parts[0] != "__main__" else None
    if spec and spec.origin and spec.has_location:
        yield Path(spec.origin).resolve(), spec.parent or ""
    for root in (spec and spec.submodule_search_locations) or ():
        for depth in range(2, len(parts) + 1):
            path = Path(root).resolve().joinpath(*parts[1:depth])
            for file, package in ((path / "__init__.py", parts[:depth]), (path.with_suffix(".py"), parts[: depth - 1])):
                if file.is_file():
                    yield file, ".".join(package)


def imports_of(modules: Iterable[str]) -> Imports:
    found, waiting = Imports(), list(modules)
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top in PACKAGES:
            found.ours.add(name)
        elif top not in sys.stdlib_module_names:
            for file, package in _files(name):
                if any(map(file.is_relative_to, SITES)) and top in _distributions():
                    found.distributions.update(_distributions()[top])
                    break
                if file not in found.files:
                    found.files.add(file)
                    waiting += imported_names(file, package) if file.suffix == ".py" else ()
    return found
