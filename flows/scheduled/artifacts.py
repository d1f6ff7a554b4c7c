"""What a run shows in the Prefect UI."""

import base64
import os
import re
from pathlib import Path

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from dpdt.data.reading import Store
from dpdt.data.summary import summarise
from dpdt.evaluation.rows import measure_of
from dpdt.files import file_digest, write_bytes
from dpdt.report.about import described_rows
from dpdt.report.comparison import comparison_table
from dpdt.report.tables import Table, markdown_text
from dpdt.report.verdicts import verdicts
from dpdt.stages.layout import RESULTS, TRAIN_STORE
from flows.scheduled.server import PICTURES, PICTURES_VARIABLE


def _publish_picture(key: str, path: Path) -> None:
    """The run's copy is soon gone. Our own server keeps the picture; for any other it goes inside the artifact."""
    if folder := os.environ.get(PICTURES_VARIABLE):
        write_bytes(Path(folder) / (name := f"{file_digest(path)}.png"), path.read_bytes())
        create_image_artifact(f"{PICTURES}/{name}", key=key)
    else:
        create_image_artifact(f"data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}", key=key)


def publish_decision(sentence: str, table: Table) -> None:
    create_markdown_artifact(f"{markdown_text(sentence)}.\n\n{table.markdown() if table.rows else ''}", key="promotion")


def publish_experiment(name: str) -> None:
    create_markdown_artifact(f"`{name}`\n\nBring it into the workspace with `dvc exp apply {name}`.", key="experiment")


def publish_results(folder: Path) -> None:
    rows = described_rows(folder / RESULTS / "episodes.csv")
    sentences = "".join(f"{markdown_text(sentence)}\n\n" for sentence in verdicts(rows, measure_of(rows)))
    create_markdown_artifact(sentences + comparison_table(rows).markdown(), key="results")
    _publish_picture("plot", folder / RESULTS / "returns.png")


def publish_data(folder: Path) -> None:
    lines = [
        [row["task"], str(row["episodes"]), str(row["steps"]), "" if mean is None else f"{mean:.1f}"]
        for row in summarise(Store(folder / TRAIN_STORE))["by_task"]
        for mean in [row.get("mean_return")]
    ]
    table = Table(["task", "episodes", "steps", "mean return"], lines).without_empty_columns()
    create_markdown_artifact(table.markdown(), key="data")


def publish_sweep(folder: Path, markdown: str) -> None:
    picture = re.compile(r"^!\[.*\]\(<(.+)>\)$", re.MULTILINE)
    create_markdown_artifact(picture.sub("", markdown), key="sweep")
    for number, name in enumerate(picture.findall(markdown), start=1):
        _publish_picture(f"sweep-plot-{number}", folder / name)
