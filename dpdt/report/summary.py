"""Gathers one run's results over its methods and seeds."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from dpdt.evaluation.rows import MEASURES, OFFICIAL_ML, OFFICIAL_MT, SHOWN_MEASURES, YARDSTICKS, Row, measure_of
from dpdt.evaluation.statistics import (
    estimate,
    figure_text,
    grouped,
    interval,
    normalised_score,
    sample_of,
    score,
    yardstick,
)
from dpdt.report.tables import Table, counted
from dpdt.report.verdicts import OWN_PROMPT, policy_name, verdict_lines

POINTS_A_LOSS_CURVE = 100
# A return unlike the data's is earned where the models saw little, so this share of the gap is counted as error.
EXTRAPOLATION = 0.25
FIXED_EVIDENCE = {
    OWN_PROMPT: "its training episodes",
    "online": "its own steps, as it acts",
    "repeat_last": "the previous action",
    "hold_pose": "the present pose",
    "nearest_task": "states of up to 5 stored episodes",
    OFFICIAL_MT: "its training episodes",
    OFFICIAL_ML: "rewards of 10 own rollouts at the same goal",
}
SPLIT_NAMES = {"seen": "training", "unseen": "new"}
# The rows that stand beside the policies, and the columns of their success and return.
BESIDE = {
    "the data": ("data_success", "data_return"),
    "its best episodes": ("", "data_best"),
    "random actions": ("random_success", "random_return"),
}


def _figure(rows: list[Row], measure: str) -> str:
    """Formats a mean with its interval over seeds, or over episodes for a single seed's success."""
    if (mean := estimate(rows, measure)) is None:
        return ""
    if measure == "success" and mean.seeds == 1 and estimate(rows) and (found := score(rows, measure)):
        return found.text(measure)
    return mean.text(measure)


@dataclass(frozen=True)
class RunResults:
    suite: str
    # What the evaluation stage wrote, by method and seed.
    cells: Mapping[tuple[str, int], Mapping[str, Any]]
    reference: Mapping[str, Any]

    @cached_property
    def _reports_success(self) -> bool:
        """Says whether the simulator reports success. Episodes that the guard stopped always fail, so are ignored."""
        rows = (row for cell in self.cells.values() for row in cell["rows"] if not row.get("stopped"))
        by_chance = (known["random_success"] for known in self.reference["tasks"].values())
        return any(each is not None for each in (*(row.get("success") for row in rows), *by_chance))

    @cached_property
    def tasks(self) -> dict[str, Row]:
        """Returns each task's baselines. Random success is 0 where a simulator reports success only when it happens."""
        tasks = deepcopy(self.reference["tasks"])
        for known in tasks.values():
            if self._reports_success and (random := known["samples"]["random"]) and not random["success"]:
                known["random_success"], random["success"] = 0.0, sample_of([0] * random["return"]["count"])
        return tasks

    @cached_property
    def all_rows(self) -> list[Row]:
        rows = [
            {"suite": self.suite, "method": method, "seed": seed, **self._yardsticks(row["task"]), **row}
            for (method, seed), cell in self.cells.items()
            for row in cell["rows"]
        ]
        for row in rows:
            if row.get("return") is not None:
                row["success"] = (row.get("success") or 0) if self._reports_success else None
        return rows

    def _yardsticks(self, task: str) -> Row:
        return {column: self.tasks[task][column] for column in YARDSTICKS}

    @cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _ in self.cells))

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
        """Returns what training and adaptation decided, without repeats."""
        told = [(method, cell["training"]) for (method, _), cell in self.cells.items()]
        lines = [f"{method}: {line}" for method, record in told for line in (*record["choices"], *record["notices"])]
        for (method, _), cell in self.cells.items():
            noted = [entry for entry in cell["adapted"] if entry["listed"] and entry["notice"]]
            for (name, notice), entries in grouped(noted, "adaptation", "notice").items():
                lines.append(f"{method}, {name} on {len(entries)} of its tasks: {notice}")
            if clipped := sum(entry["clipped"] for entry in cell["adapted"] if entry["listed"]):
                lines.append(
                    f"{method}: {counted(clipped, 'demonstrated action value')} had to be clipped to its bounds"
                )
            if cell["no_estimate"]:
                lines.append(f"{method}: there is no estimate of return, since {cell['no_estimate']}")
        return list(dict.fromkeys(lines))

    def checks(self) -> list[Row]:
        return [{"method": method, **check} for (method, _), cell in self.cells.items() for check in cell["checks"]]

    def verdicts(self) -> list[str]:
        evidence = {key: self.evidence(*key) for key in grouped(self.rows(), "method", "adaptation")}
        return verdict_lines(self.rows(), self.tasks, self.cells, evidence)

    def _estimated(self) -> dict[tuple, list[Row]]:
        rows = [{"method": m, **row} for (m, _), cell in self.cells.items() for row in cell["estimates"]]
        return grouped(rows, "method", "adaptation", "split")

    def estimates(self) -> dict[tuple, tuple[float, float]]:
        """Returns each estimate's mean and margin: a t-interval over the ensemble, widened by the model's errors."""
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
            recorded = yardstick([{"task": task, **self._yardsticks(task)} for task in tasks], "data_return")
            named = [key[0], policy_name(key[1]), f"{len(tasks)} {SPLIT_NAMES[key[2]]}"]
            lines.append([*named, f"{mean:.1f} ± {margin:.1f}", *check, recorded])
        header = ["method", "policy", "tasks", "estimate", "simulator", "within the interval", "data's return"]
        return Table(header, lines).without_empty_columns()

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
        """Tabulates, for each split, the policies and then their baselines."""
        lines, metrics = [], self.metrics()
        for (split,), of_split in sorted(grouped(self.rows(), "split").items()):
            for (method, adaptation), rows in grouped(of_split, "method", "adaptation").items():
                d4rl = metrics[method][split][adaptation].get("normalised_score")
                lines.append([
                    policy_name(adaptation), method if len(self.methods) > 1 else "",
                    f"{len(grouped(rows, 'task'))} {SPLIT_NAMES[split]}",
                    *(_figure(rows, measure) for measure in SHOWN_MEASURES), "" if d4rl is None else f"{d4rl:.1f}",
                    self.evidence(method, adaptation),
                ])  # fmt: skip
            tasks = f"{len(grouped(of_split, 'task'))} {SPLIT_NAMES[split]}"
            for name, (success, total) in BESIDE.items():
                figures = [yardstick(of_split, success), yardstick(of_split, total) if estimate(of_split) else ""]
                lines += [[name, "", tasks, *figures, "", "", ""]] * any(figures)
        header = ["policy", "method", "tasks", "success", "return", "action error", "D4RL score", "saw of the task"]
        return Table(header, lines).without_empty_columns()

    def leaderboard(self) -> Table:
        """Tabulates each learner that played, by method and seed."""
        lines = []
        for (method, seed), cell in self.cells.items():
            for each in cell["training"]["leaderboard"]:
                run, figures = f"{method}-{seed}" * (len(self.cells) > 1), (each["success"], each["mean_return"])
                success, total = (
                    "" if x is None else format(x, f) for x, f in zip(figures, (".0%", ".4g"), strict=True)
                )
                lines.append(
                    [each["learner"], run, each["stage"], f"{each['steps']:,}", str(each["episodes"]), success, total]
                )
        return Table(
            ["learner", "run", "round", "steps", "episodes", "success", "return"], lines
        ).without_empty_columns()

    def forecasts(self) -> Table:
        """Tabulates how held-out training tasks went from each kind of evidence, as means over seeds."""
        found = [{"method": m, **each} for (m, _), cell in self.cells.items() for each in cell["training"]["forecasts"]]
        lines = []
        for (method, evidence, way), own in grouped(found, "method", "evidence", "way").items():
            means = {name: fmean(each["figures"][name] for each in own) for name in own[0]["figures"]}
            figures = [figure_text(means[name], name) if name in means else "" for name in SHOWN_MEASURES]
            lines.append([evidence, method * (len(self.methods) > 1), way, str(own[0]["tasks"]), *figures])
        return Table(
            ["from", "method", "by", "tasks", "success", "return", "action error"], lines
        ).without_empty_columns()

    def checks_table(self) -> Table:
        """Tabulates the checks that are made when there is no simulator."""
        lines, errors = [], grouped(self.rows(), "method", "adaptation")
        for (method, adaptation), checks in grouped(self.checks(), "method", "adaptation").items():
            tasks, finished = {c["task"] for c in checks}, [each for c in checks for each in c["finished"]]
            held_out = estimate((row for row in errors[method, adaptation] if row["task"] in tasks), "action_error")
            trained = [c["training_error"] for c in checks if c["training_error"] is not None]
            lines.append([
                policy_name(adaptation), method if len(self.methods) > 1 else "", str(len(tasks)),
                f"{held_out.mean:.4g}" if held_out else "", f"{fmean(trained):.4g}" if trained else "",
                f"{fmean(c['energy_score'] for c in checks):.4g}",
                f"{sum(finished)} of {len(finished)}" if finished else "",
            ])  # fmt: skip
        header = ["policy", "method", "tasks", "action error", "training error", "energy score", "finished"]
        return Table(header, lines).without_empty_columns()

    def loss_curves(self) -> dict[str, tuple[list[int], list[float]]]:
        """Returns the loss curves, averaged over blocks of steps, with each phase following on from the last."""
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
