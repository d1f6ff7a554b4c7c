"""The shape of params.yaml. Methods and adaptations bring the classes of their own settings."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from dpdt.benchmarks import meta_world
from dpdt.benchmarks.choice import SuiteChoice
from dpdt.data.read_options import ReadOptions
from dpdt.rewards.settings import Choice, RewardSettings
from dpdt.settings import AnyCase, Count, Index, NonNegative, Number, Positive, Quality, Settings
from dpdt.sizes import BatchSettings, GuardSettings, ModelSettings, Size, VisionSettings

Name = Annotated[str, AnyCase]
Text = Annotated[str, Field(min_length=1)]
Group = Annotated[dict[str, Any], BeforeValidator(lambda group: group or {})]


class DataParams(Settings):
    source: Text = "data/source"
    quality: Quality = "expert"
    finetune_quality: Quality | None = None
    episodes: Count = 20
    expert_steps: Count = 3_000_000
    seed: Annotated[Index, Field(lt=2**31)] = 0
    held_out: Annotated[Number, Field(gt=0, lt=1)] = 0.25
    evidence: Annotated[Literal["first", "drawn"], AnyCase] = "first"
    read: ReadOptions = ReadOptions()


class TrainParams(Settings):
    teacher_steps: Count = 550
    student_steps: Count = 300
    snapshots: Index = 0
    use_rewards: bool = False
    patience: Index = 0
    most_passes: Positive | None = None
    simplify_one_task: bool = False
    start: Text | None = None
    start_share: Annotated[Positive, Field(le=1)] = 0.1
    curves: tuple[Annotated[Literal["dvclive", "tensorboard", "mlflow"], AnyCase], ...] = ("dvclive",)


class EvaluateParams(Settings):
    episodes: Count = 10
    actor: Annotated[Literal["exact", "cached"], AnyCase] = "exact"
    own_prompt: bool = True
    estimate: Choice = "auto"
    official_goals: Annotated[Index, Field(le=meta_world.GOALS)] = 0


class SuiteParams(Settings):
    unseen: tuple[str, ...] | None = None
    env_id: Text | None = None
    env_args: dict[str, Group] = Field(default_factory=dict)
    action_low: tuple[Number, ...] | None = None
    action_high: tuple[Number, ...] | None = None
    target_return: Number | None = None
    return_scale: Positive | None = None
    ignored_dims: tuple[Index, ...] = ()
    angle_dims: tuple[Index, ...] = ()
    object_pose: tuple[Index, Index, Index] | None = None
    focus_steps: Count | None = None
    step_scale: Positive = 1
    expert_scale: Positive = 1
    action_noise: NonNegative = 0
    store_clean_actions: bool = False
    evidence_curve: tuple[Count, ...] = ()
    pace: Count = 1
    sentences: dict[str, Text] = Field(default_factory=dict)


def _built_in_suites() -> dict[str, SuiteParams]:
    cheetah: dict[str, Any] = {"ignored_dims": [17], "store_clean_actions": True}
    arm: dict[str, Any] = {"return_scale": 10000, "action_noise": 0.15, "store_clean_actions": True, "focus_steps": 150}
    ant = SuiteParams(return_scale=500, action_noise=0.08, store_clean_actions=True, expert_scale=0.67, step_scale=2)
    return {
        "cheetah_dir": SuiteParams(**cheetah, return_scale=1000, action_noise=0.05),
        "cheetah_vel": SuiteParams(
            **cheetah, return_scale=500, action_noise=0.08, focus_steps=30, expert_scale=0.5, evidence_curve=(1, 5)
        ),
        "ant_dir": ant,
        **{name: SuiteParams(**arm, step_scale=2) for name in ("ml10", "mt10")},
        **{name: SuiteParams(**arm, step_scale=6) for name in ("ml45", "mt50")},
        "detour": SuiteParams(action_noise=0.01, store_clean_actions=True, step_scale=0.25),
        "pusht": SuiteParams(angle_dims=(4,), object_pose=(2, 3, 4), step_scale=0.5),
        "door": SuiteParams(step_scale=0.1, pace=2),
        "custom": SuiteParams(unseen=()),
    }


class Params(Settings):
    """Every key has a default. That of a key which a released params.yaml lacks must give the released result."""

    suite: Name = "cheetah_vel"
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("dpdt",)
    seeds: Annotated[tuple[Index, ...], Field(min_length=1)] = (0,)
    adaptations: tuple[Name, ...] = ("none", "align", "match", "explore", "finetune")
    prompt_len: Size = 30
    device: Name = "auto"
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase] = "auto"
    plugins: Text = "plugins"
    max_steps: Count | None = None
    tuning_tasks: tuple[str, ...] = ()
    data: DataParams = DataParams()
    model: ModelSettings = ModelSettings()
    vision: VisionSettings = VisionSettings()
    train: TrainParams = TrainParams()
    rewards: RewardSettings = RewardSettings()
    batch: BatchSettings = BatchSettings()
    guard: GuardSettings = GuardSettings()
    teachers: Group = Field(default_factory=dict)
    student: Group = Field(default_factory=dict)
    method_settings: dict[str, Group] = Field(default_factory=dict)
    adapt: dict[str, Group] = Field(default_factory=dict)
    evaluate: EvaluateParams = EvaluateParams()
    suites: dict[Name, SuiteParams] = Field(default_factory=dict)

    @field_validator("model")
    @classmethod
    def _with_a_head(cls, model: ModelSettings, known: ValidationInfo) -> ModelSettings:
        if model.head != "auto":
            return model
        head = "mean_absolute" if known.data.get("suite") in meta_world.NAMES else "mean_squared"
        return model.model_copy(update={"head": head})

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        """The top-level groups that a recipe may name as its `section`."""
        return {"teachers": self.teachers, "student": self.student}

    @property
    def every_suite(self) -> dict[str, SuiteParams]:
        return _built_in_suites() | self.suites

    @property
    def suite_params(self) -> SuiteParams:
        return self.every_suite[self.suite]

    @property
    def is_meta_world(self) -> bool:
        return self.suite in meta_world.NAMES

    @property
    def suite_choice(self) -> SuiteChoice:
        declared = self.suite_params.model_dump(include={"unseen", "env_id", "env_args", "pace", "sentences"})
        return SuiteChoice(name=self.suite, max_steps=self.max_steps, tuning_tasks=self.tuning_tasks, **declared)
