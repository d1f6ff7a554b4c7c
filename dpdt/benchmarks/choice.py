"""A suite as params name it. It imports no simulator."""

from typing import Any

from pydantic import Field

from dpdt.settings import Count, Settings


class SuiteChoice(Settings):
    """All that decides which tasks exist and how they are simulated."""

    name: str
    max_steps: Count | None = None
    unseen: tuple[str, ...] | None = None
    tuning_tasks: tuple[str, ...] = ()
    env_id: str | None = None
    env_args: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # Recordings are played this many times as fast.
    pace: Count = 1
    # By task, what to do in words.
    sentences: dict[str, str] = Field(default_factory=dict)
