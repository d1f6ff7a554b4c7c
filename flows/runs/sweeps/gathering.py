"""Gathers finished cells into one CSV file and a report."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from dpdt.evaluation.rows import COLUMNS, Row, is_compressed, read_rows, read_table, with_numbers, write_rows
from dpdt.files import read_json
from dpdt.stages.layout import RESULTS
from flows.runs.snapshot import project_lock
from flows.runs.stages import Log
from flows.runs.sweeps.cells import SWEEP_COLUMNS, Cell, Sweep

# A cell, and why it failed if it did.
Outcome = tuple[Cell, str | None]
# Runs cells, and yields each as it ends.
Executor = Callable[[Sequence[Cell]], Iterable[Outcome]]


@cache
def _settings(overrides: str) -> str:
    """Returns the overrides without methods and seeds. Those have columns, so more of them add to a cell's rows."""
    return json.dumps({k: v for k, v in json.loads(overrides).items() if k not in ("methods", "seeds")}, sort_keys=True)


def _by_training_run(rows: Iterable[Row]) -> dict[Any, list[Row]]:
    runs: dict[Any, list[Row]] = {}
    for row in rows:
        runs.setdefault((row["suite"], _settings(row["overrides"]), row["method"], row["seed"]), []).append(row)
    return runs


@dataclass(frozen=True)
class Gathered:
    sweep: Sweep
    path: Path

    @classmethod
    def at(cls, sweep: Sweep, out: Path | None) -> "Gathered":
        gathered = cls(sweep, out or RESULTS / "sweeps" / f"{sweep.name}.csv")
        if not gathered.path.name.lower().endswith((".csv", ".csv.gz")):
            raise DpdtError(f"the gathered rows need a path that ends in .csv or .csv.gz, not {gathered.path}")
        gathered.held()  # refuse a file that is not a sweep's before any work is done
        return gathered

    @property
    def folder(self) -> Path:
        return (self.path.with_suffix("") if is_compressed(self.path) else self.path).with_suffix("")

    def held(self) -> dict[Any, list[Row]]:
        rows = read_table(self.path) if self.path.exists() else []
        foreign = DpdtError(f"{self.path} is not a sweep's CSV file, and would be overwritten; choose another path")
        columns = set(rows[0]) if rows else set()
        if (
            self.path.exists()
            and self.path.stat().st_size
            and not {*COLUMNS, "overrides"} <= columns <= {*SWEEP_COLUMNS}
        ):
            raise foreign
        try:
            return _by_training_run(rows)
        except (ValueError, AttributeError) as error:
            raise foreign from error

    def add(self, cells: Iterable[Cell]) -> None:
        """Adds the cells' rows to the file. They replace only rows with the same settings, method and seed."""
        with project_lock(self.sweep.snapshot.root, str(self.path.resolve())):
            runs = self.held()
            for cell in cells:
                runs |= _by_training_run(read_json(cell.record)["rows"])
            if runs:
                # Sorted, so that the file does not depend on which cell ended first.
                order = sorted(runs, key=lambda key: (*key[:-1], len(key[-1]), key[-1]))
                write_rows(self.path, (with_numbers(row) for key in order for row in runs[key]), SWEEP_COLUMNS)

    def report(self) -> str:
        from dpdt.report.comparison import sweep_report

        return sweep_report(self.sweep.name, read_rows(self.path), self.folder) if self.held() else ""


def one_by_one(run: Callable[[Cell], object], cells: Sequence[Cell]) -> Iterator[Outcome]:
    for cell in cells:
        try:
            run(cell)
        except DpdtError as error:
            yield cell, str(error)
        else:
            yield cell, None


def complete(gathered: Gathered, cells: Sequence[Cell], execute: Executor, log: Log, show: Log) -> None:
    """Runs the cells that are not done, and shows the report. Failures are raised once the other cells have ended."""
    done = {cell.number: cell for cell in cells if cell.is_done}
    waiting = [cell for cell in cells if cell.number not in done]
    log(f"{len(done)} of {len(cells)} cells are already done")
    gathered.add(done.values())
    failures = {}
    for cell, cause in execute(waiting) if waiting else ():
        if cause:
            failures[cell.number] = f"{cell}: {cause}"
            log(failures[cell.number])
        else:
            gathered.add([cell])
            log(f"{cell}: done, as the experiment {read_json(cell.record)['experiment']}")
    if report := gathered.report():
        show(report)
        log(f"The rows are in {gathered.path}, and the report is in {gathered.folder}")
    if failures:
        listed = "".join(f"\n  {failures[number]}" for number in sorted(failures))
        raise DpdtError(f"{len(failures)} of {len(cells)} cells have no result:{listed}")
