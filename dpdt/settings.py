"""The base of every validated group of params."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Settings(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def spelled_plainly(value: Any) -> Any:
    """`Cheetah-vel` means `cheetah_vel`."""
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


AnyCase = BeforeValidator(spelled_plainly)
Number = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Index = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1)]
