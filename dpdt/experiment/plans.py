"""Plans hold the settings that each step of an experiment may read, and records pass between the steps."""

from pathlib import Path
from typing import Any

from pydantic import Field

from dpdt.config.base import Quality, Settings
from dpdt.config.schema import (
    BatchSettings,
    GuardSettings,
    ImproveSettings,
    ModelSettings,
    ReadOptions,
    RewardSettings,
    Source,
    SuiteChoice,
    VisionSettings,
)
from dpdt.errors import DpdtError
from dpdt.files import file_digest
from dpdt.policy.origin import MANIFEST

# Where training leaves its snapshots, by step.
SNAPSHOTS = "snapshots"


class Device(Settings):
    device: str
    precision: str


class ExpertPlan(Settings):
    suite: str
    steps: int
    seed: int


class Conversion(Settings):
    source: str
    more: dict[str, Source]
    read: ReadOptions
    # None keeps every camera.
    cameras: tuple[str, ...] | None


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
    """Tells every step that reads the data which tasks and episodes are for training, and which are held out."""

    suite: SuiteChoice
    # None holds episodes out of new tasks alone.
    held_out: float | None
    state_kinds: tuple[str, ...] = ()
    action_kinds: tuple[str, ...] = ()
    goal_dims: tuple[int | str, ...] = ()
    # The verb and the episodes of each line of the review file.
    review: tuple[tuple[str, str], ...] = ()


class Start(Settings):
    """Names the checkpoint that training begins from."""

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
    # None takes all that the data has, and the simulator can give.
    cameras: tuple[str, ...] | None
    ignored_dims: tuple[int, ...]
    focus_steps: int | None
    minutes: float
    seed: int
    # Which weights the encoder's name stood for.
    weights: str | None
    # A checkpoint whose encoder is kept.
    start: Start | None


class TrainingPlan(SplitPlan):
    action_low: tuple[float, ...] | None
    action_high: tuple[float, ...] | None
    return_scale: float | None
    target_return: float | None
    ignored_dims: tuple[int, ...]
    focus_steps: int | None
    model: ModelSettings
    batch: BatchSettings
    prompt_len: int
    return_token: bool
    steps: int
    # Replaces `steps` if the data has one training task.
    steps_for_one_task: int
    # The keys of `model` and `batch` that the data decides; None where the recipe asks it nothing.
    from_data: tuple[str, ...] | None
    # If true, each count of steps here is only a share of the recipe's nominal steps.
    steps_from_data: bool
    minutes: float
    learner: str
    adaptable: bool
    # The training steps of the learned dynamics that stand in for a simulator.
    simulator_steps: int
    start: Start | None
    start_share: float
    processes: int
    # Counted from the teachers' first step.
    snapshot_steps: tuple[int, ...]
    # None for plain behaviour cloning.
    rewards: RewardSettings | None
    # The values of the recipe's own settings class.
    own: dict[str, Any]
    # With a start, the plans of the teachers and of the method that take this one's place if the start is unfit.
    cold: "tuple[TrainingPlan | None, TrainingPlan] | None" = None


class Standing(Settings):
    """Records how a learner did in one round of play."""

    learner: str
    stage: str = "learned dynamics"
    steps: int
    episodes: int
    # In learned dynamics, the share of episodes that finish.
    success: float | None
    mean_return: float | None = None

    @property
    def merit(self) -> tuple[float, float]:
        """Returns a sort key. Episodes end at their success, so returns count only where nothing succeeds."""
        return (self.success, 0) if self.success else (0, self.mean_return or 0)

    @property
    def score(self) -> str:
        if self.mean_return is None:
            return f"{self.success:.0%} finish"
        success = [] if self.success is None else [f"success {self.success:.0%}"]
        return ", ".join(success + [f"return {self.mean_return:.4g}"] * (not self.success))

    def __str__(self) -> str:
        return f"{self.learner}, after {self.steps:,} steps: {self.score} over {self.episodes} episodes ({self.stage})"


class Forecast(Settings):
    """Records how one way to adapt did from one kind of evidence, on training tasks that were held out from it."""

    evidence: str
    way: str
    tasks: int
    # The mean of each measure. The first measure decides.
    figures: dict[str, float]

    @property
    def score(self) -> str:
        measure, mean = next(iter(self.figures.items()))
        return f"{measure.replace('_', ' ')} {mean:{'.0%' if measure == 'success' else '.4g'}}"

    def __str__(self) -> str:
        return f"{self.tasks} tasks, from {self.evidence} by {self.way}: {self.score}"


class TrainingRecord(Settings):
    """Records what training did. `steps` is 0 if there was nothing to train."""

    steps: int = 0
    # By phase and term, the loss at each step.
    losses: dict[str, dict[str, list[float]]] = Field(default_factory=dict)
    trained_parameters: int = 0
    all_parameters: int = 0
    precision: str = ""
    processor: str = ""
    notices: tuple[str, ...] = ()
    # What the data decided, and why.
    choices: tuple[str, ...] = ()
    # The steps of teachers and student together, as the teachers' stage settled them.
    budget: int = 0
    leaderboard: tuple[Standing, ...] = ()
    forecasts: tuple[Forecast, ...] = ()
    # Whether it may have cloned failures, which nothing in the data marks.
    outcomes_unknown: bool = False
    # Whether learned models chose or made its episodes. They cannot then judge it.
    learned_from_models: bool = False
    # How many recorded rollouts the policy has learned from since training.
    rollouts: int = 0
    params: dict[str, Any] | None = None


class PackagePlan(SplitPlan):
    """Holds the settings that a checkpoint carries but that do not change its weights."""

    backbone: str
    # None keeps what training chose.
    execute: int | None
    # None fades from each chunk into the next.
    blend: bool | None
    guard: GuardSettings
    # By adaptation, the values of its settings class.
    adapt_settings: dict[str, dict[str, Any]]


class ActingPlan(SplitPlan):
    cached: bool
    backbone: str


class ImprovePlan(ActingPlan):
    rollouts: str
    settings: ImproveSettings


class ScratchPlan(Settings):
    training: TrainingPlan
    package: PackagePlan


class AdaptPlan(ActingPlan):
    # By name, the values of each adaptation's own settings class.
    adaptations: dict[str, dict[str, Any]]
    evidence_curve: tuple[int, ...]
    draws_evidence: bool
    simplify_one_task: bool
    # The settings of `describe`, where the others begin from it.
    start: dict[str, Any] | None
    # Set only if `scratch` is listed.
    scratch: ScratchPlan | None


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
    # The folder of its checkpoint, relative to the index.
    folder: str


class EvaluatePlan(ActingPlan):
    # The episodes for each task; None derives them from the number of tasks.
    episodes: int | None
    own_prompt: bool
    # The training steps of the dynamics in which returns are estimated; None for no estimates.
    dynamics_steps: int | None
    simulator_steps: int
    official_goals: int
