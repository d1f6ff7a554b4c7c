"""Renders the self-contained HTML report of one run."""

import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined

from dpdt.evaluation.learned_simulator import DEAD, WORKS
from dpdt.evaluation.rows import YARDSTICKS, Row
from dpdt.evaluation.statistics import estimate, figure_text, grouped, yardstick
from dpdt.report import plots, published
from dpdt.report.policies import kind_of, policy_name
from dpdt.report.summary import BEST, SPLIT_NAMES, RunResults
from dpdt.report.tables import Table, counted
from dpdt.report.transfer import beside_scratch, worth
from dpdt.report.verdicts import leading_measure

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
        images.append(plots.curves(adapted, measure, "budget", "policy", *labels))
    if snapshots := results.rows("steps"):
        labels = "Along training, not adapted", "training step"
        images.append(plots.curves(snapshots, measure, "step", "method", *labels))
    return images


def _check_plots(results: RunResults) -> list[bytes]:
    """Plots each method's first check."""
    return [
        plots.joints(f"{first['method']}: {title}", first["names"], first[kind])
        for first, *_ in grouped(results.gathered("checks"), "method").values()
        for kind, title in CHECK_TITLES.items()
        if kind in first
    ]


def _camera_plots(results: RunResults) -> list[bytes]:
    """Plots the first method and seed's saliency. All cameras share one scale, so an ignored camera stays untinted."""
    cell = next(iter(results.cells.values()))
    shown = {name: [(b64decode(image), changes) for image, changes in each] for name, each in cell["saliency"].items()}
    most = max((max(map(max, changes)) for each in shown.values() for _, changes in each), default=0)
    return [plots.saliency(name, each, most) for name, each in shown.items()]


def _text(rows: list[Row], measure: str) -> str:
    means = {name: estimate(rows, name) for name in dict.fromkeys(["success", measure])}
    return ", ".join(figure_text(mean.mean, name) for name, mean in means.items() if mean)


def task_table(results: RunResults) -> Table:
    series, numbers = grouped(_labelled(results, results.rows()), "policy"), plots.task_numbers(results.tasks)
    by_task = {name: grouped(rows, "task") for (name,), rows in series.items()}
    return Table.of(
        {
            "task": task,
            "number": numbers[task],
            "kind": SPLIT_NAMES[known["split"]],
            "stored episodes": str(known["episodes"]),
            "held out": str(known["held_out"] or ""),
            **{name: _text(rows.get((task,), []), results.measure) for name, rows in by_task.items()},
            **{heading: yardstick([known], key) for key, heading in YARDSTICKS.items()},
        }
        for task, known in sorted(results.tasks.items(), key=lambda item: item[1]["split"] == "seen")
    )


def nearest_table(results: RunResults) -> Table:
    lines = [
        [entry["method"], entry["task"], entry["adaptation"], str(entry["seed"]), ", ".join(entry["nearest"])]
        for entry in results.adapted
        if entry["nearest"] and entry["budget"]
    ]
    return Table(["method", "task", "adaptation", "seed", "nearest training tasks, closest first"], lines)


def method_table(results: RunResults) -> Table:
    lines = []
    for method in results.methods:
        record = next(cell["training"] for (name, _), cell in results.cells.items() if name == method)
        counts = {
            key.replace("_", " "): f"{record[key]:,}" for key in ("trained_parameters", "all_parameters", "steps")
        }
        lines.append({"method": method, **counts, "precision": record["precision"]})
    return Table.of(lines)


def paper_table(results: RunResults) -> Table:
    lines = [
        {
            "method": method,
            "the paper's zero-shot return": str(published.ZERO_SHOT.get(method, {}).get(results.suite, "")),
            "the paper's few-shot return": str(published.FEW_SHOT.get(method, {}).get(results.suite, "")),
            "parameters trained in the paper": published.TRAINED_PARAMETERS.get(method, ""),
        }
        for method in results.methods
    ]
    return Table.of(line for line in lines if any(list(line.values())[1:]))


def render_report(results: RunResults, run: Mapping[str, Any], trace: Mapping[str, str]) -> str:
    """Renders the page. `run` holds `params`, the nearest `preset`, the `changes` from it, and `is_papers_protocol`."""
    environment = Environment(autoescape=True, undefined=StrictUndefined)
    environment.filters |= {
        "base64": lambda image: b64encode(image).decode(),
        "counted": counted,
        "literal": lambda value: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
    }
    environment.globals |= {"kind_of": kind_of, "policy_name": policy_name, "BEST": BEST, "WORKS": WORKS, "DEAD": DEAD}
    template = environment.from_string(Path(__file__).with_suffix(".html.j2").read_text(encoding="utf-8"))
    played = [row for row in results.rows() if row.get("return") is not None]
    compared = beside_scratch(results.all_rows)
    return template.render(
        **run,
        results=results,
        worth=worth(compared, leading_measure(compared)),
        camera_plots=_camera_plots(results),
        episodes=sorted({len(each) for each in grouped(played, "method", "seed", "adaptation", "task").values()}),
        data=(data := results.reference["data"]),
        left_out=Table(["episode", "task", "why"], [[e["episode"], e["task"], e["why"]] for e in data["left_out"]]),
        result_plots=_result_plots(results),
        tasks=task_table(results),
        nearest=nearest_table(results),
        sizes=method_table(results),
        paper=paper_table(results),
        holds_out={known["split"] for known in results.tasks.values() if known["held_out"]},
        check_plots=_check_plots(results),
        trace=trace,
        losses=plots.losses(results.loss_curves()),
    )
