"""Publishes a run's tables and plots as artifacts in the Prefect UI."""

import base64
import os
import re
from itertools import takewhile
from pathlib import Path

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from dpdt.files import file_digest, read_json, write_bytes
from dpdt.report.about import ABOUT, described_rows
from dpdt.report.tables import Table, markdown_text
from dpdt.stages.layout import RESULTS, TRAIN_STORE
from flows.scheduled.server import PLOTS_URL, PLOTS_VARIABLE

# The most table columns that fit beside the UI's side panel in a window 1280 pixels wide. More would overlap it.
COLUMNS = 5


def _narrowed(table: re.Match[str]) -> str:
    """Splits a wide table into several narrow ones, each starting with the leading name columns joined into one."""
    header, _, *rows = (line[2:-2].split(" | ") for line in table[0].splitlines())
    if len(header) <= COLUMNS:
        return table[0]
    columns = list(zip(header, *rows, strict=True))
    names = [columns[0], *takewhile(lambda column: any(cell[:1].isalpha() for cell in column[1:]), columns[1:])]
    joined, figures = [", ".join(filter(None, cells)) for cells in zip(*names, strict=True)], columns[len(names) :]
    tables = []
    for start in range(0, max(len(figures), 1), COLUMNS - 1):
        top, *body = zip(joined, *figures[start : start + COLUMNS - 1], strict=True)
        tables.append("".join(f"| {' | '.join(line)} |\n" for line in (top, ["---"] * len(top), *body)))
    return "\n".join(tables)


def narrow_tables(markdown: str) -> str:
    return re.sub(r"(?m)(?:^\| .* \|\n){2,}", _narrowed, markdown)


def _publish_text(markdown: str, key: str) -> None:
    create_markdown_artifact(narrow_tables(markdown), key=key)


def _publish_plot(key: str, path: Path) -> None:
    """Publishes a plot so that it outlasts the run's copy: as a file on our own server, or else inside the artifact."""
    if folder := os.environ.get(PLOTS_VARIABLE):
        write_bytes(Path(folder) / (name := f"{file_digest(path)}.png"), path.read_bytes())
        create_image_artifact(f"{PLOTS_URL}/{name}", key=key)
    else:
        create_image_artifact(f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}", key=key)


def publish_decision(sentence: str, table: Table) -> None:
    _publish_text(f"{markdown_text(sentence)}.\n\n{table.markdown() if table.rows else ''}", key="promotion")


def publish_experiment(name: str) -> None:
    _publish_text(f"`{name}`\n\nBring it into the workspace with `dvc exp apply {name}`.", key="experiment")


def publish_results(folder: Path) -> None:
    from dpdt.report.comparison import comparison_table

    rows = described_rows(folder / RESULTS / "episodes.csv")
    verdict = "".join(f"{markdown_text(line)}\n\n" for line in read_json(folder / RESULTS / ABOUT)["verdict"])
    _publish_text(verdict + comparison_table(rows).markdown(), key="results")
    _publish_plot("plot", folder / RESULTS / "returns.png")


def publish_data(folder: Path) -> None:
    from dpdt.data.reading import Store
    from dpdt.data.summary import summarise

    lines = [
        [row["task"], str(row["episodes"]), str(row["steps"]), "" if mean is None else f"{mean:.1f}"]
        for row in summarise(Store(folder / TRAIN_STORE))["by_task"]
        for mean in [row.get("mean_return")]
    ]
    table = Table(["task", "episodes", "steps", "mean return"], lines).without_empty_columns()
    _publish_text(table.markdown(), key="data")


def publish_sweep(folder: Path, markdown: str) -> None:
    plot = re.compile(r"^!\[.*\]\(<(.+)>\)$", re.MULTILINE)
    _publish_text(plot.sub("", markdown), key="sweep")
    for number, name in enumerate(plot.findall(markdown), start=1):
        _publish_plot(f"sweep-plot-{number}", folder / name)
