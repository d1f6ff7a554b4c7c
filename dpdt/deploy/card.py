"""Defines the card that describes a delivery, and names the link to the live one. docs/nightly.md gives the layout."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from dpdt.errors import DpdtError

CARD, LIVE, CANDIDATE = "card.json", "live", "candidate"


def _inside(path: str) -> str:
    if not Path(path).parts or Path(path).is_absolute() or ".." in Path(path).parts:
        raise ValueError("it must lie in the delivery's folder")
    return path


Inside = Annotated[str, AfterValidator(_inside)]


class Card(BaseModel):
    experiment: str = ""
    commit: str = ""
    # A digest of the stages' cache keys and the data. It does not depend on the checkpoint that training began from.
    inputs: str = ""
    started_from: str | None = None
    # Notices from training. One of them says so if the starting checkpoint did not fit, and was not used.
    notices: list[str] = Field(default_factory=list)
    # The number of the robot's own episodes that the policy learned from.
    rollouts: int = 0
    data: dict[str, Any] = Field(default_factory=dict)
    method: str
    # The adaptation that tasks with no prompt of their own are served with.
    adaptation: str = "none"
    # The paths of the trained checkpoint that is served, and of each task's adapted checkpoint.
    checkpoint: Inside
    adapted: dict[str, Inside] = Field(default_factory=dict)
    figures: dict[str, Any] = Field(default_factory=dict)


def read_card(folder: Path) -> Card:
    path = folder / CARD
    if not path.is_file():
        raise DpdtError(f"{folder} is no whole delivery: it has no {CARD}")
    try:
        return Card.model_validate_json(path.read_bytes())
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise DpdtError(f"{path} is cut short or altered ({cause}); restore it") from error
