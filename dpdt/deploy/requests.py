"""A client's request under our names, with its small fields checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dpdt.data.episodes import finite_rows
from dpdt.errors import DpdtError
from dpdt.limits import DIMENSIONS, check_limit

OWN_KEYS = ("prompt", "reset", "reward", "success", "episode", "intervention", "action", "previous_action")
LONGEST_PROMPT = 1000
# What openpi's and LeRobot's clients put before a name.
PREFIXES = ("observation/", "observation.", "images.")
# LeRobot keeps it apart, and our reader joins it to the state.
ENVIRONMENT = "environment_state"


def _plain(key: str) -> str:
    for prefix in PREFIXES:
        key = key.removeprefix(prefix)
    return key


@dataclass(frozen=True)
class Dialect:
    """How the clients speak. They play `played` of the `rows` actions in a reply, and then ask again."""

    # By our key, the client's keys whose values are joined into it.
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    rows: int = 1
    played: int = 1

    def translated(self, request: Mapping[str, Any]) -> dict[str, Any]:
        flat = {_plain(key): value for key, value in request.items()}
        if isinstance(flat.get("images"), dict):
            flat |= {str(name): image for name, image in flat.pop("images").items()}
        names = {ours: list(map(_plain, theirs)) for ours, theirs in self.names.items()}
        if ENVIRONMENT in flat and "state" in flat:
            names.setdefault("state", ["state", ENVIRONMENT])
        joined = {}
        for ours, theirs in names.items():
            missing = [key for key in theirs if key not in flat]
            # An outcome comes with no observation at all.
            if missing and ours not in flat and flat.keys() - OWN_KEYS:
                raise DpdtError(f"--key takes {ours} from {missing[0]}, which the request lacks")
            if not missing:
                check_limit(f"the number of values in {ours}", sum(np.size(flat[k]) for k in theirs[1:]), DIMENSIONS)
                joined[ours] = np.hstack([np.ravel(flat[key]) for key in theirs]) if theirs[1:] else flat[theirs[0]]
        used = {key for ours in joined for key in names[ours]}
        return {key: value for key, value in flat.items() if key not in used} | joined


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


def checked_state(request: Mapping[str, Any]) -> np.ndarray:
    """Sizes are checked before anything is copied."""
    prompt, state = request.get("prompt"), request.get("state")
    if not (prompt is None or (isinstance(prompt, str) and len(prompt) <= LONGEST_PROMPT)):
        raise DpdtError(f"prompt must be a task's name or a sentence, of at most {LONGEST_PROMPT} letters")
    if not isinstance(state, list | np.ndarray) or np.ndim(state) != 1:
        raise DpdtError("a request must hold `state`, as one vector; the host's --key takes it from other keys")
    check_limit("the number of state values", len(state), DIMENSIONS)
    return np.asarray(state, float)
