"""All that some plugin files import: the user's own modules, installed packages, and parts of dpdt."""

import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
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


def _specs(name: str) -> Iterator[ModuleSpec]:
    """Of a module and its packages, without running any of them."""
    top, *rest = name.split(".")
    spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
    while spec:
        yield spec
        folders = list(spec.submodule_search_locations or ())
        spec = PathFinder.find_spec(f"{spec.name}.{rest.pop(0)}", folders) if rest and folders else None


def imports_of(modules: Iterable[str]) -> Imports:
    found, waiting = Imports(), list(modules)
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if top in PACKAGES:
            found.ours.add(name)
        elif top not in sys.stdlib_module_names:
            for spec in _specs(name):
                file = Path(spec.origin).resolve() if spec.origin and spec.has_location else None
                if file and any(map(file.is_relative_to, SITES)) and top in _distributions():
                    found.distributions.update(_distributions()[top])
                    break
                if file and file not in found.files:
                    found.files.add(file)
                    waiting += imported_names(file, spec.parent or "") if file.suffix == ".py" else ()
    return found
