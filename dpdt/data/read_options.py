"""How a user's files are read: the flags of `dpdt convert`, and `data.read` in params.yaml."""

from typing import Annotated

from dpdt.settings import AnyCase, Count, Settings


class ReadOptions(Settings):
    format: Annotated[str, AnyCase] = "auto"
    horizon: Count | None = None
    state_keys: tuple[str, ...] = ()
    action_keys: tuple[str, ...] = ()
    reward_key: str | None = None
    episode_key: str | None = None
    task_key: str | None = None
    terminated_key: str | None = None
    truncated_key: str | None = None
    task: str | None = None
    skip_bad: bool = False
    sticky_terminals: bool = False
    trim_idle: bool = False
    image_size: Count | None = None
