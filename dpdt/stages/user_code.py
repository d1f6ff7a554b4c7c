"""All that some plugin files import: the user's own modules, installed packages, and parts of dpdt."""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path

from dpdt.stages.code import imported_names
from dpdt.stages.layout import PACKAGES

SITES = [Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")]
_distributions = cache(packages_distributions)


@dataclass
class Imports:
    files: set[Path] = field(default_factory=set)
    distributions: set[str] = field(default_factory=set)
    ours: set[str] = field(default_factory=set)


def _files(name: str) -> Iterator[tuple[Path, str]]:
    """Of a module and its packages, each with the package that it lies in. None of them is run."""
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
