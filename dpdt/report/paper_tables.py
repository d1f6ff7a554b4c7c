"""Lays out the named sweeps' rows as the paper's tables and figures."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import chance_of_improvement, estimate, grouped, interquartile_mean
from dpdt.report import plots, published
from dpdt.report.tables import Table

Rows = Sequence[Row]
NOT_RUN = "not run"
# The paper's zero-shot protocol aligns where the method can.
ZERO_SHOT = {method: "align" if method.startswith("dpdt") else "none" for method in published.ZERO_SHOT}
_SIZE = ("model.blocks", "model.heads", "model.width")
# The keys that a layout's cells differ in, besides suite and method.
_AXES = {
    "table3": ("student.decompose", "student.distill"),
    "table4": _SIZE,
    "table5": ("data.finetune_quality",),
    "table6": ("student.lr_factors", "student.lr_shared"),
    "prompt_len": ("prompt_len",),
}


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    table: Table | None = None
    plot: bytes | None = None


@cache
def _overrides(text: str) -> dict[str, Any]:
    return json.loads(text or "{}")


def select(rows: Rows, overrides: Mapping[str, Any] | None = None, **columns: Any) -> list[Row]:
    wanted = {"curve": "", **columns}
    return [
        row
        for row in rows
        if all(row[column] == value for column, value in wanted.items())
        and all(_overrides(row["overrides"]).get(key) == value for key, value in (overrides or {}).items())
    ]


def place_in(layout: str, row: Row) -> tuple[str, ...]:
    """Returns the cell of the layout that a row belongs to. Rows of one cell are averaged."""
    overrides = _overrides(row["overrides"])
    return row["suite"], row["method"], *(str(overrides.get(key)) for key in _AXES.get(layout, ()))


def cell(rows: Rows) -> str:
    """Formats the success rate if there is one, the mean return, and the number of seeds."""
    mean, success = estimate(rows), estimate(rows, "success")
    return f"{f'{success.mean:.0%}, ' if success else ''}{mean.text()} (n={mean.seeds})" if mean else NOT_RUN


def recorded(rows: Rows, column: str) -> str:
    """Formats the range of a count that runs record, such as trained parameters."""
    values = sorted({int(row[column]) for row in rows})
    return " to ".join(f"{value:,}" for value in dict.fromkeys(values[:1] + values[-1:])) or NOT_RUN


def _figures(variants: Mapping[str, Rows], paper: Mapping[str, float], leader: str = "") -> list[list[str]]:
    """Returns a line for each kind of figure, with a column for each variant."""

    def mean(rows: Rows) -> str:
        return f"{found.text()} (n={found.seeds})" if (found := estimate(rows)) else NOT_RUN

    def middle(rows: Rows) -> str:
        return found.text(1) if (found := interquartile_mean(rows)) else ""

    def success(rows: Rows) -> str:
        return found.percent() if (found := estimate(rows, "success")) else ""

    def chance(rows: Rows) -> str:
        found = None if rows is variants.get(leader, rows) else chance_of_improvement(variants[leader], rows)
        return found.text(2) if found else ""

    figures = {"success": success, "mean": mean, "interquartile mean": middle, f"chance that {leader} is ahead": chance}
    lines = [[name, *map(figure, variants.values())] for name, figure in figures.items()]
    lines.append(["the paper's mean", *(f"{paper[name]:.1f}" if name in paper else "" for name in variants)])
    return [line for line in lines if any(line[1:])]


def _by_suite(variants: Mapping[str, Rows], paper: Mapping[str, Mapping[str, float]], leader: str = "") -> Table:
    lines = [
        ["", column.replace("_", " "), *(recorded(rows, column) for rows in variants.values())]
        for column in ("trained_parameters", "training_steps")
    ]
    if variants.keys() <= {*published.ZERO_SHOT, *published.FEW_SHOT}:
        lines.insert(1, ["", "trained in the paper", *(published.TRAINED_PARAMETERS.get(n, "") for n in variants)])
    for suite in published.SUITES:
        ours = {name: select(rows, suite=suite) for name, rows in variants.items()}
        theirs = {name: returns[suite] for name, returns in paper.items() if suite in returns}
        if theirs or any(ours.values()):
            lines += [[suite, *line] for line in _figures(ours, theirs, leader)]
    return Table(["suite", "figure", *variants], lines)


def table1(rows: Rows) -> list[Section]:
    methods = {method: select(rows, method=method, adaptation=how) for method, how in ZERO_SHOT.items()}
    names = "none", "own_prompt", "match", "imitate", "explore"
    others = {name: select(rows, method="dpdt", adaptation=name) for name in names}
    sections = [
        Section(
            "Table 1: zero-shot",
            "`dpdt` and `dpdt_wp` use `align`, which sees states of the task; the other methods see nothing.",
            _by_suite(methods, published.ZERO_SHOT, "dpdt"),
        ),
        Section(
            "DPDT outside the paper's protocols",
            "`own_prompt` plays the training tasks. `match` and `imitate` see states, and `explore` sees returns.",
            _by_suite(others, {}),
        ),
    ]
    for (suite,), along in grouped(select(rows, curve="steps"), "suite").items():
        plot = plots.curves(along, "return", "step", "method", suite, "training step")
        note = "Each point scores a snapshot of training with no adaptation. Snapshots never select a checkpoint."
        sections.append(Section(f"Figure 2: return against training steps, {suite}", note, plot=plot))
    return sections


def table2(rows: Rows) -> list[Section]:
    methods = {method: select(rows, method=method, adaptation="finetune") for method in published.FEW_SHOT}
    note = "Every method sees the same labelled episodes. Parameters are those trained before `finetune`."
    return [Section("Table 2: few-shot", note, _by_suite(methods, published.FEW_SHOT, "dpdt"))]


def table3(rows: Rows) -> list[Section]:
    variants, paper = {}, {}
    for switches, returns in published.COMPONENTS.items():
        decompose, distill, aligned = switches
        lacking = [
            part for part, has in zip(("decomposition", "distillation", "TTA"), switches, strict=True) if not has
        ]
        name, chosen = ", ".join(f"no {p}" for p in lacking) or "dpdt", {"decompose": decompose, "distill": distill}
        overrides = {f"student.{key}": value for key, value in chosen.items()}
        variants[name], paper[name] = select(rows, overrides, adaptation="align" if aligned else "none"), returns
    note = "With distillation but no decomposition, one prompt serves all tasks and is pulled towards every teacher."
    return [Section("Table 3: components, zero-shot", note, _by_suite(variants, paper, "dpdt"))]


def table4(rows: Rows) -> list[Section]:
    sizes = {", ".join(map(str, size)): size for size in published.SIZES}
    variants = {name: select(rows, dict(zip(_SIZE, s, strict=True)), adaptation="align") for name, s in sizes.items()}
    table = _by_suite(variants, {name: published.SIZES[size] for name, size in sizes.items()}, "12, 12, 768")
    note = "A size is blocks, heads and width. Only the middle one is pretrained; the others are random and frozen."
    return [Section("Table 4: model size, zero-shot", note, table)]


def table5(rows: Rows) -> list[Section]:
    variants = {q: select(rows, {"data.finetune_quality": q}, adaptation="finetune") for q in published.QUALITIES}
    table = _by_suite(variants, published.QUALITIES, "expert")
    return [Section("Table 5: quality of the fine-tuning data, few-shot", table=table)]


def table6(rows: Rows) -> list[Section]:
    columns, lines = {f"shared prompt at {rate:g}": rate for rate in published.RATES}, []
    for suite, factors in product(("cheetah_vel", "ml45"), published.RATES):
        chosen = select(rows, {"student.lr_factors": factors}, suite=suite, adaptation="align")
        variants = {name: select(chosen, {"student.lr_shared": rate}) for name, rate in columns.items()}
        paper = {name: published.LEARNING_RATES[factors][rate] for name, rate in columns.items() if suite == "ml45"}
        lines += [[suite, f"{factors:g}", *line] for line in _figures(variants, paper)]
    table = Table(["suite", "factors' rate", "figure", *columns], lines)
    return [Section("Table 6: learning rates, zero-shot", table=table)]


def prompt_len(rows: Rows) -> list[Section]:
    title = "Figure 3: zero-shot return against prompt length"
    measured = [row | {"length": _overrides(row["overrides"])["prompt_len"]} for row in select(rows)]
    sections = []
    for (suite,), of_suite in grouped(measured, "suite").items():
        names = [name for (name,) in grouped(of_suite, "adaptation")]
        lines = [
            [
                str(length),
                recorded(each, "trained_parameters"),
                *(cell(select(each, adaptation=name)) for name in names),
            ]
            for (length,), each in sorted(grouped(of_suite, "length").items())
        ]
        plot = plots.curves(of_suite, "return", "length", "adaptation", suite, "prompt length")
        table = Table(["prompt length", "trained parameters", *names], lines)
        sections.append(Section(f"{title}, {suite}", table=table, plot=plot))
    return sections or [Section(title, "Not run.")]


LAYOUTS: dict[str, Callable[[Rows], list[Section]]] = {
    layout.__name__: layout for layout in (table1, table2, table3, table4, table5, table6, prompt_len)
}
