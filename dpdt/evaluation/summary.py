"""One run's results, gathered over its methods and seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from dpdt.evaluation.rows import MEASURES, Row
from dpdt.evaluation.statistics import estimate, grouped, normalised_score
from dpdt.evaluation.tables import Table

POINTS_A_LOSS_CURVE = 100
FIXED_EVIDENCE = {
    "own_prompt": "trained on this task",
    "repeat_last": "the previous action",
    "nearest_task": "states of up to 5 stored episodes",
}


@dataclass(frozen=True)
class RunResults:
    suite: str
    # What the evaluation stage wrote, by method and seed.
    cells: Mapping[tuple[str, int], Mapping[str, Any]]
    reference: Mapping[str, Any]

    @cached_property
    def all_rows(self) -> list[Row]:
        return [
            {"suite": self.suite, "method": method, "seed": seed, **row}
            for (method, seed), cell in self.cells.items()
            for row in cell["rows"]
        ]

    def rows(self, curve: str | None = None) -> list[Row]:
        return [row for row in self.all_rows if row.get("curve") == curve]

    @property
    def measure(self) -> str:
        return "return" if any("return" in row for row in self.all_rows) else "action_error"

    def adapted(self, method: str) -> list[Row]:
        cells = [(seed, cell) for (name, seed), cell in self.cells.items() if name == method]
        return [{**entry, "seed": seed} for seed, cell in cells for entry in cell["adapted"] if entry["listed"]]

    def evidence(self, method: str, adaptation: str) -> str:
        seen = {entry["evidence"] for entry in self.adapted(method) if entry["adaptation"] == adaptation}
        return FIXED_EVIDENCE.get(adaptation) or " or ".join(sorted(seen))

    def yardstick(self, key: str, rows: list[Row]) -> str:
        values = [self.reference["tasks"][task][key] for (task,) in grouped(rows, "task")]
        return "" if None in values or self.measure != "return" else f"{fmean(values):.1f}"

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for (method, split, adaptation), rows in grouped(self.rows(), "method", "split", "adaptation").items():
            means = {measure: mean.mean for measure in MEASURES if (mean := estimate(rows, measure))}
            if "return" in means and self.reference["reference_returns"]:
                means["normalised_score"] = normalised_score(means["return"], self.reference["reference_returns"])
            rounded = {name: round(value, 4) for name, value in means.items()}
            metrics.setdefault(method, {}).setdefault(split, {})[adaptation] = rounded
        return metrics

    def table(self) -> Table:
        lines, metrics = [], self.metrics()
        for (method, adaptation, split), rows in grouped(self.rows(), "method", "adaptation", "split").items():
            measures = [mean.text(measure) if (mean := estimate(rows, measure)) else "" for measure in MEASURES]
            score = metrics[method][split][adaptation].get("normalised_score")
            lines.append([
                method, adaptation, f"{len(grouped(rows, 'task'))} {split}", self.evidence(method, adaptation),
                *measures, "" if score is None else f"{score:.1f}",
                self.yardstick("data_return", rows), self.yardstick("random_return", rows),
            ])  # fmt: skip
        header = ["method", "adaptation", "tasks", "saw", "return", "success", "action error", "D4RL score"]
        return Table([*header, "data", "random"], lines).without_empty_columns()

    def loss_curves(self) -> dict[str, tuple[list[int], list[float]]]:
        """Averaged over runs of steps, with later phases following on from earlier ones."""
        curves = {}
        for (method, seed), cell in self.cells.items():
            earlier = 0
            for phase, terms in cell["training"]["losses"].items():
                for term, values in terms.items():
                    parts = np.array_split(values, min(len(values), POINTS_A_LOSS_CURVE))
                    steps = earlier + np.cumsum([len(part) for part in parts])
                    curves[f"{method}-{seed}-{phase}-{term}"] = (
                        steps.tolist(),
                        [fmean(part) for part in parts],
                    )
                earlier += len(values)
        return curves
