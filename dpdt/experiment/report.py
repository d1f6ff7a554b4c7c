"""Chooses which params an experiment's report shows, and renders its page."""

from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from dpdt.config.base import Settings
from dpdt.config.presets import nearest_preset, preset_values
from dpdt.config.schema import Params
from dpdt.config.yaml_file import flatten
from dpdt.report import published

if TYPE_CHECKING:
    from dpdt.report.summary import RunResults

# The page gives these in sentences of their own.
SHOWN_APART = ("suite", "seeds", "data.source")


class ReportPlan(Settings):
    suite: str
    methods: tuple[str, ...]
    seeds: tuple[int, ...]
    # To be shown: the resolved params, the nearest preset, and each key that differs from it or from its default.
    params: dict[str, Any]
    preset: str
    changes: dict[str, Any]
    # Whether its tasks, episodes and backbone are the paper's, so that the paper's figures may stand beside ours.
    is_papers_protocol: bool


def _defaults(suite: str) -> dict[str, Any]:
    """Returns every default by dotted key, including those of all methods and adaptations."""
    # Code that only reads a finished run's plan has no use for torch.
    from dpdt.adaptation import ADAPTATIONS
    from dpdt.methods import METHODS

    groups: dict[str, type[Settings]] = {f"adapt.{name}": each.settings for name, each in ADAPTATIONS.items()}
    for name, method in METHODS.items():
        recipes = filter(None, (method, method.teachers))
        groups |= {recipe.section or f"method_settings.{name}": recipe.settings for recipe in recipes}
    unset = Params()
    parts = {prefix: settings.model_construct() for prefix, settings in groups.items()}
    parts[f"suites.{suite}"] = unset.every_suite.get(suite, unset.every_suite["custom"])
    return flatten({key: part.model_dump(mode="json") for key, part in parts.items()}) | flatten(unset.as_written())


def report_plan(params: Params, source_name: str | None) -> ReportPlan:
    """Plans the report. `source_name` is None for collected data, and is not a path, which may vary between flows."""
    groups = {"rewards": params.train.use_rewards, "vision": params.cameras != ()}
    unused = {group for group, is_used in groups.items() if not is_used}
    resolved = params.as_written(exclude={"suites", "plugins"} | unused)
    del resolved["train"]["curves"]
    resolved["suites"] = {params.suite: params.suite_params.model_dump(mode="json")}
    resolved["data"]["source"] = source_name
    del resolved["data"]["review"], resolved["data"]["rollouts"]
    for source in resolved["data"]["more"].values():
        source["path"] = PurePath(source["path"]).name
    flat = flatten(resolved)
    preset, _ = nearest_preset(flat)
    usual = _defaults(params.suite) | preset_values(preset)
    changes = {
        key: value for key, value in flat.items() if key not in SHOWN_APART and value not in ({}, usual.get(key))
    }
    altered = params.cameras or params.max_steps or params.tuning_tasks or params.suite_params.unseen is not None
    return ReportPlan(
        suite=params.suite,
        methods=params.methods,
        seeds=params.seeds,
        params=resolved,
        preset=preset,
        changes=changes,
        is_papers_protocol=params.suite in published.SUITES and params.model.pretrained and not altered,
    )


def render(plan: ReportPlan, results: "RunResults", trace: dict[str, str]) -> str:
    """Returns the self-contained HTML page. `trace` says, by name, where the figures come from."""
    # Planning imports this module, and has no use for matplotlib.
    from dpdt.report.page import render_report

    return render_report(results, plan.model_dump(), trace)
