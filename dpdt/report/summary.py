"""Gathers one run's results over its methods and seeds."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

import numpy as np

from dpdt.evaluation.rows import MEASURES, SHOWN_MEASURES, YARDSTICKS, Row, measure_of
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
from dpdt.report.grading import estimated_cost
from dpdt.report.policies import kind_of, policy_name
from dpdt.report.tables import Table, counted
from dpdt.report.verdicts import candidates, verdict_lines

POINTS_A_LOSS_CURVE = 100
# A return unlike the data's is earned where the models saw little, so this share of the gap is counted as error.
EXTRAPOLATION = 0.25
BEST = " (best)"
SPLIT_NAMES = {"seen": "training", "unseen": "new"}
# The rows that stand beside the policies, and where their success, return and share of finished episodes are found.
BESIDE = {
    "the data": ("data_success", "data_return", "replayed"),
    "its best episodes": ("", "data_best", ""),
    "random actions": ("random_success", "random_return", "random"),
}


def _figure(rows: list[Row], measure: str) -> str:
    """Formats a mean with its interval over seeds, or over episodes for a single seed's success."""
    if (mean := estimate(rows, measure)) is None:
        return ""
    if measure == "success" and mean.seeds == 1 and estimate(rows) and (found := score(rows, measure)):
        return found.text(measure)
    return mean.text(measure)


def _mean(rows: list[Row], column: str, measure: str) -> str:
    values = [row[column] for row in rows if row.get(column) is not None]
    return figure_text(fmean(values), measure) if values else ""


def _estimated_return(rows: list[Row]) -> tuple[float, float] | None:
    """Returns the estimates' mean and margin: a t-interval over the ensemble, widened by the model's errors."""
    if not (rows := [row for row in rows if "members" in row]):
        return None
    members = interval(np.mean([row["members"] for row in rows], axis=0).tolist())
    assert members is not None
    gap = abs(members.mean - fmean(row["data_return"] for row in rows))
    return members.mean, (members.margin or 0) + fmean(row["model_error"] for row in rows) + EXTRAPOLATION * gap


def _baselines(rows: list[Row]) -> Iterator[dict[str, str]]:
    """Yields the table's lines for the data and for random actions, on the tasks of these rows."""
    has_returns = estimate(rows) or _estimated_return(rows)
    trusts = [row["trust"] for row in rows if "trust" in row and row["trust"]["episodes"]]
    for name, (success, total, finished) in BESIDE.items():
        figures = {
            "success": yardstick(rows, success),
            "return": yardstick(rows, total) if has_returns else "",
            "finished": _mean(trusts, finished, "success"),
        }
        if any(figures.values()):
            yield {"policy": name, "tasks": _tasks(rows), **figures}


def _tasks(rows: list[Row]) -> str:
    return f"{len(grouped(rows, 'task'))} {SPLIT_NAMES[rows[0]['split']]}"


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

    def gathered(self, key: str) -> list[Row]:
        """Returns a list that every evaluation or its training wrote, with the run and the task's baselines added."""
        found = []
        for (method, seed), cell in self.cells.items():
            for entry in cell[key] if key in cell else cell["training"][key]:
                known = self.tasks.get(entry.get("task"), {})
                beside = {column: known.get(column) for column in ("split", *YARDSTICKS)}
                found.append({"suite": self.suite, "method": method, "seed": seed, **beside, **entry})
        return found

    @cached_property
    def all_rows(self) -> list[Row]:
        rows = self.gathered("rows")
        for row in rows:
            if row.get("return") is not None:
                row["success"] = (row.get("success") or 0) if self._reports_success else None
        return rows

    @cached_property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(method for method, _ in self.cells))

    def rows(self, curve: str | None = None) -> list[Row]:
        return [row for row in self.all_rows if row.get("curve") == curve]

    @cached_property
    def measure(self) -> str:
        return measure_of(self.rows())

    @cached_property
    def adapted(self) -> list[Row]:
        return [entry for entry in self.gathered("adapted") if entry["listed"]]

    def evidence(self, method: str, adaptation: str) -> str:
        seen = {e["evidence"] for e in self.adapted if (e["method"], e["adaptation"]) == (method, adaptation)}
        return kind_of(adaptation).evidence or " or ".join(sorted(seen))

    def notices(self) -> list[str]:
        """Returns what training and adaptation decided, without repeats."""
        told = [(method, cell["training"]) for (method, _), cell in self.cells.items()]
        lines = [f"{method}: {line}" for method, record in told for line in (*record["choices"], *record["notices"])]
        for (method, _), entries in grouped(self.adapted, "method", "seed").items():
            for (name, notice), noted in grouped(entries, "adaptation", "notice").items():
                if notice:
                    lines.append(f"{method}, {name} on {len(noted)} of its tasks: {notice}")
            if clipped := sum(entry["clipped"] for entry in entries):
                values = counted(clipped, "demonstrated action value")
                lines.append(f"{method}: {values} had to be clipped to its bounds")
        return list(dict.fromkeys(lines))

    def causes(self, key: str) -> list[str]:
        """Returns the evaluations' distinct reasons for `no_estimate` or `no_cameras`."""
        return list(dict.fromkeys(cell[key] for cell in self.cells.values() if cell[key]))

    def verdicts(self) -> list[str]:
        evidence = {key: self.evidence(*key) for key in grouped(self.rows(), "method", "adaptation")}
        return verdict_lines(self.rows(), self.tasks, self.cells, evidence)

    def _measured(self) -> list[Row]:
        """Returns all that was measured of each policy: its episodes, estimates and checks with no simulator."""
        return [*self.rows(), *self.gathered("estimates"), *self.gathered("checks")]

    def _metrics(self, rows: list[Row]) -> dict[str, float]:
        means = {measure: mean.mean for measure in MEASURES if (mean := estimate(rows, measure))}
        if "return" in means and self.reference["reference_returns"]:
            means["normalised_score"] = normalised_score(means["return"], self.reference["reference_returns"])
        if estimated := _estimated_return(rows):
            means["estimated_return"] = estimated[0]
        return {name: round(value, 4) for name, value in means.items()}

    def metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for (method, split, adaptation), rows in grouped(self._measured(), "method", "split", "adaptation").items():
            metrics.setdefault(method, {}).setdefault(split, {})[adaptation] = self._metrics(rows)
        return metrics

    def _line(self, rows: list[Row], *, is_best: bool) -> dict[str, str]:
        """Returns the table's line for one policy on one split."""
        method, adaptation, means = rows[0]["method"], rows[0]["adaptation"], self._metrics(rows)
        finished, estimated = [each for row in rows for each in row.get("finished", ())], _estimated_return(rows)
        is_within = estimated and "return" in means and abs(means["return"] - estimated[0]) <= estimated[1]
        return {
            "policy": policy_name(adaptation) + BEST * is_best,
            "method": method if len(self.methods) > 1 else "",
            "tasks": _tasks(rows),
            "success": _figure(rows, "success"),
            "finished": f"{fmean(finished):.0%} ({sum(finished)} of {len(finished)})" if finished else "",
            "return": _figure(rows, "return"),
            "estimated return": "{:.1f} ± {:.1f}".format(*estimated) if estimated else "",
            "within the interval": ("yes" if is_within else "no") if estimated and "return" in means else "",
            "D4RL score": f"{means['normalised_score']:.1f}" if "normalised_score" in means else "",
            "action error": _figure(rows, "action_error"),
            "training error": _mean(rows, "training_error", "action_error"),
            "energy score": _mean(rows, "energy_score", "action_error"),
            "saw of the task": self.evidence(method, adaptation),
        }

    def table(self) -> Table:
        """Tabulates, for each split, the policies and then their baselines."""
        lines = []
        for (split,), of_split in sorted(grouped(self._measured(), "split").items()):
            ranked = [(rows[0]["method"], rows[0]["adaptation"]) for rows in candidates(self.rows(), split)]
            for key, rows in grouped(of_split, "method", "adaptation").items():
                lines.append(self._line(rows, is_best=len(ranked) > 1 and key == ranked[0]))
            lines += _baselines(of_split)
        return Table.of(lines)

    def leaderboard(self) -> Table:
        """Tabulates each learner that played, by method and seed."""
        return Table.of(
            {
                "learner": each["learner"],
                "run": f"{each['method']}-{each['seed']}" if len(self.cells) > 1 else "",
                "round": each["stage"],
                "steps": f"{each['steps']:,}",
                "episodes": str(each["episodes"]),
                "success": _mean([each], "success", "success"),
                "return": _mean([each], "mean_return", "return"),
            }
            for each in self.gathered("leaderboard")
        )

    def controllers(self) -> Table:
        """Tabulates each logged controller's cost beside the policy's on the same stretches of the log."""
        return Table.of(
            {
                "controller": each["controller"],
                "run": f"{each['method']}-{each['seed']}" if len(self.cells) > 1 else "",
                "steps": f"{each['steps']:,}",
                "its cost": f"{each['logged']:.3g}",
                "the policy's cost": estimated_cost(each),
            }
            for each in self.gathered("controllers")
        )

    def forecasts(self) -> Table:
        """Tabulates how held-out training tasks went from each kind of evidence, as means over seeds."""
        lines = []
        for (method, evidence, way), own in grouped(self.gathered("forecasts"), "method", "evidence", "way").items():
            named = {"from": evidence, "method": method if len(self.methods) > 1 else "", "by": way}
            means = {name.replace("_", " "): _mean([e["figures"] for e in own], name, name) for name in SHOWN_MEASURES}
            lines.append(named | {"tasks": str(own[0]["tasks"])} | means)
        return Table.of(lines)

    def loss_curves(self) -> dict[str, tuple[list[int], list[float]]]:
        """Returns the loss curves, averaged over blocks of steps, with each phase following on from the last."""
        curves = {}
        for (method, seed), cell in self.cells.items():
            earlier = 0
            for phase, terms in cell["training"]["losses"].items():
                for term, values in terms.items():
                    parts = np.array_split(values, min(len(values), POINTS_A_LOSS_CURVE))
                    steps = earlier + np.cumsum([len(part) for part in parts])
                    curves[f"{method}-{seed}-{phase}-{term}"] = steps.tolist(), [fmean(part) for part in parts]
                earlier += len(values)
        return curves
