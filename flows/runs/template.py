"""The files that a project starts with."""

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.config.yaml_file import edit_yaml, read_yaml, set_values
from dpdt.stages.layout import CODE_ROOT, PACKAGES, PARAMS

# A DVC remote, set for each machine, that names the folder of the installed packages. Through it the
# committed dvc.yaml depends on the code without holding any machine's path.
INSTALLED = "installed"
DVC_CONFIG = ".dvc/config"
# In a clone, DVC must know the remote's name before it will even pull. `dpdt init` then gives its true place.
PLACEHOLDER = f"['remote \"{INSTALLED}\"']\n    url = ../run-dpdt-init-here-first\n"
WATCHED_FILES = ("watched/README.md", "watched/.gitignore")
COPIED = (
    "dvc.yaml", "params.yaml", "data/source/README.md", "plugins/README.md", DVC_CONFIG, ".dvc/.gitignore",
    *WATCHED_FILES,
)  # fmt: skip
# Keys for which a new project holds another value than the default, because that must give the released results.
AS_RELEASED = {
    "train.use_rewards": False,
    "data.evidence": "first",
    "guard.enabled": False,
    "model.head": "mean_squared",
}


def template_path(name: str | Path) -> Path:
    """A wheel carries the checkout's own files."""
    packaged = Path(__file__).parents[1] / "template"
    return (packaged if packaged.is_dir() else CODE_ROOT) / name


def template_text(name: str) -> str:
    text = template_path(name).read_text(encoding="utf-8")
    if name == "dvc.yaml":
        for package in PACKAGES:
            text = text.replace(f"      - {package}\n", f"      - remote://{INSTALLED}/{package}\n")
    return text + PLACEHOLDER if name == DVC_CONFIG else text


@cache
def default_params() -> dict[str, Any]:
    """Every key, with its default. The schema says the same, but takes seconds to import."""
    defaults = read_yaml(template_path(PARAMS))
    set_values(defaults, AS_RELEASED)
    return defaults


def missing_keys(params: dict[str, Any], defaults: dict[str, Any] | None = None, prefix: str = "") -> dict[str, Any]:
    """By dotted key, the default of each key or whole group that `params` lacks."""
    missing = {}
    for key, default in (default_params() if defaults is None else defaults).items():
        if key not in params or (params[key] is None and isinstance(default, dict) and prefix != "suites."):
            missing[prefix + key] = default
        # A suite that the file names is as the file has it: its own absent keys mean something else.
        elif isinstance(default, dict) and isinstance(params[key], dict) and prefix != "suites.":
            missing |= missing_keys(params[key], default, f"{prefix}{key}.")
    return missing


def with_defaults(params: dict[str, Any]) -> dict[str, Any]:
    filled = copy.deepcopy(params)
    set_values(filled, copy.deepcopy(missing_keys(params)), create=True)
    return filled


def edit_params(path: Path, values: Mapping[str, Any]) -> None:
    """Set dotted keys, also those that the file leaves to their defaults."""
    missing = missing_keys(read_yaml(path))
    needed = {key: value for key, value in missing.items() if any(f"{k}.".startswith(f"{key}.") for k in values)}
    if needed:
        edit_yaml(path, needed, create=True)
    edit_yaml(path, values)
