"""The shape of params.yaml. Methods and adaptations bring the classes of their own settings."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dpdt.benchmarks.registry import SuiteChoice
from dpdt.data.read_options import ReadOptions
from dpdt.methods.recipe import BatchSettings, ModelSettings
from dpdt.settings import AnyCase, Count, Index, NonNegative, Number, Positive, Settings

Quality = Annotated[Literal["expert", "medium", "random", "mixed"], AnyCase]
Name = Annotated[str, AnyCase]
Text = Annotated[str, Field(min_length=1)]
Group = Annotated[dict[str, Any], BeforeValidator(lambda group: group or {})]


class DataParams(Settings):
    source: Text
    quality: Quality
    finetune_quality: Quality | None
    episodes: Count
    expert_steps: Count
    seed: Annotated[Index, Field(lt=2**31)]
    held_out: Annotated[Number, Field(gt=0, lt=1)]
    read: ReadOptions


class TrainParams(Settings):
    teacher_steps: Count
    student_steps: Count
    snapshots: Index


class EvaluateParams(Settings):
    episodes: Count
    actor: Annotated[Literal["exact", "cached"], AnyCase]
    own_prompt: bool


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


class Params(Settings):
    suite: Name
    methods: Annotated[tuple[str, ...], Field(min_length=1)]
    seeds: Annotated[tuple[Index, ...], Field(min_length=1)]
    adaptations: tuple[Name, ...]
    prompt_len: Count
    device: Name
    precision: Annotated[Literal["auto", "fp32", "bf16"], AnyCase]
    plugins: Text
    max_steps: Count | None
    tuning_tasks: tuple[str, ...]
    data: DataParams
    model: ModelSettings
    train: TrainParams
    batch: BatchSettings
    teachers: Group
    student: Group
    method_settings: dict[str, Group]
    adapt: dict[str, Group]
    evaluate: EvaluateParams
    suites: dict[Name, SuiteParams]

    @property
    def suite_params(self) -> SuiteParams:
        return self.suites[self.suite]

    @property
    def suite_choice(self) -> SuiteChoice:
        declared = self.suite_params.model_dump(include={"unseen", "env_id", "env_args"})
        return SuiteChoice(name=self.suite, max_steps=self.max_steps, tuning_tasks=self.tuning_tasks, **declared)
