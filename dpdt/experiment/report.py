"""The report of an experiment: what it shows of the params, and its page."""

from typing import TYPE_CHECKING, Any

from dpdt.config.base import Settings
from dpdt.config.presets import nearest_preset
from dpdt.config.schema import Params
from dpdt.config.yaml_file import flatten
from dpdt.report import published

if TYPE_CHECKING:
    from dpdt.report.summary import RunResults


class ReportPlan(Settings):
    suite: str
    methods: tuple[str, ...]
    seeds: tuple[int, ...]
    # To be shown: the resolved params, the nearest preset, and how they differ from it.
    params: dict[str, Any]
    preset: str
    changes: dict[str, Any]
    # Whether its tasks, episodes and backbone are the paper's, so that the paper's figures may stand beside ours.
    is_papers_protocol: bool


def report_plan(params: Params, source_name: str | None) -> ReportPlan:
    """`source_name` is None for collected data. It is no path, since a flow may reach the same files by another."""
    unused = {
        group for group, used in (("rewards", params.train.use_rewards), ("vision", params.vision.cameras)) if not used
    }
    resolved = params.model_dump(mode="json", exclude={"suites", "plugins"} | unused)
    del resolved["train"]["curves"]
    resolved["suites"] = {params.suite: params.suite_params.model_dump(mode="json")}
    resolved["data"]["source"] = source_name
    preset, changes = nearest_preset(flatten(resolved))
    altered = params.vision.cameras or params.max_steps or params.tuning_tasks or params.suite_params.unseen is not None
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
    """The self-contained HTML page. `trace` says, by name, where the figures come from."""
    # Planning imports this module, and has no use for matplotlib.
    from dpdt.report.page import render_report

    return render_report(results, plan.model_dump(), trace)
