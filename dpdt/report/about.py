"""about.json holds what a run's episodes.csv has no columns for. It lies beside that file, and holds its digest."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dpdt.evaluation.rows import YARDSTICKS, Row, read_rows
from dpdt.files import file_digest, read_json, write_json

ABOUT = "about.json"


def write_about(
    episodes: Path, setups: Mapping[str, str], tasks: Mapping[str, Mapping[str, Any]], verdict: Sequence[str] = ()
) -> None:
    yardsticks = {task: {column: known[column] for column in YARDSTICKS} for task, known in tasks.items()}
    write_json(
        episodes.with_name(ABOUT),
        {"rows": file_digest(episodes), "setups": setups, "tasks": yardsticks, "verdict": verdict},
    )


def described_rows(episodes: Path) -> list[Row]:
    """Reads result rows, and adds each row's baselines and `setup` if a matching about.json is there."""
    rows, path = read_rows(episodes), episodes.with_name(ABOUT)
    about = read_json(path) if path.is_file() else None
    if not isinstance(about, dict) or about.get("rows") != file_digest(episodes):
        return rows
    return [row | about["tasks"].get(row["task"], {}) | {"setup": about["setups"][row["method"]]} for row in rows]
