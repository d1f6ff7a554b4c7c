"""The `model`, `vision`, `batch` and `guard` groups of params.yaml."""

from typing import Annotated, Literal

from pydantic import Field

from dpdt.limits import SIZE, WIDTH
from dpdt.settings import AnyCase, Count, Index, NonNegative, Positive, Settings

Size = Annotated[Count, Field(le=SIZE)]
LEARNED = "learned"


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
    chunk: Size = 1
    execute: Size = 1
    blend: bool = False
    relative_actions: bool = False
    fourier_features: Annotated[Index, Field(le=SIZE)] = 0


class VisionSettings(Settings):
    cameras: tuple[Annotated[str, AnyCase, Field(pattern=r"^[a-z][a-z0-9_]*$")], ...] = ()
    encoder: Annotated[str, Field(min_length=1)] = "timm/resnet18.a1_in1k"
    stages: Annotated[Count, Field(le=4)] = 1
    size: Annotated[Count, Field(ge=16, le=512)] | None = None
    features: Annotated[Count, Field(le=1024)] = 32

    @property
    def side(self) -> int:
        return self.size or (48 if self.encoder == LEARNED else 96)


class BatchSettings(Settings):
    tasks: Count = 6
    windows: Count = 16
    accumulation: Count = 1
    state_noise: NonNegative = 0


class GuardSettings(Settings):
    enabled: bool = False
    max_change: Annotated[Literal["data"], AnyCase] | Positive | tuple[Positive, ...] | None = None
