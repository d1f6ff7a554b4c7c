"""Named sizes, each a file in this folder. A preset leaves the keys that no preset sets alone."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.config.yaml_file import read_yaml
from dpdt.errors import DpdtError, nearest_choice

DEFAULT = "auto"
FILES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*.yaml"))}
_read = cache(read_yaml)


def preset_values(name: str) -> dict[str, Any]:
    """By dotted key. Every preset has the same keys, so none leaves anything of the one before."""
    if name.lower() not in FILES:
        raise DpdtError(f"there is no preset {name!r}; {nearest_choice(name, FILES)}")
    return _read(FILES[DEFAULT]) | _read(FILES[name.lower()])


def nearest_preset(flat_params: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The preset that params are closest to, and how they differ. A stored label could go stale."""
    changes = {
        name: {
            key: flat_params[key] for key, value in preset_values(name).items() if flat_params.get(key, value) != value
        }
        for name in (DEFAULT, *FILES)
    }
    return min(changes.items(), key=lambda item: len(item[1]))
