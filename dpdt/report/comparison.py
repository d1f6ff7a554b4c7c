"""Builds tables that compare the rows of any runs."""

import json
from collections.abc import Sequence
from pathlib import Path

from dpdt.errors import DpdtError, nearest_choice
from dpdt.evaluation.rows import MEASURES, SHOWN_MEASURES, YARDSTICKS, Row
from dpdt.evaluation.statistics import (
    chance_of_improvement,
    digits_for,
    estimate,
    grouped,
    interquartile_mean,
    paired_difference,
    yardstick,
)
from dpdt.files import atomic, write_text
from dpdt.report.about import described_rows
from dpdt.report.paper_tables import LAYOUTS, Section, place_in
from dpdt.report.tables import Table, latex_text, markdown_text

# These have columns of their own, or only choose which rows a run has.
_NOT_SETTINGS = {"suite", "methods", "seeds", "adaptations", "evaluate.own_prompt", "train.snapshots"}
UNLIKE_RUNS = "Some seeds ran with other code, params or data than the rest, so each kind of run has its own line."


def with_settings(rows: Sequence[Row]) -> list[Row]:
    """Adds `settings`: what sets a row's run apart from the others', so that unlike runs are never pooled."""
    runs = {
        (text, preset): {"preset": preset} | json.loads(text or "{}")
        for text, preset in grouped(rows, "overrides", "preset")
    }
    keys = dict.fromkeys(key for run in runs.values() for key in run if key not in _NOT_SETTINGS)
    varied = [key for key in keys if len({str(run.get(key)) for run in runs.values()}) > 1]
    labels = {
        name: ", ".join(f"{key}={run[key]}" for key in varied if run.get(key) is not None) for name, run in runs.items()
    }
    return [row | {"settings": labels[row.get("overrides"), row.get("preset")]} for row in rows]


def with_runs(rows: Sequence[Row]) -> list[Row]:
    """Adds `settings`, and `run` wherever rows with the same settings came from different code, params or data."""
    rows = with_settings(rows)

    def made_by(row: Row) -> str:
        return row.get("label") or row.get("setup") or row.get("commit") or ""

    cell = ("suite", "settings", "method")
    mixed = {key for key, group in grouped(rows, *cell).items() if len(set(map(made_by, group))) > 1}
    return [row | {"run": made_by(row) if tuple(map(row.get, cell)) in mixed else ""} for row in rows]


def distinct(rows: Sequence[Row]) -> list[Row]:
    """Drops duplicate episodes, as from two sweeps that share a cell. Duplicates must have the same result."""
    identity = ("suite", "settings", "run", "method", "adaptation", "task", "seed", "episode")
    groups = grouped(rows, *identity)
    for key, copies in groups.items():
        if len(grouped(copies, *MEASURES)) > 1:
            named = ", ".join(f"{column} {value}" for column, value in zip(identity, key, strict=True) if value != "")
            raise DpdtError(f"two rows disagree on {named}; report runs with different params one at a time")
    return [copies[0] for copies in groups.values()]


def rows_of_files(files: Sequence[Path]) -> list[Row]:
    """Reads several files' rows. Differing runs of one method are labelled by file, but further seeds are pooled."""
    tables = {str(file): described_rows(file) for file in files}
    rows = with_settings([row | {"file": name} for name, table in tables.items() for row in table])
    labelled = []
    for group in grouped(rows, "suite", "settings", "method").values():
        episodes = grouped(group, "adaptation", "task", "seed", "episode", "curve", "budget", "step").values()
        disagree = any(len(grouped(copies, *MEASURES)) > 1 for copies in episodes)
        apart = disagree or len({row["setup"] for row in group if row.get("setup")}) > 1
        first_files: dict[str, str] = {}
        for row in group:
            name = first_files.setdefault(row.get("setup") or row["file"], row["file"])
            # A sweep's file may hold several runs, which their `setup` or commit then names.
            labelled.append(row | {"label": name} if apart and "commit" not in row else row)
    return labelled


def _means(rows: Sequence[Row], rival: Sequence[Row], measure: str) -> list[str]:
    mean, difference = estimate(rows, measure), paired_difference(rows, rival, measure)
    return [mean.text(measure) if mean else "", difference.text(measure, "+") if difference else ""]


def _robust_figures(rows: Sequence[Row], rival: Sequence[Row], measure: str) -> list[str]:
    middle, chance = interquartile_mean(rows, measure), chance_of_improvement(rows, rival, measure)
    return [middle.text(digits_for(measure, middle.value)) if middle else "", chance.text(2) if chance else ""]


def comparison_table(rows: Sequence[Row], baseline: str | None = None, *, robust: bool = False) -> Table:
    rows = distinct(with_runs([row for row in rows if not row.get("curve")]))
    methods = [method for (method,) in grouped(rows, "method")]
    if baseline is not None and baseline not in methods:
        raise DpdtError(f"no row has the method {baseline!r}; {nearest_choice(baseline, methods)}")
    columns = ("suite", "settings", "split", "adaptation", "method", "run")
    groups = grouped(rows, *columns)
    lines = []
    for key, group in groups.items():
        rival = groups.get((*key[:-2], baseline, ""), []) if key[-2] != baseline else []
        line = [*key, str(len(grouped(group, "seed")))]
        for measure in SHOWN_MEASURES:
            line += (_robust_figures if robust else _means)(group, rival, measure)
        lines.append(line + [yardstick(group, column) if estimate(group) else "" for column in YARDSTICKS])
    ours, against = (", interquartile mean", "chance of beating") if robust else ("", "minus")
    measures = [title for name in SHOWN_MEASURES for title in (name.replace("_", " ") + ours, f"{against} {baseline}")]
    return Table([*columns, "seeds", *measures, *YARDSTICKS.values()], lines).without_empty_columns()


def write_sections(name: str, sections: Sequence[Section], folder: Path, link: str = "") -> str:
    """Writes the LaTeX and the plots, and returns the Markdown, whose plots are found under `link`."""
    markdown, latex = [], []
    for number, section in enumerate(sections, start=1):
        markdown += [f"## {markdown_text(section.title)}\n", section.note and f"{section.note}\n"]
        if section.table:
            markdown.append(section.table.markdown())
            latex.append(f"% {latex_text(section.title)}\n{section.table.latex()}")
        if section.plot:
            with atomic(folder / f"{name}-{number}.png") as draft:
                draft.write_bytes(section.plot)
            markdown.append(f"![{markdown_text(section.title)}](<{link}{draft.name}>)\n")
    write_text(folder / f"{name}.tex", "\n".join(latex))
    return "\n".join(filter(None, markdown))


def would_pool(layout: str, rows: Sequence[Row]) -> bool:
    """Returns whether a cell of the layout would pool runs with different code, params or data."""
    runs = {(place_in(layout, row), row["settings"], row["run"]) for row in with_runs(rows)}
    return len({place for place, *_ in runs}) < len(runs)


def sweep_report(name: str, rows: list[Row], folder: Path) -> str:
    """Writes a sweep's report. A named grid takes the paper's layout; any other gets a line for each combination."""
    if name in LAYOUTS and not would_pool(name, rows):
        sections = LAYOUTS[name](rows)
    else:
        is_mixed = name in LAYOUTS or any(row["run"] for row in with_runs(rows))
        sections = [Section(name, UNLIKE_RUNS if is_mixed else "", comparison_table(rows))]
    markdown = write_sections(name, sections, folder)
    write_text(folder / f"{name}.md", markdown)
    return markdown
