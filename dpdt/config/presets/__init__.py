"""Reads the presets, which are named sizes, one file each in this folder. Keys that no preset sets are left alone."""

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
    """Returns a preset's values by dotted key. All presets set the same keys, so each fully replaces the last."""
    if name.lower() not in FILES:
        raise DpdtError(f"there is no preset {name!r}; {nearest_choice(name, FILES)}")
    return _read(FILES[DEFAULT]) | _read(FILES[name.lower()])


def nearest_preset(flat_params: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the preset closest to the params, and the values that differ. A stored name could go stale."""
    changes = {
        name: {
            key: flat_params[key] for key, value in preset_values(name).items() if flat_params.get(key, value) != value
        }
        for name in (DEFAULT, *FILES)
    }
    return min(changes.items(), key=lambda item: len(item[1]))
