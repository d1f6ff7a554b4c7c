"""What a delivery says of itself, and where the live one is. docs/nightly.md gives the layout."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from dpdt.files import read_json

CARD, LIVE = "card.json", "live"


class Card(BaseModel):
    """Every field has a default, since a delivery of release 0.1 has no card."""

    experiment: str = ""
    commit: str = ""
    # Of the data, the code and the params, whatever training began from.
    inputs: str = ""
    started_from: str | None = None
    data: dict[str, Any] = Field(default_factory=dict)
    method: str = ""
    # The adaptation that tasks with no prompt of their own are served with.
    adaptation: str = "none"
    # From the delivery's folder: the trained checkpoint, and by task the adapted ones.
    checkpoint: str = ""
    adapted: dict[str, str] = Field(default_factory=dict)
    figures: dict[str, Any] = Field(default_factory=dict)


def read_card(folder: Path) -> Card:
    if (folder / CARD).is_file():
        return Card(**read_json(folder / CARD))
    first = min(folder.glob("checkpoints/*"), default=Path("checkpoints/dpdt-0")).name
    return Card(method=first.rpartition("-")[0], checkpoint=f"checkpoints/{first}")
