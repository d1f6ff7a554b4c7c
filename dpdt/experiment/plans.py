"""The settings that each step of an experiment may read, and the records that pass between steps."""

from pathlib import Path
from typing import Any

from pydantic import Field

from dpdt.config.base import Quality, Settings
from dpdt.config.schema import (
    BatchSettings,
    GuardSettings,
    ModelSettings,
    ReadOptions,
    RewardSettings,
    SuiteChoice,
    VisionSettings,
)
from dpdt.errors import DpdtError
from dpdt.files import file_digest


class ExpertPlan(Settings):
    suite: str
    steps: int
    seed: int


class Conversion(Settings):
    source: str
    read: ReadOptions
    cameras: tuple[str, ...]


class Collection(Settings):
    suite: str
    max_steps: int | None
    episodes: int
    seed: int
    quality: Quality
    finetune_quality: Quality
    action_noise: float
    store_clean_actions: bool
    # The name under which to store what the simulator draws, if at all.
    camera: str | None


class DataPlan(Settings):
    work: Conversion | Collection


class SplitPlan(Settings):
    suite: SuiteChoice
    held_out: float
    # Whether episodes come with what the `features` stage made of their pictures.
    sees: bool = False


# It holds the digest of the tensors.
MANIFEST = "checkpoint.json"


class Start(Settings):
    path: str
    sha256: str

    @classmethod
    def at(cls, path: str) -> "Start":
        return cls(path=path, sha256=file_digest(Path(path) / MANIFEST))

    def unchanged(self) -> Path:
        if self != self.at(self.path):
            raise DpdtError(f"{self.path} changed after the run was planned; run `dvc repro --force plan` again")
        return Path(self.path)


class FeaturesPlan(SplitPlan):
    vision: VisionSettings
    # Which weights the encoder's name stood for.
    weights: str | None
    # A checkpoint whose eyes are kept.
    start: Start | None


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


class ActingPlan(SplitPlan):
    cached: bool
    backbone: str


class AdaptPlan(ActingPlan):
    # By name, the values of each adaptation's own settings class.
    adaptations: dict[str, dict[str, Any]]
    evidence_curve: tuple[int, ...]
    draws_evidence: bool
    simplify_one_task: bool
    # The settings of `describe`, where the others begin from it.
    start: dict[str, Any] | None


class EvaluatePlan(ActingPlan):
    episodes: int
    own_prompt: bool
    estimates: bool
    official_goals: int


class AdaptedEntry(Settings):
    adaptation: str
    # Whether its settings are the listed ones, and not a point of the evidence curve.
    listed: bool
    task: str
    budget: int
    evidence: str
    nearest: list[str]
    clipped: int
    notice: str
    # Its checkpoint, from the index.
    folder: str
