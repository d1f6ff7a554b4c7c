"""The `rewards` group of params.yaml."""

from typing import Annotated, Literal

from dpdt.settings import AnyCase, Count, NonNegative, Settings

Choice = Annotated[bool | Literal["auto"], AnyCase]


class RewardSettings(Settings):
    tolerance: NonNegative = 0.2
    share: bool = True
    imagine: Choice = "auto"
    pessimism: NonNegative = 10.0
    reward_steps: Count = 1500
    dynamics_steps: Count = 5000
    coach_steps: Count = 700
