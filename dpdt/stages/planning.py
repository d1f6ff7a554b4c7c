"""From params to each stage's plan, and what the stage needs in order to carry it out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dpdt.adaptation.describe import DescribeSettings
from dpdt.config.base import Settings
from dpdt.config.presets import nearest_preset
from dpdt.config.schema import LEARNED, Params
from dpdt.config.yaml_file import flatten
from dpdt.data.columns import COLUMNS
from dpdt.envs.locomotion import FAMILIES
from dpdt.envs.recorded import RECORDED
from dpdt.envs.registry import SUITES
from dpdt.errors import DpdtError
from dpdt.experiment.params import adaptation_settings, method_settings
from dpdt.experiment.plans import (
    AdaptPlan,
    Collection,
    Conversion,
    DataPlan,
    EvaluatePlan,
    ExpertPlan,
    FeaturesPlan,
    SplitPlan,
    Start,
    TrainingPlan,
)
from dpdt.experiment.report import ReportPlan
from dpdt.methods import METHODS, adaptation_of
from dpdt.methods.recipe import Method
from dpdt.policy.heads import HEADS
from dpdt.policy.pretrained import source_identity
from dpdt.report import published
from dpdt.stages.layout import DEFAULT_SOURCE

# Registry entries by (kind, name).
Entries = dict[tuple[str, str], object]


@dataclass(frozen=True)
class Planned:
    name: str
    plan: Settings | None
    # The entry point, and whichever of its late imports it will run.
    modules: tuple[str, ...]
    entries: Entries = field(default_factory=dict)
    # Those whose version can change the result.
    libraries: tuple[str, ...] = ()
    opens_suite: bool = False
    runs_model: bool = False


def collects(params: Params) -> bool:
    source = Path(params.data.source)
    if source.resolve() != DEFAULT_SOURCE.resolve():
        return False
    return not any(not path.name.lower().startswith((".", "readme")) for path in source.iterdir())


def _simulators(params: Params) -> tuple[str, ...]:
    if params.suite in RECORDED:
        return ("gymnasium", *RECORDED[params.suite].libraries)
    if params.suite not in SUITES and not params.suite_params.env_id:
        return ()
    return ("gymnasium", "mujoco", *(["metaworld"] if params.is_meta_world else []))


def _estimates(params: Params) -> bool:
    asked = params.evaluate.estimate
    return params.train.use_rewards and (not _simulators(params) if asked == "auto" else bool(asked))


def _columns() -> Entries:
    return {("column", name): column for name, column in COLUMNS.items()}


def _data(params: Params) -> Iterator[Planned]:
    data, suite, expert = params.data, params.suite_params, Planned("expert", None, ("data_prep.stages.expert",))
    qualities = {data.quality, data.finetune_quality or data.quality}
    if not collects(params):
        if qualities != {"expert"}:
            raise DpdtError(
                "data.quality and data.finetune_quality choose what is collected; with data.source, reset them"
            )
        yield expert
        plan = DataPlan(work=Conversion(source=data.source, read=data.read, cameras=params.vision.cameras))
        yield Planned("data", plan, ("data_prep.stages.data", "data_prep.stages.converting"), _columns())
        return
    if params.suite not in SUITES:
        raise DpdtError(f"the suite {params.suite} has no expert to collect from; set data.source to your files")
    if len(params.vision.cameras) > 1:
        raise DpdtError(f"the suite {params.suite} has one camera; list one name in vision.cameras")
    if params.suite in FAMILIES and qualities != {"random"}:
        steps = max(1, round(data.expert_steps * suite.expert_scale))
        expert = Planned(
            "expert",
            ExpertPlan(suite=params.suite, steps=steps, seed=data.seed),
            (*expert.modules, "data_prep.experts.ppo"),
            libraries=("torch", *_simulators(params)),
        )
    yield expert
    collection = Collection(
        suite=params.suite,
        max_steps=params.max_steps,
        episodes=data.episodes,
        seed=data.seed,
        quality=data.quality,
        finetune_quality=data.finetune_quality or data.quality,
        action_noise=suite.action_noise,
        store_clean_actions=suite.store_clean_actions,
        camera=next(iter(params.vision.cameras), None),
    )
    modules = "data_prep.stages.data", "data_prep.stages.collecting"
    yield Planned("data", DataPlan(work=collection), modules, libraries=_simulators(params))


def _start(params: Params) -> Start | None:
    return Start.at(params.train.start) if params.train.start else None


def _features(params: Params, split: SplitPlan) -> Planned:
    vision, start, entry = params.vision, _start(params), "dpdt.stages.features"
    if not vision.cameras:
        return Planned("features", None, (entry,))
    weights = None if start or vision.encoder == LEARNED else source_identity(vision.encoder, None, "image encoder")
    plan = FeaturesPlan(**dict(split), vision=vision, weights=weights, start=start)
    return Planned(
        "features", plan, (entry, "dpdt.experiment.encode_images"), {}, ("torch", "pillow"), True, runs_model=True
    )


def _training(params: Params, name: str, split: SplitPlan, entries: Entries) -> Iterator[Planned]:
    suite, method, count = params.suite_params, METHODS[name], params.train.snapshots
    start = _start(params)
    teachers = None if start else method.teachers_under(method_settings(params, name, method))
    scale = suite.step_scale * (params.train.start_share if start else 1)
    first, second = (max(1, round(steps * scale)) for steps in (params.train.teacher_steps, params.train.student_steps))
    snapshots = sorted({-(-(first + second) * number // count) for number in range(1, count + 1)})
    declared = {"action_low", "action_high", "return_scale", "target_return", "ignored_dims", "focus_steps"}
    cold_steps = (params.train.teacher_steps + params.train.student_steps) * suite.step_scale
    windows = cold_steps * params.batch.tasks * params.batch.windows
    is_simplified = params.train.simplify_one_task

    def planned(part: str, recipe: Method, steps: int, last: int) -> Planned:
        plan = TrainingPlan(
            **dict(split),
            **suite.model_dump(include=declared | {"angle_dims", "object_pose"}),
            model=params.model,
            batch=params.batch,
            prompt_len=params.prompt_len,
            steps=steps,
            steps_for_one_task=(last if part == "train" else 0) if is_simplified else steps,
            patience=params.train.patience,
            enough_data=windows / passes if (passes := params.train.most_passes) else 1,
            start=start,
            guard=params.guard if part == "train" else None,
            snapshot_steps=tuple(step for step in snapshots if (0 if is_simplified else last - steps) < step <= last),
            rewards=params.rewards if params.train.use_rewards else None,
            with_dynamics=_estimates(params),
            own=method_settings(params, name, recipe).model_dump(mode="json"),
        )
        modules = "dpdt.stages.train", "dpdt.experiment.training"
        return Planned(f"{part}-{name}", plan, modules, entries, ("torch",), opens_suite=True, runs_model=True)

    if teachers:
        yield planned("teachers", teachers, first, first)
    else:
        yield Planned(f"teachers-{name}", None, ("dpdt.stages.train",))
    yield planned("train", method, second if teachers else first + second, first + second)


def _acting(params: Params, name: str, split: SplitPlan, entries: Entries) -> Iterator[Planned]:
    forms = {listed: form for listed in params.adaptations if (form := adaptation_of(name, listed))}
    shared: dict[str, Any] = dict(split, cached=params.evaluate.actor == "cached", backbone=params.model.backbone)
    needs: dict[str, Any] = {"libraries": ("torch", *_simulators(params)), "opens_suite": True, "runs_model": True}
    describing = adaptation_settings(params, "describe")
    starts = isinstance(describing, DescribeSettings) and describing.starts_others and adaptation_of(name, "describe")
    adapting = AdaptPlan(
        **shared,
        start=describing.model_dump(mode="json") if starts else None,
        adaptations={listed: adaptation_settings(params, listed).model_dump(mode="json") for listed in forms},
        evidence_curve=params.suite_params.evidence_curve,
        draws_evidence=params.data.evidence == "drawn",
        simplify_one_task=params.train.simplify_one_task,
    )
    used: Entries = {("adaptation", listed): form for listed, form in forms.items()}
    yield Planned(f"adapt-{name}", adapting, ("dpdt.stages.adapt",), entries | used, **needs)
    evaluating = EvaluatePlan(
        **shared,
        **params.evaluate.model_dump(include={"episodes", "own_prompt", "official_goals"}),
        estimates=_estimates(params),
    )
    late = {
        "dpdt.evaluation.official": evaluating.official_goals,
        "dpdt.adaptation.demonstrate": params.train.snapshots,
    }
    modules = ("dpdt.stages.evaluate", *(module for module, is_used in late.items() if is_used))
    yield Planned(f"evaluate-{name}", evaluating, modules, entries, **needs)


def _report(params: Params) -> Planned:
    unused = {
        group for group, used in (("rewards", params.train.use_rewards), ("vision", params.vision.cameras)) if not used
    }
    resolved = params.model_dump(mode="json", exclude={"suites", "plugins"} | unused)
    del resolved["train"]["curves"]
    resolved["suites"] = {params.suite: params.suite_params.model_dump(mode="json")}
    # A flow may name the same files by another path.
    resolved["data"]["source"] = None if collects(params) else Path(params.data.source).name
    preset, changes = nearest_preset(flatten(resolved))
    altered = params.vision.cameras or params.max_steps or params.tuning_tasks or params.suite_params.unseen is not None
    plan = ReportPlan(
        suite=params.suite,
        methods=params.methods,
        seeds=params.seeds,
        params=resolved,
        preset=preset,
        changes=changes,
        is_papers_protocol=params.suite in published.SUITES and params.model.pretrained and not altered,
    )
    return Planned("report", plan, ("dpdt.stages.report",))


def plans(params: Params) -> Iterator[Planned]:
    yield from _data(params)
    split = SplitPlan(suite=params.suite_choice, held_out=params.data.held_out, sees=bool(params.vision.cameras))
    yield _features(params, split)
    yield Planned("reference", split, ("dpdt.stages.reference",), libraries=_simulators(params), opens_suite=True)
    for name in params.methods:
        entries = _columns() | {("method", name): METHODS[name], ("head", params.model.head): HEADS[params.model.head]}
        yield from _training(params, name, split, entries)
        yield from _acting(params, name, split, entries)
    yield _report(params)
