"""Plans and runs a sweep's cells, each of which is one experiment, and records their results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.data.held_out import HELD_OUT
from dpdt.errors import DpdtError
from dpdt.evaluation.rows import COLUMNS, YARDSTICKS
from dpdt.files import json_digest, read_json, write_json
from dpdt.stages.finished import rows_in
from flows.runs.copies import copy_of_project
from flows.runs.keys import keys_of_params, keys_of_run
from flows.runs.overrides import Overrides, overridden, source_paths
from flows.runs.snapshot import STATE, Snapshot
from flows.runs.stages import Watcher, run_stages
from flows.runs.sweeps.grid import read_cells, sweep_file

SWEEP_COLUMNS = (
    *COLUMNS, "curve", "budget", "step", "commit", "preset", "trained_parameters", "training_steps", "overrides",
    "setup", *YARDSTICKS,
)  # fmt: skip


@dataclass(frozen=True)
class Cell:
    number: int
    overrides: Overrides
    params: dict[str, Any]
    # The file of the last result. Its name is a digest of what the cache keys leave out: params, dvc.yaml, the source.
    record: Path

    @property
    def is_done(self) -> bool:
        """Returns whether the cell's recorded result is up to date. If not, DVC decides which of its stages run."""
        with suppress(DpdtError):
            return self.record.exists() and read_json(self.record)["keys"] == keys_of_params(self.params)
        return False

    def __str__(self) -> str:
        values = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.overrides.items())
        return " ".join([f"cell {self.number}:", *values])


def _listing(path: Path) -> Any:
    """Returns a digest of file sizes and times, since data may be large and a false alarm only makes DVC check."""
    files = (file for file in (path, *path.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    return json_digest(sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files))


@dataclass(frozen=True)
class Sweep:
    name: str
    snapshot: Snapshot

    def run(self, cell: Cell, watcher: Watcher) -> None:
        with copy_of_project(self.snapshot, cell.overrides) as copy:
            run_stages(copy, watcher)
            self.finish(cell, copy.result_tree(), copy.folder)

    def finish(self, cell: Cell, tree: str, run: Path) -> None:
        experiment = self.snapshot.save_experiment(self.name, tree)
        origin = {"commit": self.snapshot.commit, "overrides": json.dumps(cell.overrides, sort_keys=True)}
        rows = [row | origin for row in rows_in(run)]
        write_json(cell.record, {"experiment": experiment, "keys": keys_of_run(run), "rows": rows})


def _measurable(params: dict[str, Any], overrides: Overrides) -> Overrides:
    """Adds held-out episodes if there is no simulator, so cells are not compared by action error on training data."""
    from dpdt.experiment.params import checked_params
    from dpdt.experiment.planning import has_simulator

    # A cell with wrong params says so when it runs.
    with suppress(DpdtError):
        checked = checked_params(overridden(params, overrides))
        if checked.data.held_out == "auto" and not has_simulator(checked):
            return overrides | {"data.held_out": HELD_OUT}
    return overrides


def plan_sweep(name: str, extra: Overrides, only: Sequence[str]) -> tuple[Sweep, list[Cell]]:
    path = sweep_file(name)
    snapshot = Snapshot.take()
    root, pipeline, listing = snapshot.root, snapshot.pipeline, cache(_listing)
    cells = []
    for number, given in enumerate(read_cells(path, snapshot.params, extra, only)):
        overrides = _measurable(snapshot.params, given)
        params = overridden(snapshot.params, overrides)
        source = [listing(Path(path)) for path in (*source_paths(params), params["data"]["rollouts"])]
        key = json_digest([path.stem, overrides, repr(params), pipeline, source])
        cells.append(Cell(number, overrides, params, root / STATE / "cells" / f"{key[:32]}.json"))
    return Sweep(path.stem, snapshot), cells


def numbered(cells: Sequence[Cell], number: int) -> Cell:
    if not 0 <= number < len(cells):
        raise DpdtError(f"there is no cell {number}; the cells are 0 to {len(cells) - 1}")
    return cells[number]
