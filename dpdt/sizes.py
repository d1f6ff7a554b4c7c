"""The `model` and `batch` groups of params.yaml."""

from typing import Annotated

from pydantic import Field

from dpdt.limits import SIZE, WIDTH
from dpdt.settings import AnyCase, Count, Index, Settings

Size = Annotated[Count, Field(le=SIZE)]


class ModelSettings(Settings):
    backbone: str = "openai-community/gpt2"
    revision: str | None = None
    pretrained: bool = True
    blocks: Size = 2
    heads: Size = 12
    width: Annotated[Count, Field(le=WIDTH)] = 768
    context: Size = 2
    io_hidden: Annotated[Index, Field(le=WIDTH)] = 256
    past_actions: bool = False
    head: Annotated[str, AnyCase] = "mean_squared"


class BatchSettings(Settings):
    tasks: Count = 6
    windows: Count = 16
    accumulation: Count = 1
