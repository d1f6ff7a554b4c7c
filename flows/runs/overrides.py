"""Checks and applies changes to params.yaml for one run."""

import copy
import json
from collections.abc import Mapping
from typing import Any

from dpdt.config.yaml_file import flatten, set_values
from dpdt.errors import DpdtError, nearest_choice

Overrides = dict[str, Any]
# The params that may name files of the user's.
PATH_KEYS = (
    "data.source",
    "data.review",
    "data.rollouts",
    "plugins",
    "model.backbone",
    "vision.encoder",
    "train.start",
)


def value_at(params: Mapping[str, Any], key: str) -> Any:
    value: Any = params
    for part in key.split("."):
        if not isinstance(value, Mapping) or part not in value:
            raise DpdtError(f"there is no params key {key}; {nearest_choice(key, flatten(params))}")
        value = value[part]
    return value


def checked(overrides: Mapping[Any, Any], params: Mapping[str, Any], prefix: str = "") -> Overrides:
    """Returns the overrides by dotted key, and refuses keys that params.yaml lacks. `plan` checks the values."""
    dotted: Overrides = {}
    for name, value in overrides.items():
        key = f"{prefix}{name}".strip()
        present = value_at(params, key)
        if isinstance(value, Mapping) and isinstance(present, Mapping) and value.keys() <= present.keys():
            dotted |= checked(value, params, f"{key}.")
        elif isinstance(present, list) and not isinstance(value, list | None):
            dotted[key] = [value]
        else:
            dotted[key] = value
    # YAML reads a folder named 2026-01-31 as a date.
    return json.loads(json.dumps(dotted, default=str))


def overridden(params: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    changed = copy.deepcopy(dict(params))
    set_values(changed, overrides)
    return changed


def named_paths(params: Mapping[str, Any]) -> dict[str, str]:
    paths = {key: value_at(params, key) for key in PATH_KEYS}
    if paths["train.start"] is None:
        del paths["train.start"]
    more = value_at(params, "data.more")
    for name, source in more.items() if isinstance(more, Mapping) else ():
        paths[f"data.more.{name}.path"] = source.get("path") if isinstance(source, Mapping) else None
    for key, path in paths.items():
        if not isinstance(path, str) or not path:
            raise DpdtError(f"{key} cannot be {path!r}: it should be a path, in quotes")
    return paths


def source_paths(params: Mapping[str, Any]) -> list[str]:
    return [path for key, path in named_paths(params).items() if key.startswith(("data.source", "data.more."))]
