"""Defines the settings of params.yaml and their defaults. Methods and adaptations have classes of their own.

The keys that may be `auto` have the `paper` recipe's values here. recipes.py gives the general recipe's.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ModelWrapValidatorHandler, PrivateAttr, model_validator

from dpdt.config.base import AnyCase, Count, Index, NonNegative, Number, Positive, Quality, Settings
from dpdt.config.recipes import AUTO, FROM_DATA, with_recipe
from dpdt.config.yaml_file import set_values
from dpdt.limits import SIZE, WIDTH

META_WORLD = ("ml10", "ml45", "mt10", "mt50")
# The number of goals that the benchmark fixes for each task.
META_WORLD_GOALS = 50


class ReadOptions(Settings):
    """These options say how a user's files are read. They are the flags of `dpdt convert`, and `data.read`."""

    format: Annotated[str, AnyCase] = "auto"
    horizon: Count | None = None
    state_keys: tuple[str, ...] = ()
    action_keys: tuple[str, ...] = ()
    reward_key: str | None = None
    cost_key: str | None = None
    episode_key: str | None = None
    task_key: str | None = None
    controller_key: str | None = None
    terminated_key: str | None = None
    truncated_key: str | None = None
    success_key: str | None = None
    state_kinds: tuple[str, ...] = ()
    action_kinds: tuple[str, ...] = ()
    task: str | None = None
    skip_bad: bool = False
    sticky_terminals: bool = False
    trim_idle: bool = False
    rate: Annotated[Number, Field(ge=0.001, le=10_000)] | None = None
    image_size: Count | None = None


class SuiteChoice(Settings):
    """These settings decide which tasks exist and how they are simulated."""

    name: str
    max_steps: Count | None = None
    unseen: tuple[str, ...] | None = None
    tuning_tasks: tuple[str, ...] = ()
    env_id: str | None = None
    env_args: dict[str, dict[str, Any]] = Field(default_factory=dict)
    # The factor by which recordings are sped up. With None, it is chosen from the data.
    pace: Count | None = 1
    # Each task's language instruction, by task name.
    sentences: dict[str, str] = Field(default_factory=dict)


Size = Annotated[Count, Field(le=SIZE)]
LEARNED = "learned"


class ModelSettings(Settings):
    backbone: str = "openai-community/gpt2"
    revision: str | None = None
    pretrained: bool = True
    blocks: Size = 2
    heads: Annotated[Index, Field(le=SIZE)] = 12
    width: Annotated[Count, Field(le=WIDTH)] = 768
    context: Size = 2
    io_hidden: Annotated[Index, Field(le=WIDTH)] = 256
    past_actions: bool = False
    head: Annotated[str, AnyCase] = "mean_squared"
    chunk: Size = 1
    execute: Size = 1
    blend: bool = False
    relative_actions: bool = False
    state_change: bool = False
    memory: bool = False
    temperature: NonNegative = 0.5


Camera = Annotated[str, AnyCase, Field(pattern=r"^[a-z][a-z0-9_]*$")]


class VisionSettings(Settings):
    cameras: Annotated[tuple[Camera, ...] | Literal["auto"], AnyCase] = "auto"
    encoder: Annotated[str, Field(min_length=1)] = "timm/resnet18.a1_in1k"
    stages: Annotated[int, Field(ge=0, le=4)] = 0
    size: Annotated[Count, Field(ge=16, le=512)] | None = None
    features: Annotated[Count, Field(le=1024)] = 32


class BatchSettings(Settings):
    tasks: Count = 6
    windows: Count = 16
    accumulation: Count = 1
    state_noise: NonNegative = 0
    input_noise: NonNegative = 0


class GuardSettings(Settings):
    enabled: bool = True
    max_change: Annotated[Literal["data"], AnyCase] | Positive | tuple[Positive, ...] | None = None


Choice = Annotated[bool | Literal["auto"], AnyCase]


class RewardSettings(Settings):
    tolerance: NonNegative = 0.2
    share: bool = True
    imagine: Choice = "auto"
    pessimism: NonNegative = 10.0
    reward_steps: Count = 1500
    dynamics_steps: Count = 12000
    coach_steps: Count = 700


class ImproveSettings(Settings):
    steps: Count = 3000
    lr: Positive = 0.001
    from_failures: bool = False


Name = Annotated[str, AnyCase]
Text = Annotated[str, Field(min_length=1)]
OrEmpty = BeforeValidator(lambda group: group or {})
Group = Annotated[dict[str, Any], OrEmpty]


class Source(Settings):
    path: Text
    weight: Annotated[Number, Field(ge=0.001, le=1000)] = 1


class DataParams(Settings):
    source: Text = "data/source"
    # The names become those of stages and files.
    more: dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,60}$")], Source] = Field(default_factory=dict)
    review: Text = "data/review.txt"
    rollouts: Text = "data/rollouts"
    quality: Quality = "expert"
    finetune_quality: Quality | None = None
    episodes: Count = 20
    expert_steps: Count = 3_000_000
    seed: Annotated[Index, Field(lt=2**31)] = 0
    held_out: Annotated[Annotated[Number, Field(gt=0, lt=1)] | Literal["auto"], AnyCase] = "auto"
    evidence: Annotated[Literal["first", "drawn"], AnyCase] = "drawn"
    read: ReadOptions = ReadOptions()


class TrainParams(Settings):
    minutes: Positive = 10
    learner: Name = "auto"
    teacher_steps: Count = 550
    student_steps: Count = 300
    processes: Annotated[Count, Field(le=1024)] = 1
    snapshots: Index = 0
    use_rewards: bool = True
    simplify_one_task: bool = True
    adaptable: bool = True
    goal_dims: tuple[Index | Text, ...] = ()
    start: Text | None = None
    start_share: Annotated[Positive, Field(le=1)] = 0.1
    curves: tuple[Annotated[Literal["dvclive", "tensorboard", "mlflow"], AnyCase], ...] = ("dvclive",)


class EvaluateParams(Settings):
    episodes: Annotated[Count | Literal["auto"], AnyCase] = "auto"
    actor: Annotated[Literal["exact", "cached"], AnyCase] = "exact"
    own_prompt: bool = True
    estimate: Choice = "auto"
    official_goals: Annotated[Index, Field(le=META_WORLD_GOALS)] = 0


class SuiteParams(Settings):
    unseen: tuple[str, ...] | None = None
    env_id: Text | None = None
    env_args: dict[str, Group] = Field(default_factory=dict)
    action_low: tuple[Number, ...] | None = None
    action_high: tuple[Number, ...] | None = None
    target_return: Number | None = None
    return_scale: Positive | None = None
    ignored_dims: tuple[Index, ...] = ()
    focus_steps: Count | None = None
    step_scale: Positive = 1
    expert_scale: Positive = 1
    action_noise: NonNegative = 0
    store_clean_actions: bool = False
    evidence_curve: tuple[Count, ...] = ()
    pace: Annotated[Count | Literal["auto"], AnyCase] = "auto"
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
        "cheetah_mass": SuiteParams(**cheetah, action_noise=0.08),
        "ant_dir": ant,
        "ml10": SuiteParams(**arm, step_scale=2, evidence_curve=(1, 5)),
        "ml45": SuiteParams(**arm, step_scale=6, evidence_curve=(1, 5)),
        "mt10": SuiteParams(**arm, step_scale=2),
        "mt50": SuiteParams(**arm, step_scale=6),
        "arm_payload": SuiteParams(action_noise=0.02, store_clean_actions=True),
        "detour": SuiteParams(action_noise=0.01, store_clean_actions=True),
        "pusht": SuiteParams(),
        "door": SuiteParams(),
        "custom": SuiteParams(unseen=()),
    }


class Params(Settings):
    """Holds all of params.yaml. A test keeps that file equal to these defaults, so deleting a line changes nothing.

    A key that is left to the recipe holds the recipe's value, or a stand-in where the data decides.
    """

    suite: Name = "cheetah_vel"
    recipe: Annotated[Literal["auto", "paper", "general"], AnyCase] = "auto"
    methods: Annotated[tuple[str, ...], Field(min_length=1)] = ("dpdt",)
    seeds: Annotated[tuple[Index, ...], Field(min_length=1)] = (0,)
    adaptations: tuple[Name, ...] = (
        "none",
        "online",
        "align",
        "match",
        "imitate",
        "explore",
        "finetune",
        "follow",
        "scratch",
    )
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
    improve: ImproveSettings = ImproveSettings()
    batch: BatchSettings = BatchSettings()
    guard: GuardSettings = GuardSettings()
    teachers: Group = Field(default_factory=dict)
    student: Group = Field(default_factory=dict)
    method_settings: Annotated[dict[str, Group], OrEmpty] = Field(default_factory=dict)
    adapt: Annotated[dict[str, Group], OrEmpty] = Field(default_factory=dict)
    evaluate: EvaluateParams = EvaluateParams()
    suites: Annotated[dict[Name, SuiteParams], OrEmpty] = Field(default_factory=dict)
    _left_open: tuple[str, ...] = PrivateAttr(())
    # The lines of the file `data.review`, once it has been read.
    _review: tuple[tuple[str, str], ...] = PrivateAttr(())

    @model_validator(mode="wrap")
    @classmethod
    def _follow_recipe(cls, values: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(values, dict):
            return handler(values)
        document, left_open = with_recipe(values, cls.model_fields["suite"].default)
        params = handler(document)
        if "model.head" in left_open and params.is_meta_world:
            # Squared error fits the small actions of Meta-World's scripted experts too coarsely.
            document["model"]["head"] = "mean_absolute"
            params = handler(document)
        params._left_open = tuple(left_open)
        return params

    def asks_data(self, key: str) -> bool:
        return self.recipe == "general" and key in self._left_open

    @property
    def from_data(self) -> tuple[str, ...] | None:
        """Returns the keys whose values are chosen from the data, or None if the recipe never consults the data."""
        return tuple(filter(self.asks_data, FROM_DATA)) if self.recipe == "general" else None

    def as_written(self, **options: Any) -> dict[str, Any]:
        """Returns the params as a document, with `auto` for each key that was left to the recipe."""
        document = self.model_dump(mode="json", **options)
        set_values(document, dict.fromkeys(self._left_open, AUTO), create=True)
        return document

    @property
    def sections(self) -> dict[str, dict[str, Any]]:
        """Returns the top-level groups that a recipe may name as its `section`."""
        return {"teachers": self.teachers, "student": self.student}

    @property
    def every_suite(self) -> dict[str, SuiteParams]:
        """Returns every suite's params by name. A built-in suite keeps its defaults for the keys not given."""
        known = _built_in_suites()
        given = {name: {key: getattr(own, key) for key in own.model_fields_set} for name, own in self.suites.items()}
        return known | {name: known.get(name, SuiteParams()).model_copy(update=keys) for name, keys in given.items()}

    @property
    def suite_params(self) -> SuiteParams:
        return self.every_suite[self.suite]

    @property
    def cameras(self) -> tuple[str, ...] | None:
        """Returns the cameras to use, or None for all in the data. A built-in suite uses none unless listed."""
        if self.vision.cameras != "auto":
            return self.vision.cameras
        return () if self.suite != "custom" and self.suite in _built_in_suites() else None

    @property
    def is_meta_world(self) -> bool:
        return self.suite in META_WORLD

    @property
    def suite_choice(self) -> SuiteChoice:
        declared = self.suite_params.model_dump(include={"unseen", "env_id", "env_args", "pace", "sentences"})
        if declared["pace"] == AUTO:
            declared["pace"] = None if self.recipe == "general" and not self.max_steps else 1
        return SuiteChoice(name=self.suite, max_steps=self.max_steps, tuning_tasks=self.tuning_tasks, **declared)
