"""The self-contained HTML report of one run."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from dpdt.evaluation.rows import YARDSTICKS, Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report import plots, published
from dpdt.report.checks import check_pictures, checks_table
from dpdt.report.summary import RunResults
from dpdt.report.tables import Table


def task_pictures(results: RunResults) -> list[bytes]:
    """Unseen tasks first."""
    by_split = sorted(grouped(results.rows(), "split").items(), reverse=True)
    tasks = results.reference["tasks"]
    return [plots.by_task(rows, results.measure, tasks, f"{split} tasks") for (split,), rows in by_split]


def curve_pictures(results: RunResults) -> list[bytes]:
    pictures = []
    if adapted := [row for row in results.all_rows if "budget" in row]:
        labels = "The amount of evidence", "episodes of evidence for each task"
        pictures.append(plots.curves(adapted, results.measure, "budget", ("method", "adaptation"), *labels))
    if snapshots := results.rows("steps"):
        labels = "Along training, with no adaptation", "training step"
        pictures.append(plots.curves(snapshots, results.measure, "step", ("method",), *labels))
    return pictures


def _text(rows: list[Row], measure: str) -> str:
    """Rows of Meta-World's own protocols have only a success."""
    if mean := estimate(rows, measure):
        return mean.text(measure)
    return f"{success.mean:.0%}" if (success := estimate(rows, "success")) else ""


def task_table(results: RunResults) -> Table:
    series = grouped(results.rows(), "method", "adaptation")
    means = [
        {task: _text(each, results.measure) for (task,), each in grouped(rows, "task").items()}
        for rows in series.values()
    ]
    lines, numbers = [], plots.task_numbers(results.reference["tasks"])
    for task, known in sorted(results.reference["tasks"].items(), key=lambda item: item[1]["split"] == "seen"):
        ours = [by_task.get(task, "") for by_task in means]
        beside = ["" if known[key] is None else f"{known[key]:.1f}" for key in YARDSTICKS]
        lines.append(
            [task, numbers[task], known["split"], str(known["episodes"]), str(known["held_out"] or ""), *beside, *ours]
        )
    header = ["task", "number", "split", "stored episodes", "held out", *YARDSTICKS.values()]
    return Table([*header, *(" ".join(label) for label in series)], lines).without_empty_columns()


def nearest_table(results: RunResults, methods: list[str]) -> Table:
    lines = [
        [method, entry["task"], entry["adaptation"], str(entry["seed"]), ", ".join(entry["nearest"])]
        for method in methods
        for entry in results.adapted(method)
        if entry["nearest"] and entry["budget"]
    ]
    return Table(["method", "task", "adaptation", "seed", "nearest training tasks, closest first"], lines)


def method_table(results: RunResults, methods: list[str], *, beside_paper: bool) -> Table:
    lines = []
    for method in methods:
        record = next(cell["training"] for (name, _), cell in results.cells.items() if name == method)
        counts = [f"{record[key]:,}" for key in ("trained_parameters", "all_parameters", "steps")]
        lines.append(
            [method, *counts, record["precision"], published.TRAINED_PARAMETERS.get(method, "") * beside_paper]
        )
    header = ["method", "trained parameters", "all parameters", "steps", "precision", "trained in the paper"]
    return Table(header, lines).without_empty_columns()


def paper_table(suite: str, methods: list[str]) -> Table:
    lines = [
        [
            method,
            *(str(table.get(method, {}).get(suite, "")) for table in (published.ZERO_SHOT, published.FEW_SHOT)),
        ]
        for method in methods
    ]
    header = ["method", "the paper's zero-shot return", "the paper's few-shot return"]
    return Table(header, [line for line in lines if any(line[1:])])


def render_report(results: RunResults, run: Mapping[str, Any], trace: Mapping[str, str]) -> str:
    """`run` holds the resolved `params`, the nearest `preset` the `changes` from it, and `is_papers_protocol`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters["base64"] = lambda image: b64encode(image).decode()
    template = environment.from_string(Path(__file__).with_suffix(".html.j2").read_text(encoding="utf-8"))
    methods = list(dict.fromkeys(method for method, _ in results.cells))
    return template.render(
        **run,
        measure=results.measure,
        data=results.reference["data"],
        summary=results.table(),
        pictures=[*task_pictures(results), *curve_pictures(results)],
        tasks=task_table(results),
        nearest=nearest_table(results, methods),
        sizes=method_table(results, methods, beside_paper=run["is_papers_protocol"]),
        paper=paper_table(results.suite, methods if run["is_papers_protocol"] else []),
        verdicts=results.verdicts(),
        checks=checks_table(results.checks(), results.rows()),
        check_pictures=check_pictures(results.checks()),
        estimates=results.estimates_table(),
        notices=results.notices(),
        trace=trace,
        losses=plots.losses(results.loss_curves()),
    )
