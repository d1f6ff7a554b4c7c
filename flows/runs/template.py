"""Provides the files that a new project starts with."""

import copy
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.config.yaml_file import edit_yaml, read_yaml, set_values
from dpdt.stages.gitignore import IN_DEFAULT_SOURCE
from dpdt.stages.layout import CODE_ROOT, PACKAGES, PARAMS

# A DVC remote, set for each machine, that names the folder of the installed packages. Through it the
# committed dvc.yaml depends on the code without holding any machine's path.
INSTALLED = "installed"
DVC_CONFIG = ".dvc/config"
# In a clone, DVC must know the remote's name before it will even pull. `dpdt init` then gives its true place.
PLACEHOLDER = f"['remote \"{INSTALLED}\"']\n    url = ../run-dpdt-init-here-first\n"
PIPELINE = "dvc.yaml"
COPIED = (
    PIPELINE, "params.yaml", "data/source/README.md", "plugins/README.md", DVC_CONFIG, ".dvc/.gitignore",
    "watched/README.md", "watched/.gitignore", "data/review.txt", "data/rollouts/.gitignore",
)  # fmt: skip
IGNORED = {
    ".gitignore": ("__pycache__/", "/.venv/", "/.dpdt/", "/artifacts/", "/results/", "/dvc_plots/", *IN_DEFAULT_SOURCE),
    ".dvcignore": ("__pycache__", "/.dpdt"),
}


def runs_installed_code(folder: Path) -> bool:
    """Returns whether a project runs the installed package, as those of `dpdt init` do. A checkout runs its own."""
    return (folder / PIPELINE).is_file() and f"remote://{INSTALLED}/".encode() in (folder / PIPELINE).read_bytes()


def template_path(name: str | Path) -> Path:
    """Returns the path of a template file: the checkout's own file, or the copy of it that a wheel carries."""
    packaged = Path(__file__).parents[1] / "template"
    return (packaged if packaged.is_dir() else CODE_ROOT) / name


def template_text(name: str) -> str:
    if name in IGNORED:
        return "".join(f"{pattern}\n" for pattern in IGNORED[name])
    text = template_path(name).read_text(encoding="utf-8")
    if name == PIPELINE:
        for package in PACKAGES:
            text = text.replace(f"      - {package}\n", f"      - remote://{INSTALLED}/{package}\n")
    return text + PLACEHOLDER if name == DVC_CONFIG else text


@cache
def default_params() -> dict[str, Any]:
    """Returns every key with its default, from the template. The schema agrees, but takes seconds to import."""
    return read_yaml(template_path(PARAMS))


def missing_keys(params: dict[str, Any], defaults: dict[str, Any] | None = None, prefix: str = "") -> dict[str, Any]:
    """Returns the default of each key or whole group that `params` lacks, by dotted key."""
    missing = {}
    for key, default in (default_params() if defaults is None else defaults).items():
        if key not in params or (params[key] is None and isinstance(default, dict)):
            missing[prefix + key] = default
        elif isinstance(default, dict) and isinstance(params[key], dict):
            missing |= missing_keys(params[key], default, f"{prefix}{key}.")
    return missing


def with_defaults(params: dict[str, Any]) -> dict[str, Any]:
    filled = copy.deepcopy(params)
    set_values(filled, copy.deepcopy(missing_keys(params)), create=True)
    return filled


def edit_params(path: Path, values: Mapping[str, Any]) -> None:
    """Sets dotted keys in params.yaml, including those that the file leaves to their defaults."""
    missing = missing_keys(read_yaml(path))
    needed = {key: value for key, value in missing.items() if any(f"{k}.".startswith(f"{key}.") for k in values)}
    if needed:
        edit_yaml(path, needed, create=True)
    edit_yaml(path, values)
