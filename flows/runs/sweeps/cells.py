"""A sweep's cells: running one, and the record that it leaves."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from dpdt.evaluation.rows import COLUMNS, YARDSTICKS, Row
from dpdt.files import file_digest, json_digest, write_json
from dpdt.stages.finished import rows_in
from dpdt.stages.layout import CODE_ROOT, PACKAGES
from flows.runs.copies import copy_of_project
from flows.runs.overrides import Overrides, named_paths, overridden
from flows.runs.snapshot import STATE, Snapshot
from flows.runs.stages import Watcher, run_stages
from flows.runs.sweeps.grid import read_cells, sweep_file

# A file from release 0.1 lacks these.
LATER_COLUMNS = ("setup", *YARDSTICKS)
SWEEP_COLUMNS = (
    *COLUMNS, "curve", "budget", "step", "commit", "preset", "trained_parameters", "training_steps", "overrides",
    *LATER_COLUMNS,
)  # fmt: skip


@dataclass(frozen=True)
class Cell:
    number: int
    overrides: Overrides
    # Exists once the cell is done. Its name changes with all that could change the result, and then DVC
    # decides which stages run.
    record: Path

    def __str__(self) -> str:
        values = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self.overrides.items())
        return " ".join([f"cell {self.number}:", *values])


def _listing(path: Path) -> Any:
    """Sizes and times stand in for content: data may be large, and a false alarm only asks DVC."""
    files = (file for file in (path, *path.rglob("*")) if file.is_file() and "__pycache__" not in file.parts)
    return json_digest(sorted((str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files))


def _code_digest(root: Path) -> str:
    # A checkout runs its own code, and any other project the installed code.
    home = root if (root / PACKAGES[0] / "__init__.py").is_file() else CODE_ROOT
    files = [file for name in PACKAGES for kind in ("py", "j2") for file in sorted((home / name).rglob(f"*.{kind}"))]
    return json_digest([file_digest(file) for file in (root / "dvc.yaml", *files)])


@dataclass(frozen=True)
class Sweep:
    name: str
    snapshot: Snapshot

    def run(self, cell: Cell, watcher: Watcher) -> None:
        with copy_of_project(self.snapshot, cell.overrides) as copy:
            run_stages(copy, watcher)
            self.finish(cell, copy.result_tree(), rows_in(copy.folder))

    def finish(self, cell: Cell, tree: str, rows: list[Row]) -> None:
        experiment = self.snapshot.save_experiment(self.name, tree)
        origin = {"commit": self.snapshot.commit, "overrides": json.dumps(cell.overrides, sort_keys=True)}
        write_json(cell.record, {"experiment": experiment, "rows": [row | origin for row in rows]})


def plan_sweep(name: str, extra: Overrides, only: Sequence[str]) -> tuple[Sweep, list[Cell]]:
    path = sweep_file(name)
    snapshot = Snapshot.take()
    root, code, listing = snapshot.root, _code_digest(snapshot.root), cache(_listing)
    cells = []
    for number, overrides in enumerate(read_cells(path, snapshot.params, extra, only)):
        params = overridden(snapshot.params, overrides)
        files = [listing(Path(named)) for named in named_paths(params).values()]
        key = json_digest([path.stem, overrides, repr(params), code, files])
        cells.append(Cell(number, overrides, root / STATE / "cells" / f"{key[:32]}.json"))
    return Sweep(path.stem, snapshot), cells


def numbered(cells: Sequence[Cell], number: int) -> Cell:
    if not 0 <= number < len(cells):
        raise DpdtError(f"there is no cell {number}; the cells are 0 to {len(cells) - 1}")
    return cells[number]
