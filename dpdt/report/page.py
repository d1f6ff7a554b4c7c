"""Renders the self-contained HTML report of one run."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from dpdt.evaluation.rows import YARDSTICKS, Row
from dpdt.evaluation.statistics import estimate, figure_text, grouped, yardstick
from dpdt.report import plots, published
from dpdt.report.summary import SPLIT_NAMES, RunResults
from dpdt.report.tables import Table, counted
from dpdt.report.transfer import beside_scratch, worth
from dpdt.report.verdicts import leading_measure, policy_name

CHECK_TITLES = {"prediction": "predictions on a recorded episode", "replay": "its actions in the learned dynamics"}


def _labelled(results: RunResults, rows: list[Row]) -> list[Row]:
    """Adds `policy` to each row: the name to show in a legend or a heading."""
    several = len(results.methods) > 1
    return [row | {"policy": f"{row['method']}, " * several + policy_name(row["adaptation"])} for row in rows]


def task_plots(results: RunResults, measure: str) -> list[bytes]:
    """Plots the measure by task for each split, new tasks first."""
    measured = _labelled(results, [row for row in results.rows() if row.get(measure) is not None])
    by_split = sorted(grouped(measured, "split").items(), reverse=True)
    return [
        plots.by_task(rows, measure, results.tasks, f"On {SPLIT_NAMES[split]} tasks") for (split,), rows in by_split
    ]


def _result_plots(results: RunResults) -> list[bytes]:
    measure = leading_measure(results.rows())
    images = [image for each in dict.fromkeys([measure, results.measure]) for image in task_plots(results, each)]
    adapted = _labelled(results, [row for row in results.all_rows if "budget" in row])
    if results.rows("evidence"):
        labels = "The amount of evidence", "episodes of evidence for each task"
        images.append(plots.curves(adapted, measure, "budget", ("policy",), *labels))
    if snapshots := results.rows("steps"):
        labels = "Along training, not adapted", "training step"
        images.append(plots.curves(snapshots, measure, "step", ("method",), *labels))
    return images


def _transfer(results: RunResults) -> dict[str, list]:
    rows = _labelled(results, beside_scratch(results.all_rows))
    measure, labels = leading_measure(rows), ("What the other tasks were worth", "demonstrations of each new task")
    has_curve = len(grouped(rows, "budget")) > 1
    images = [plots.curves(rows, measure, "budget", ("policy",), *labels)] if has_curve else []
    return {"worth": worth(rows, measure) if rows else [], "worth_plots": images}


def _check_plots(results: RunResults) -> list[bytes]:
    """Plots each method's first check."""
    return [
        plots.joints(f"{first['method']}: {title}", first["names"], first[kind])
        for first, *_ in grouped(results.checks(), "method").values()
        for kind, title in CHECK_TITLES.items()
        if kind in first
    ]


def _cameras(results: RunResults) -> dict[str, list]:
    """Plots the first method and seed's saliency. All cameras share one scale, so an ignored camera stays untinted."""
    cell = next(iter(results.cells.values()))
    shown = {name: [(b64decode(image), changes) for image, changes in each] for name, each in cell["saliency"].items()}
    most = max((max(map(max, changes)) for each in shown.values() for _, changes in each), default=0)
    return {"camera_plots": [plots.saliency(name, each, most) for name, each in shown.items()]}


def _text(rows: list[Row], measure: str) -> str:
    means = {name: estimate(rows, name) for name in dict.fromkeys(["success", measure])}
    return ", ".join(figure_text(mean.mean, name) for name, mean in means.items() if mean)


def task_table(results: RunResults) -> Table:
    series = grouped(_labelled(results, results.rows()), "policy")
    means = [
        {task: _text(each, results.measure) for (task,), each in grouped(rows, "task").items()}
        for rows in series.values()
    ]
    lines, numbers = [], plots.task_numbers(results.tasks)
    for task, known in sorted(results.tasks.items(), key=lambda item: item[1]["split"] == "seen"):
        counts = [str(known["episodes"]), str(known["held_out"] or "")]
        ours, beside = [by_task.get(task, "") for by_task in means], [yardstick([known], key) for key in YARDSTICKS]
        lines.append([task, numbers[task], SPLIT_NAMES[known["split"]], *counts, *ours, *beside])
    header = ["task", "number", "kind", "stored episodes", "held out", *(name for (name,) in series)]
    return Table([*header, *YARDSTICKS.values()], lines).without_empty_columns()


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
    """Renders the page. `run` holds `params`, the nearest `preset`, the `changes` from it, and `is_papers_protocol`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "base64": lambda image: b64encode(image).decode(),
        "counted": counted,
        "literal": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }
    template = environment.from_string(Path(__file__).with_suffix(".html.j2").read_text(encoding="utf-8"))
    methods, played = results.methods, [row for row in results.rows() if row.get("return") is not None]
    return template.render(
        **run,
        **_transfer(results),
        **_cameras(results),
        verdict=results.verdicts(),
        measure=results.measure if results.rows() else None,
        episodes=sorted({len(each) for each in grouped(played, "method", "seed", "adaptation", "task").values()}),
        adaptations={row["adaptation"] for row in results.rows()},
        data=(data := results.reference["data"]),
        left_out=Table(["episode", "task", "why"], [[e["episode"], e["task"], e["why"]] for e in data["left_out"]]),
        summary=results.table(),
        result_plots=_result_plots(results),
        tasks=task_table(results),
        nearest=nearest_table(results, methods),
        sizes=method_table(results, methods, beside_paper=run["is_papers_protocol"]),
        paper=paper_table(results.suite, methods if run["is_papers_protocol"] else []),
        forecasts=results.forecasts(),
        leaderboard=results.leaderboard(),
        holds_out={known["split"] for known in results.tasks.values() if known["held_out"]},
        checks=results.checks_table(),
        check_plots=_check_plots(results),
        estimates=results.estimates_table(),
        notices=results.notices(),
        trace=trace,
        losses=plots.losses(results.loss_curves()),
    )
