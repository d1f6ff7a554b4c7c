"""A checkpoint rebuilds these modules from their class's name and their constructor's arguments."""

from typing import Any, ClassVar

from torch import nn

from dpdt.errors import DpdtError


class Part(nn.Module):
    """A subclass passes its own constructor's arguments on as keywords. They must be plain JSON values."""

    kinds: ClassVar[dict[str, type["Part"]]] = {}

    def __init_subclass__(cls) -> None:
        earlier = Part.kinds.get(cls.__name__, cls)
        # A notebook's cell may run twice.
        if (earlier.__module__, earlier.__qualname__) != (cls.__module__, cls.__qualname__):
            raise DpdtError(f"{earlier.__module__} already has a class named {cls.__name__}; choose another name")
        Part.kinds[cls.__name__] = cls

    def __init__(self, **config: Any) -> None:
        super().__init__()
        self.config = config


class Helper(Part):
    """A policy owns helpers besides its transformer, such as a critic. Set each as an attribute of the policy."""
