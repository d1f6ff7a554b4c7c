"""Builds each stage's cache key from its plan, and from the code, weights and machine that it will run with."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import gymnasium

from dpdt.config.base import Settings
from dpdt.config.recipes import LEARNERS
from dpdt.config.schema import Params
from dpdt.data.columns import COLUMNS
from dpdt.envs.locomotion import FAMILIES
from dpdt.envs.recorded import RECORDED
from dpdt.envs.registry import SUITES
from dpdt.errors import DpdtError
from dpdt.experiment.planning import (
    adapt_plan,
    evaluate_plan,
    features_plan,
    has_simulator,
    improve_plan,
    package_plan,
    split_plan,
    training_plans,
)
from dpdt.experiment.plans import (
    Collection,
    Conversion,
    DataPlan,
    ExpertPlan,
)
from dpdt.experiment.report import report_plan
from dpdt.files import file_digest
from dpdt.methods import METHODS, adaptation_of
from dpdt.plugins import ORIGINS, plugin_files
from dpdt.policy.heads import HEADS
from dpdt.policy.pretrained import source_identity
from dpdt.stages.code import code_digests, home_of, imports_of
from dpdt.stages.key import Device, Key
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
    # The libraries whose version can change the result.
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
    if not has_simulator(params):
        return ()
    return ("gymnasium", "mujoco", *(["metaworld"] if params.is_meta_world else []))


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
        plan = DataPlan(work=Conversion(source=data.source, more=data.more, read=data.read, cameras=params.cameras))
        yield Planned("data", plan, ("data_prep.stages.data", "data_prep.stages.converting"), _columns())
        return
    if data.more:
        raise DpdtError("data.more adds to data.source, which is empty; give the first source there")
    if params.suite not in SUITES:
        raise DpdtError(f"the suite {params.suite} has no expert to collect from; set data.source to your files")
    if len(params.cameras or ()) > 1:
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
        camera=next(iter(params.cameras or ()), None),
    )
    modules = "data_prep.stages.data", "data_prep.stages.collecting"
    yield Planned("data", DataPlan(work=collection), modules, libraries=_simulators(params))


def _method(params: Params, name: str) -> Iterator[Planned]:
    heads = (
        [each["model.head"] for each in LEARNERS.values()] if params.asks_data("model.head") else [params.model.head]
    )
    entries = _columns() | {("method", name): METHODS[name]} | {("head", head): HEADS[head] for head in heads}
    planned = partial(Planned, entries=entries, libraries=("torch",), opens_suite=True, runs_model=True)
    acting = partial(planned, libraries=("torch", *_simulators(params)))
    # The general recipe's learners compete in the simulator, and the ways to adapt are tried there.
    learning = acting if params.recipe == "general" else planned
    teachers, training = training_plans(params, name)
    modules = "dpdt.stages.train", "dpdt.stages.training"
    yield (
        learning(f"teachers-{name}", teachers, modules) if teachers else Planned(f"teachers-{name}", None, modules[:1])
    )
    yield (acting if training.adaptable else learning)(f"train-{name}", training, modules)
    late_imports = "dpdt.experiment.acting", "dpdt.experiment.improvement", "dpdt.stages.inputs"
    yield planned(f"improve-{name}", improve_plan(params), ("dpdt.stages.improve", *late_imports))
    yield planned(f"package-{name}", package_plan(params, name), ("dpdt.stages.package",))

    adapting = adapt_plan(params, name)
    forms: Entries = {("adaptation", listed): adaptation_of(name, listed) for listed in adapting.adaptations}
    yield acting(f"adapt-{name}", adapting, ("dpdt.stages.adapt",), entries=entries | forms)
    late = {
        "dpdt.experiment.official": params.evaluate.official_goals,
        "dpdt.adaptation.demonstrate": params.train.snapshots,
    }
    used = [module for module, is_used in late.items() if is_used]
    yield acting(f"evaluate-{name}", evaluate_plan(params), ("dpdt.stages.evaluate", *used))


def plans(params: Params) -> Iterator[Planned]:
    yield from _data(params)
    if features := features_plan(params):
        modules = "dpdt.stages.features", "dpdt.experiment.encode_images"
        yield Planned("features", features, modules, {}, ("torch", "pillow"), opens_suite=True, runs_model=True)
    else:
        yield Planned("features", None, ("dpdt.stages.features",))
    yield Planned(
        "reference", split_plan(params), ("dpdt.stages.reference",), {}, _simulators(params), opens_suite=True
    )
    for name in params.methods:
        yield from _method(params, name)
    source_name = None if collects(params) else Path(params.data.source).name
    yield Planned("report", report_plan(params, source_name), ("dpdt.stages.report", "dpdt.report.page"))


REGISTRY_OF = {"method": "dpdt.methods", "adaptation": "dpdt.adaptation", "head": "dpdt.policy.heads"}


def _env_modules(env_id: str) -> list[str]:
    """Returns the module that an environment id names, and the one that defines the environment, if registered."""
    module, _, name = env_id.rpartition(":")
    entry_point = gymnasium.registry[name].entry_point if name in gymnasium.registry else ""
    home = entry_point.partition(":")[0] if isinstance(entry_point, str) else entry_point.__module__
    return [each for each in (module, home) if each]


class Keys:
    def __init__(self, params: Params) -> None:
        self.params, self.folder = params, Path(params.plugins)
        self.asked = Device(device=params.device, precision=params.precision)
        self._backbone = cache(source_identity)
        # A file that registers nothing with us may register an environment, or define a class that checkpoints name.
        self._side_effects = {file.resolve() for file in plugin_files(self.folder)} - set(ORIGINS.values())

    def _named(self, file: Path) -> str:
        """Returns a file's path relative to the project, so that every copy of the project gives the same cache key."""
        for folder in (self.folder, Path()):
            if file.is_relative_to(folder.resolve()):
                return (folder / file.relative_to(folder.resolve())).as_posix()
        return file.as_posix()

    def of(self, planned: Planned) -> Key:
        model, env_id = self.params.model, self.params.suite_params.env_id if planned.opens_suite else None
        plugins = {ORIGINS[entry] for entry in planned.entries if entry in ORIGINS}
        if plugins or env_id:
            plugins |= self._side_effects
        modules = [file.stem for file in plugins]
        if env_id:
            modules += _env_modules(env_id)
        imports = imports_of(modules)
        entries = {
            f"{kind} {name}": home
            for (kind, name), entry in planned.entries.items()
            if kind in REGISTRY_OF and (home := home_of(entry, REGISTRY_OF[kind]))
        }
        files = imports.files | plugins
        key = Key(
            settings=planned.plan.model_dump(mode="json") if planned.plan else None,
            code=code_digests([*planned.modules, *entries.values(), *imports.ours]),
            user_code=dict(sorted((self._named(file), file_digest(file)) for file in files)),
            plugins=tuple(sorted(map(self._named, plugins))),
            entries=entries,
            backbone=self._backbone(model.backbone, model.revision)
            if planned.runs_model and model.pretrained
            else None,
            versions=dict.fromkeys(sorted({*planned.libraries, *imports.distributions}), ""),
            hardware=self.asked if planned.runs_model else None,
        )
        return key.on_this_machine(self.asked)
