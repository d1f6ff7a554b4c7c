"""This package holds the action heads. To add one, write a file and add a line here."""

from dpdt.errors import DpdtError, nearest_choice
from dpdt.plugins import register
from dpdt.policy.heads.base import Head
from dpdt.policy.heads.denoising import Denoising
from dpdt.policy.heads.flow import Flow
from dpdt.policy.heads.regression import MeanAbsolute, MeanSquared

HEADS: dict[str, type[Head]] = {
    "mean_squared": MeanSquared,
    "mean_absolute": MeanAbsolute,
    "flow": Flow,
    "denoising": Denoising,
}


def register_head(name: str, head: type[Head]) -> None:
    """Registers a plugin's head. `model.head` can then choose it, for every method."""
    register("head", HEADS, name, head, reserved=("auto",))


def head_named(name: str) -> type[Head]:
    if name not in HEADS:
        raise DpdtError(
            f"there is no head {name!r}; load the plugin that registers it, or {nearest_choice(name, HEADS)}"
        )
    return HEADS[name]
