"""Hands a run's policy over: a dated folder, a line of history, and the pushed experiment."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

from dpdt.errors import DpdtError
from dpdt.evaluation.about import ABOUT
from dpdt.evaluation.rows import MEASURES, Row, read_rows, read_table, with_numbers, write_rows
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.files import atomic, file_digest, json_digest
from dpdt.stages.finished import report_plan
from dpdt.stages.layout import PARAMS, RESULTS, checkpoint_of
from flows.runs.copies import Copy
from flows.runs.snapshot import project_lock
from flows.runs.stages import environment

HISTORY = "history.csv"
HISTORY_COLUMNS = ("time", "folder", "experiment", "method", "split", "adaptation", *MEASURES, "digest")


def read_history(destination: Path) -> list[dict[str, str]]:
    path = destination / HISTORY
    rows = read_table(path) if path.exists() else []
    if path.exists() and (not rows or set(rows[0]) != set(HISTORY_COLUMNS)):
        raise DpdtError(f"{path} is not a history of deliveries, and would be overwritten; deliver to another folder")
    return rows


def _headline(results: Path) -> Row:
    """The first method's first adaptation, on unseen tasks where there are any."""
    groups = grouped(read_rows(results / "episodes.csv"), "method", "split", "adaptation")
    key = min(groups, key=lambda key: (key[1] != "unseen", key[2] in ("own_prompt", "repeat_last", "nearest_task")))
    means = {measure: mean.mean for measure in MEASURES if (mean := estimate(groups[key], measure))}
    return dict(zip(("method", "split", "adaptation"), key, strict=True)) | means


def deliver(copy: Copy, experiment: str, destination: Path) -> Path | None:
    """The new folder, unless the last delivery holds the same checkpoints and rows."""
    plan, results = report_plan(copy.folder), copy.folder / RESULTS
    checkpoints = {
        f"{method}-{seed}": copy.folder / checkpoint_of(method, seed) for method in plan.methods for seed in plan.seeds
    }
    files = [file for folder in checkpoints.values() for file in sorted(folder.rglob("*")) if file.is_file()]
    # With letters in front, a spreadsheet cannot take it for a number.
    digest = "sha256:" + json_digest([file_digest(file) for file in (*files, results / "episodes.csv")])[:16]
    with project_lock(copy.root, str(destination.resolve())):
        history = read_history(destination)
        if history and history[-1]["digest"] == digest:
            return None
        now = datetime.now(UTC)
        folder = destination / f"{now:%Y-%m-%d-%H%M%S}-{experiment}"
        with atomic(folder, overwrite=False) as draft:
            for name, checkpoint in checkpoints.items():
                shutil.copytree(checkpoint, draft / "checkpoints" / name, copy_function=shutil.copyfile)
            for file in (results / "report.html", results / "episodes.csv", copy.folder / PARAMS, *results.glob(ABOUT)):
                shutil.copyfile(file, draft / file.name)
        entry: Row = {"time": now.isoformat(timespec="seconds"), "folder": folder.name, "experiment": experiment}
        entry |= _headline(results) | {"digest": digest}
        write_rows(destination / HISTORY, [*map(with_numbers, history), entry], HISTORY_COLUMNS)
    return folder


def push_experiment(root: Path, git_remote: str, experiment: str) -> None:
    command = [sys.executable, "-m", "dvc", "exp", "push", "--", git_remote, experiment]
    done = subprocess.run(
        command, cwd=root, env=environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise DpdtError(f"dvc exp push failed: {done.stderr.strip()}")
