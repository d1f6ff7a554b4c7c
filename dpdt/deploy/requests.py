"""Translates a client's request to our key names, and checks its small fields."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpdt.controller import fields_of
from dpdt.data.episodes import finite_rows
from dpdt.data.frames import checked_image
from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit

OWN_KEYS = ("prompt", "reset", "reward", "success", "episode", "intervention", "action", "previous_action")
LONGEST_PROMPT = 1000
# What openpi's and LeRobot's clients put before a name.
PREFIXES = ("observation/", "observation.", "images.")
# LeRobot keeps this key apart from the state, and our reader joins the two.
ENVIRONMENT = "environment_state"


def _plain(key: str) -> str:
    for prefix in PREFIXES:
        key = key.removeprefix(prefix)
    return key


@dataclass(frozen=True)
class Dialect:
    """Describes the clients' conventions. They execute `played` of a reply's `rows` actions, and then ask again."""

    # For each of our keys, the client's keys whose values are concatenated into it.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rows: int = 1
    played: int = 1
    # Whether the clients send each image turned by 180 degrees from how it was recorded.
    turned: bool = False

    def translated(self, request: Mapping[str, Any]) -> dict[str, Any]:
        flat = {_plain(key): value for key, value in request.items()}
        if isinstance(flat.get("images"), dict):
            flat |= {str(name): image for name, image in flat.pop("images").items()}
        names = {ours: list(map(_plain, theirs)) for ours, theirs in self.names.items()}
        if ENVIRONMENT in flat and "state" in flat:
            names.setdefault("state", ["state", ENVIRONMENT])
        joined = {}
        for ours, theirs in names.items():
            if all(key in flat for key in theirs):
                check_limit(f"the number of values in {ours}", sum(np.size(flat[k]) for k in theirs[1:]), DIMENSIONS)
                joined[ours] = np.hstack([np.ravel(flat[key]) for key in theirs]) if theirs[1:] else flat[theirs[0]]
        used = {key for ours in joined for key in names[ours]}
        return {key: value for key, value in flat.items() if key not in used} | joined

    def checked_step(self, request: dict[str, Any], cameras: Iterable[str]) -> dict[str, Any]:
        """Checks a translated step, and returns it with upright images. Sizes are checked before any copying."""
        if missing := next((ours for ours in self.names if ours not in (*request, *OWN_KEYS)), None):
            raise DpdtError(f"--key takes {missing} from {', '.join(self.names[missing])}, which the request lacks")
        state = request.get("state")
        if not (isinstance(state, dict) or (isinstance(state, list | np.ndarray) and np.ndim(state) == 1)):
            raise DpdtError("a request must hold `state`, as one vector or by name; --key takes it from other keys")
        check_limit("the number of state values", sum(map(np.size, fields_of(state).values())), DIMENSIONS)
        turned = [camera for camera in cameras if self.turned and camera in request]
        return request | {name: checked_image(f"the camera {name}", request[name])[::-1, ::-1] for name in turned}


def flag(request: Mapping[str, Any], key: str) -> bool | None:
    value = request.get(key)
    if value is not None and not (np.size(value) == 1 and np.ravel(value)[0] in (0, 1)):
        raise DpdtError(f"{key} must be true or false")
    return None if value is None else bool(np.ravel(value)[0])


def action_in(request: Mapping[str, Any], key: str, size: int) -> np.ndarray | None:
    if request.get(key) is None:
        return None
    if np.size(request[key]) != size:
        raise DpdtError(f"{key} must be one action, of {size} values")
    return finite_rows(key, np.ravel(request[key])).ravel()


def prompt_in(request: Mapping[str, Any], default: str | None) -> str | None:
    prompt = request.get("prompt", default)
    if not (prompt is None or (isinstance(prompt, str) and len(prompt) <= LONGEST_PROMPT)):
        raise DpdtError(f"prompt must be a task's name or a sentence, of at most {LONGEST_PROMPT} letters")
    return prompt or None
