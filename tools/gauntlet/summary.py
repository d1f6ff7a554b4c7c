"""The gauntlet's rows as tables, and as a plot of score against time."""

import math
from collections.abc import Sequence
from statistics import fmean

from matplotlib.figure import Figure

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped, yardstick
from dpdt.report.plots import MARKERS, png
from dpdt.report.tables import Table
from tools.gauntlet.logs import LOGS
from tools.gauntlet.spoiling import SPOILS

COLUMNS = (
    "times", "cpu_seconds", "training_steps", "data_return", "holding_error", "replanning_step", "freezes",
    "learner", "processor", "commit",
)  # fmt: skip
RIVALS = ("quick", "mlp", "d3rlpy_bc", "d3rlpy_iql", "d3rlpy_td3bc", "lerobot_dp", "random")


def of(rows: Sequence[Row], log: str, learner: str = "dpdt", times: float = 1) -> list[Row]:
    return [row for row in rows if (row["suite"], row["method"], float(row["times"])) == (log, learner, times)]


def _mean(rows: Sequence[Row], column: str) -> float:
    return fmean(float(row[column] or 0) for row in rows)


def seconds(rows: Sequence[Row]) -> float:
    return _mean(rows, "cpu_seconds")


def cell(rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    measure = LOGS[rows[0]["suite"]].measure
    found = estimate(rows, measure)
    return f"{found.percent() if measure == 'success' else found.text(measure)} (n={found.seeds})"


def scores(rows: Sequence[Row]) -> Table:
    lines = []
    for name, log in LOGS.items():
        if (ours := of(rows, name)) and log.measure != "action_error" and "+" not in name:
            data = yardstick(ours, "data_return") if log.measure == "return" else ""
            others = [cell(of(rows, name, learner)) for learner in RIVALS]
            run = [ours[0]["commit"], ours[0]["learner"], f"{seconds(ours):.0f}"]
            lines.append([name, log.what, data, *run, cell(ours), *others])
    header = ["log", "holds", "its return", "commit", "learner", "seconds", "dpdt", *RIVALS]
    return Table(header, lines).without_empty_columns()


def recorded(rows: Sequence[Row]) -> Table:
    lines = []
    for name, log in LOGS.items():
        if (ours := of(rows, name)) and log.measure == "action_error":
            seeds = grouped(ours, "seed").values()
            under = f"{1 - _mean(ours, 'action_error') / _mean(ours, 'holding_error'):.0%}"
            frozen = f"{sum(_mean(each, 'freezes') > 0 for each in seeds)} of {len(seeds)}"
            step = f"{max(_mean(each, 'replanning_step') for each in seeds):.2f}"
            lines.append([name, log.what, f"{seconds(ours):.0f}", cell(ours), under, frozen, step])
    header = ["held-out error", "under holding the pose", "seeds that freeze", "step at a re-planning"]
    return Table(["log", "holds", "seconds", *header], lines)


def spoiled(rows: Sequence[Row]) -> Table:
    lines = [[name, *(cell(of(rows, f"{name}{how}")) for how in ("", *(f"+{n}" for n in SPOILS)))] for name in LOGS]
    return Table(["log", "clean", *SPOILS], [line for line in lines if any(line[2:])])


def other_times(rows: Sequence[Row]) -> Table:
    runs = grouped([row for row in rows if float(row["times"]) != 1], "suite", "times")
    learners, lines = ("dpdt", *RIVALS), []
    for (name, times), each in runs.items():
        cells = [cell(of(each, name, learner, float(times))) for learner in learners]
        lines.append(
            [name, f"{seconds(each):.0f}", *cells, f"{cell(of(rows, name))} in {seconds(of(rows, name)):.0f} s"]
        )
    return Table(["log", "seconds", *learners, "dpdt's default"], lines).without_empty_columns()


TABLES = (scores, recorded, spoiled, other_times)


def plot(rows: Sequence[Row]) -> bytes:
    """A panel for each log that a peer has run on."""
    learners = ("dpdt", *RIVALS[:-1])
    names = [name for name in LOGS if any(of(rows, name, peer) for peer in learners[1:])] or [rows[0]["suite"]]
    figure = Figure(figsize=(9, 2.2 * math.ceil(len(names) / 3)), layout="constrained")
    for place, name in enumerate(names, 1):
        measure = LOGS[name].measure
        axes = figure.add_subplot(math.ceil(len(names) / 3), 3, place, title=name, xlabel="CPU seconds", ylabel=measure)
        for learner, marker in zip(learners, MARKERS, strict=False):
            runs = grouped([row for row in rows if (row["suite"], row["method"]) == (name, learner)], "times").values()
            points = sorted((seconds(each), estimate(each, measure).mean) for each in runs)
            axes.semilogx([x for x, _ in points], [y for _, y in points], marker=marker, label=learner)
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    return png(axes)
