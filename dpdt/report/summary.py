"""One run's results, gathered over its methods and seeds."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from dpdt.evaluation.rows import MEASURES, OFFICIAL_ML, OFFICIAL_MT, YARDSTICKS, Row, measure_of
from dpdt.evaluation.statistics import estimate, grouped, interval, normalised_score
from dpdt.report.checks import replay_verdicts
from dpdt.report.tables import Table
from dpdt.report.verdicts import verdicts, yardstick_texts

POINTS_A_LOSS_CURVE = 100
# A return unlike the data's is earned where the models saw little, so this share of the gap is counted as error.
EXTRAPOLATION = 0.25
FIXED_EVIDENCE = {
    "own_prompt": "trained on this task",
    "repeat_last": "the previous action",
    "hold_pose": "the present pose",
    "nearest_task": "states of up to 5 stored episodes",
    OFFICIAL_MT: "trained on this task",
    OFFICIAL_ML: "returns of 10 own rollouts at the same goal",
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
            {"suite": self.suite, "method": method, "seed": seed, **self._yardsticks(row["task"]), **row}
            for (method, seed), cell in self.cells.items()
            for row in cell["rows"]
        ]

    def _yardsticks(self, task: str) -> Row:
        return {column: self.reference["tasks"][task][column] for column in YARDSTICKS}

    def rows(self, curve: str | None = None) -> list[Row]:
        return [row for row in self.all_rows if row.get("curve") == curve]

    @cached_property
    def measure(self) -> str:
        return measure_of(self.rows())

    def adapted(self, method: str) -> list[Row]:
        cells = [(seed, cell) for (name, seed), cell in self.cells.items() if name == method]
        return [{**entry, "seed": seed} for seed, cell in cells for entry in cell["adapted"] if entry["listed"]]

    def evidence(self, method: str, adaptation: str) -> str:
        seen = {entry["evidence"] for entry in self.adapted(method) if entry["adaptation"] == adaptation}
        return FIXED_EVIDENCE.get(adaptation) or " or ".join(sorted(seen))

    def notices(self) -> list[str]:
        """What training and adaptation decided, once each."""
        lines = [f"{method}: {n}" for (method, _), cell in self.cells.items() for n in cell["training"]["notices"]]
        for (method, _), cell in self.cells.items():
            noted = [entry for entry in cell["adapted"] if entry["listed"] and entry["notice"]]
            for (name, notice), entries in grouped(noted, "adaptation", "notice").items():
                lines.append(f"{method}, {name} on {len(entries)} of its tasks: {notice}")
            if clipped := sum(entry["clipped"] for entry in cell["adapted"] if entry["listed"]):
                lines.append(f"{method}: {clipped:,} demonstrated action values lay past its bounds, and were clipped")
            if cell["estimates"] and cell["is_imagined"]:
                lines.append(f"{method}: it was improved in the dynamics that estimate its return, so expect less")
            if cell["no_estimate"]:
                lines.append(f"{method}: there is no estimate of return, since {cell['no_estimate']}")
        return list(dict.fromkeys(lines))

    def checks(self) -> list[Row]:
        return [{"method": method, **check} for (method, _), cell in self.cells.items() for check in cell["checks"]]

    def verdicts(self) -> list[str]:
        if not self.rows():
            return ["Do not run this: nothing could be measured, with no simulator and no episode to hold out."]
        return [*verdicts(self.rows(), self.measure), *replay_verdicts(self.checks())]

    def _estimated(self) -> dict[tuple, list[Row]]:
        rows = [{"method": method, **row} for (method, _), cell in self.cells.items() for row in cell["estimates"]]
        return grouped(rows, "method", "adaptation", "split")

    def estimates(self) -> dict[tuple, tuple[float, float]]:
        """The mean and margin: a t-interval over the ensemble's members, widened by the model's errors."""
        found = {}
        for key, rows in self._estimated().items():
            members = interval(np.mean([row["members"] for row in rows], axis=0).tolist())
            assert members is not None
            recorded = fmean(self._yardsticks(row["task"])["data_return"] for row in rows)
            errors = fmean(row["model_error"] for row in rows) + EXTRAPOLATION * abs(members.mean - recorded)
            found[key] = members.mean, (members.margin or 0) + errors
        return found

    def estimates_table(self) -> Table:
        lines, played = [], grouped(self.rows(), "method", "adaptation", "split")
        for key, (mean, margin) in self.estimates().items():
            tasks = [task for (task,) in grouped(self._estimated()[key], "task")]
            simulated = estimate(row for row in played.get(key, ()) if row["task"] in tasks)
            check = (
                ["", ""]
                if simulated is None
                else [simulated.text(), "yes" if abs(simulated.mean - mean) <= margin else "no"]
            )
            beside = yardstick_texts([{"task": task, **self._yardsticks(task)} for task in tasks])
            lines.append([*key[:2], f"{len(tasks)} {key[2]}", f"{mean:.1f} ± {margin:.1f}", *check, *beside])
        header = ["method", "adaptation", "tasks", "estimate", "simulator", "within the interval"]
        return Table([*header, *YARDSTICKS.values()], lines).without_empty_columns()

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for (method, split, adaptation), rows in grouped(self.rows(), "method", "split", "adaptation").items():
            means = {measure: mean.mean for measure in MEASURES if (mean := estimate(rows, measure))}
            if "return" in means and self.reference["reference_returns"]:
                means["normalised_score"] = normalised_score(means["return"], self.reference["reference_returns"])
            rounded = {name: round(value, 4) for name, value in means.items()}
            metrics.setdefault(method, {}).setdefault(split, {})[adaptation] = rounded
        for (method, adaptation, split), (estimated, _) in self.estimates().items():
            measures = metrics.setdefault(method, {}).setdefault(split, {}).setdefault(adaptation, {})
            measures["estimated_return"] = round(estimated, 4)
        return metrics

    def table(self) -> Table:
        lines, metrics = [], self.metrics()
        for (method, adaptation, split), rows in grouped(self.rows(), "method", "adaptation", "split").items():
            measures = [mean.text(measure) if (mean := estimate(rows, measure)) else "" for measure in MEASURES]
            score = metrics[method][split][adaptation].get("normalised_score")
            lines.append([
                method, adaptation, f"{len(grouped(rows, 'task'))} {split}", self.evidence(method, adaptation),
                *measures, "" if score is None else f"{score:.1f}",
                *(yardstick_texts(rows) if estimate(rows) else [""] * len(YARDSTICKS)),
            ])  # fmt: skip
        header = ["method", "adaptation", "tasks", "saw", "return", "success", "action error", "D4RL score"]
        return Table([*header, *YARDSTICKS.values()], lines).without_empty_columns()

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
