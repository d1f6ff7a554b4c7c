"""Defines the base class and the field types of every validated group of params."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from dpdt.errors import DpdtError, nearest_choice

S = TypeVar("S", bound=BaseModel)


class Settings(BaseModel):
    """A group of settings is immutable, and refuses unknown keys."""

    # Defaults are validated too, or 0 and 0.0 would give two digests for one setting.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, validate_default=True
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_group(cls, values: Any) -> Any:
        """Treats null as an empty group, since YAML reads a group whose lines have all been deleted as null."""
        return {} if values is None else values


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def spelled_plainly(value: Any) -> Any:
    """Normalises the spelling of a name, so that `Cheetah-vel` becomes `cheetah_vel`."""
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


AnyCase = BeforeValidator(spelled_plainly)
Quality = Annotated[Literal["expert", "medium", "random", "mixed"], AnyCase]
Number = Annotated[float, BeforeValidator(_not_a_switch)]
Positive = Annotated[Number, Field(gt=0)]
NonNegative = Annotated[Number, Field(ge=0)]
Index = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=0)]
Count = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1)]


def _known_keys(schema: Any, location: Sequence[str | int]) -> list[str]:
    for part in location:
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
        schema = schema.model_fields[part].annotation if is_model else get_args(schema)[-1]
    return list(getattr(schema, "model_fields", ()))


def validated(schema: type[S], values: Any, prefix: str = "") -> S:
    """Returns the validated settings, or raises one error that names each wrong key and the nearest valid choice."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        problems = []
        # A misspelt key is also reported as a missing one; the misspelling is the cause.
        for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")[:5]:
            location, given = problem["loc"], problem["input"]
            # Pydantic adds the name of each type of a union to the location. Those names are not keys.
            key = prefix + ".".join(
                str(part) for part in location if not re.match(r"(function-|literal\[|bool$)", str(part))
            )
            if problem["type"] == "extra_forbidden":
                problems.append(
                    f"unknown key {key}: {nearest_choice(location[-1], _known_keys(schema, location[:-1]))}"
                )
            elif problem["type"] == "missing":
                problems.append(f"{key} is missing")
            elif problem["type"] == "literal_error":
                choices = re.findall(r"'(\w+)'", problem["ctx"]["expected"])
                problems.append(f"{key} cannot be {given!r}: {nearest_choice(given, choices)}")
            else:
                wanted = problem["msg"].removeprefix("Value error, ").replace("Input", "it")
                problems.append(f"{key} cannot be {given!r:.60}: {wanted.replace('valid tuple', 'list, in brackets')}")
        raise DpdtError("; ".join(problems)) from error
