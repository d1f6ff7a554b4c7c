"""The plan of `teachers` and `train`, and the record that they leave."""

from typing import Any

from pydantic import Field

from dpdt.rewards.settings import RewardSettings
from dpdt.settings import Settings
from dpdt.sizes import BatchSettings, GuardSettings, ModelSettings
from dpdt.stages.plans.split import SplitPlan
from dpdt.stages.plans.start import Start


class TrainingPlan(SplitPlan):
    action_low: tuple[float, ...] | None
    action_high: tuple[float, ...] | None
    return_scale: float | None
    target_return: float | None
    ignored_dims: tuple[int, ...]
    angle_dims: tuple[int, ...]
    object_pose: tuple[int, int, int] | None
    focus_steps: int | None
    model: ModelSettings
    batch: BatchSettings
    prompt_len: int
    steps: int
    # In their place, if the data has one training task.
    steps_for_one_task: int
    patience: int
    # With fewer steps of data than this, training is shortened in proportion.
    enough_data: float
    start: Start | None
    # None in the teachers' stage.
    guard: GuardSettings | None
    # Counted from the teachers' first step.
    snapshot_steps: tuple[int, ...]
    # None for plain cloning.
    rewards: RewardSettings | None
    with_dynamics: bool
    # The values of the recipe's own settings class.
    own: dict[str, Any]


class TrainingRecord(Settings):
    """With no steps, the stage had nothing to train."""

    steps: int = 0
    # By phase and term, the loss at each step.
    losses: dict[str, dict[str, list[float]]] = Field(default_factory=dict)
    # The same for the models of the world, whose steps are not the policy's.
    study_losses: dict[str, dict[str, list[float]]] = Field(default_factory=dict)
    trained_parameters: int = 0
    all_parameters: int = 0
    precision: str = ""
    processor: str = ""
    notices: tuple[str, ...] = ()
    params: dict[str, Any] | None = None
