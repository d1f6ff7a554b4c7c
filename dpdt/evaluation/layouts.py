"""The named sweeps' rows, laid out as the paper's tables and figures."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from dpdt.evaluation import plots, published
from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.evaluation.tables import Table

Rows = Sequence[Row]
NOT_RUN = "not run"
# The paper's zero-shot protocol aligns where the method can.
ZERO_SHOT = {method: "align" if method.startswith("dpdt") else "none" for method in published.ZERO_SHOT}


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    table: Table | None = None
    picture: bytes | None = None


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


def cell(rows: Rows, paper: float | None = None) -> str:
    """Our return, with success and the number of seeds, and then the paper's."""
    mean, success = estimate(rows), estimate(rows, "success")
    ours = NOT_RUN
    if mean:
        ours = f"{mean.text()}{f', {success.mean:.0%}' if success else ''} (n={mean.seeds})"
    return ours if paper is None else f"{ours} / paper {paper:.1f}"


def recorded(rows: Rows, column: str) -> str:
    """The range of a count that runs record, such as trained parameters."""
    values = sorted({int(row[column]) for row in rows})
    return " to ".join(f"{value:,}" for value in dict.fromkeys(values[:1] + values[-1:])) or NOT_RUN


def _methods_table(rows: Rows, paper: Mapping[str, Mapping[str, float]], adaptation: Mapping[str, str]) -> Table:
    counts = []
    for method in paper:
        theirs = published.TRAINED_PARAMETERS.get(method)
        counts.append(
            recorded(select(rows, method=method), "trained_parameters") + (f" / paper {theirs}" if theirs else "")
        )
    lines = [
        [
            suite,
            *(cell(select(rows, suite=suite, method=m, adaptation=adaptation[m]), paper[m].get(suite)) for m in paper),
        ]
        for suite in published.SUITES
        if suite in paper["dpdt"] or select(rows, suite=suite)
    ]
    return Table(["suite", *paper], [["trained parameters", *counts], *lines])


def table1(rows: Rows) -> list[Section]:
    others = ("none", "own_prompt", "match", "explore")
    lines = [
        [suite, *(cell(select(rows, suite=suite, method="dpdt", adaptation=name)) for name in others)]
        for suite in published.SUITES
    ]
    sections = [
        Section(
            "Table 1: zero-shot",
            "`dpdt` and `dpdt_wp` use `align`, which sees states of the task; the other methods see nothing.",
            _methods_table(rows, published.ZERO_SHOT, ZERO_SHOT),
        ),
        Section(
            "DPDT outside the paper's protocols",
            "`own_prompt` is measured on the training tasks. `match` sees states; `explore` sees its own returns.",
            Table(["suite", *others], lines),
        ),
    ]
    for (suite,), along in grouped(select(rows, curve="steps"), "suite").items():
        picture = plots.curves(along, "return", "step", ("method",), suite, "training step")
        note = (
            "Snapshots with no adaptation, which never select a checkpoint. A method that reads a demonstration gets "
            "the first training task's here, and a random one's in Table 1."
        )
        sections.append(Section(f"Figure 2: return against training steps, {suite}", note, picture=picture))
    return sections


def table2(rows: Rows) -> list[Section]:
    table = _methods_table(rows, published.FEW_SHOT, dict.fromkeys(published.FEW_SHOT, "finetune"))
    note = "Every method sees the same labelled episodes. Parameters are those trained before `finetune`."
    return [Section("Table 2: few-shot", note, table)]


def _ablation(header: list[str], lines: Sequence[tuple[Sequence[Any], Rows, Mapping[str, float]]]) -> Table:
    suites = list(lines[0][2])
    body = [
        [
            *map(str, labels),
            *(recorded(rows, column) for column in ("trained_parameters", "training_steps")),
            *(cell(select(rows, suite=suite), paper[suite]) for suite in suites),
        ]
        for labels, rows, paper in lines
    ]
    return Table([*header, "trained parameters", "steps", *suites], body)


def table3(rows: Rows) -> list[Section]:
    lines = [
        (
            ["yes" if switch else "no" for switch in (decompose, distill, aligned)],
            select(
                rows,
                {"student.decompose": decompose, "student.distill": distill},
                adaptation="align" if aligned else "none",
            ),
            paper,
        )
        for (decompose, distill, aligned), paper in published.COMPONENTS.items()
    ]
    note = "With distillation but no decomposition, one prompt serves all tasks and is pulled towards every teacher."
    return [Section("Table 3: components, zero-shot", note, _ablation(["decomposition", "distillation", "TTA"], lines))]


def table4(rows: Rows) -> list[Section]:
    keys = ("model.blocks", "model.heads", "model.width")
    lines = [
        (size, select(rows, dict(zip(keys, size, strict=True)), adaptation="align"), paper)
        for size, paper in published.SIZES.items()
    ]
    note = "Only the middle size has pretrained weights; the others are random and frozen."
    return [Section("Table 4: model size, zero-shot", note, _ablation(["blocks", "heads", "width"], lines))]


def table5(rows: Rows) -> list[Section]:
    lines = [
        ([quality], select(rows, {"data.finetune_quality": quality}, adaptation="finetune"), paper)
        for quality, paper in published.QUALITIES.items()
    ]
    return [Section("Table 5: quality of the fine-tuning data, few-shot", table=_ablation(["quality"], lines))]


def table6(rows: Rows) -> list[Section]:
    def rates(suite: str, factors: float, shared: float) -> str:
        chosen = {"student.lr_factors": factors, "student.lr_shared": shared}
        paper = published.LEARNING_RATES[factors][shared] if suite == "ml45" else None
        return cell(select(rows, chosen, suite=suite, adaptation="align"), paper)

    return [
        Section(
            f"Table 6: learning rates on {suite}, zero-shot",
            table=Table(
                ["factors' rate", *(f"shared prompt at {rate:g}" for rate in published.RATES)],
                [[f"{f:g}", *(rates(suite, f, shared) for shared in published.RATES)] for f in published.RATES],
            ),
        )
        for suite in ("cheetah_vel", "ml45")
    ]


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
        picture = plots.curves(of_suite, "return", "length", ("adaptation",), suite, "prompt length")
        table = Table(["prompt length", "trained parameters", *names], lines)
        sections.append(Section(f"{title}, {suite}", table=table, picture=picture))
    return sections or [Section(title, "Not run.")]


LAYOUTS: dict[str, Callable[[Rows], list[Section]]] = {
    layout.__name__: layout for layout in (table1, table2, table3, table4, table5, table6, prompt_len)
}
