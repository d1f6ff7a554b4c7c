"""The action heads. A new one is a file, and a line here."""

from dpdt.errors import DpdtError, nearest_choice
from dpdt.model.heads.flow import Flow
from dpdt.model.heads.mean_absolute import MeanAbsolute
from dpdt.model.heads.mean_squared import MeanSquared
from dpdt.model.heads.seam import Head
from dpdt.plugins import register

HEADS: dict[str, type[Head]] = {"mean_squared": MeanSquared, "mean_absolute": MeanAbsolute, "flow": Flow}


def register_head(name: str, head: type[Head]) -> None:
    """From a plugin. `model.head` then chooses it, for every method."""
    register("head", HEADS, name, head, reserved=("auto",))


def head_named(name: str) -> type[Head]:
    if name not in HEADS:
        raise DpdtError(
            f"there is no head {name!r}; load the plugin that registers it, or {nearest_choice(name, HEADS)}"
        )
    return HEADS[name]
