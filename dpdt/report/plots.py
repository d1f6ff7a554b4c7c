"""Draws the report's plots as PNG bytes."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dpdt.data.frames import decoded
from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped

# Task names are text, never formulas.
matplotlib.rcParams.update({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
MARKERS = "osD^v<>P"
LONGEST_LABEL, MOST_LABELS, LONGEST_ENTRY_OF_TWO = 22, 55, 20
# In inches. Across a phone's 360 pixels, text of 10 points is then 12 pixels high.
WIDTH, DPI = 4.2, 170
BESIDE = {"data": ("the data", "black"), "random": ("random actions", "silver")}


def new_axes(title: str, x: str, y: str, height: float = 2.9) -> Axes:
    axes = Figure(figsize=(WIDTH, height), layout="constrained").subplots()
    axes.set(title=title, xlabel=x.replace("_", " "), ylabel=y.replace("_", " "))
    axes.grid(alpha=0.25)
    return axes


def png(axes: Axes) -> bytes:
    """Returns the figure as a PNG, made taller to fit its legend below."""
    figure, (handles, labels) = axes.figure, axes.get_legend_handles_labels()
    assert isinstance(figure, Figure)
    if labels:
        columns = 2 if max(map(len, labels)) <= LONGEST_ENTRY_OF_TWO else 1
        figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(labels) // columns))
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=DPI, metadata={"Software": None})
    return image.getvalue()


def task_numbers(tasks: Iterable[str]) -> dict[str, str]:
    return {task: f"#{number}" for number, task in enumerate(tasks, start=1)}


def _can_show(text: str) -> bool:
    """Returns whether a label is short and can be drawn. matplotlib's own font has no Chinese, for example."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return len(text) <= LONGEST_LABEL and text.isprintable() and all(font.get_char_index(ord(c)) for c in text)


def by_task(rows: Sequence[Row], measure: str, tasks: Mapping[str, Mapping[str, Any]], title: str) -> bytes:
    """Plots each `policy` on each task, beside the data and random actions."""
    measured = {row["task"] for row in rows}
    names = [name for name in tasks if name in measured]
    series = grouped(rows, "policy")
    height = max(0.17, 0.08 * min(len(series), 8)) * min(len(names), MOST_LABELS)
    axes = new_axes(title, measure, "", 1.2 + max(0.7, height))
    for index, ((label,), of_series) in enumerate(series.items()):
        means = {task: estimate(each, measure) for (task,), each in grouped(of_series, "task").items()}
        places = np.arange(len(names)) + 0.7 * ((index + 0.5) / len(series) - 0.5)
        values = [mean.mean if (mean := means.get(name)) else np.nan for name in names]
        axes.plot(values, places, MARKERS[index % len(MARKERS)], markersize=5, label=label, zorder=3)
    for whose, (label, colour) in BESIDE.items():
        levels = np.array([tasks[name].get(f"{whose}_{measure}") for name in names], dtype=float)
        if len(known := np.flatnonzero(np.isfinite(levels))):
            axes.vlines(levels[known], known - 0.4, known + 0.4, colour, label=label, linewidth=2)
    numbers, step = task_numbers(tasks), -(-len(names) // MOST_LABELS)
    labels = [name if _can_show(name) else numbers[name] for name in names]
    axes.set_yticks(range(len(names))[::step], labels[::step])
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    if measure == "success":
        axes.set_xticks([0, 0.5, 1], ["0%", "50%", "100%"])
        axes.set_xlim(-0.05, 1.05)
    return png(axes)


def curves(rows: Sequence[Row], measure: str, x: str, series: str, title: str, x_label: str) -> bytes:
    """Plots a line for each value of the `series` column, with the interval over seeds where there is one."""
    axes = new_axes(title, x_label, measure)
    lines = grouped(rows, series)
    for index, ((name,), of_series) in enumerate(lines.items()):
        estimates = ((float(at), estimate(each, measure)) for (at,), each in grouped(of_series, x).items())
        places, means, margins = np.array(sorted((at, e.mean, e.margin or 0) for at, e in estimates if e)).T
        marker = MARKERS[index % len(MARKERS)]
        # Side by side, or the last line's intervals would hide the others'.
        aside = (index - (len(lines) - 1) / 2) * 0.008 * np.ptp(places) * margins.any()
        axes.errorbar(places + aside, means, margins, marker=marker, markersize=5, elinewidth=0.7, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return png(axes)


def joints(title: str, names: Sequence[str], lines: Mapping[str, Sequence[Sequence[Sequence[float]]]]) -> bytes:
    """Plots a panel for each joint. `lines` maps a label to lines whose rows hold a step and each joint's value."""
    across = min(2, len(names))
    down = -(-len(names) // across)
    figure = Figure(figsize=(WIDTH, 0.6 + 1.4 * down), layout="constrained")
    figure.suptitle(title)
    panels = [figure.add_subplot(down, across, joint + 1, xlabel="step") for joint in range(len(names))]
    for joint, (axes, name) in enumerate(zip(panels, names, strict=True), start=1):
        axes.set_title(name if _can_show(name) else f"#{joint}", fontsize=10)
        for (label, each), colour in zip(lines.items(), ("black", "tab:orange"), strict=True):
            for number, line in enumerate(map(np.array, each)):
                axes.plot(line[:, 0], line[:, joint], color=colour, linewidth=1.2, label=None if number else label)
    return png(panels[0])


def saliency(camera: str, shown: Sequence[tuple[bytes, Sequence]], most: float) -> bytes:
    """Plots each image above a copy with its saliency map laid over. A change of `most` is opaque."""
    figure = Figure(figsize=(WIDTH, 0.5 + 2 * WIDTH / len(shown)), layout="constrained")
    figure.suptitle(f"Where the policy looks: {camera}")
    panels = figure.subplots(2, len(shown), squeeze=False)
    for column, (content, changes) in zip(panels.T, shown, strict=True):
        for axes in column:
            drawn = axes.imshow(decoded(content))
            axes.set_axis_off()
        tint = np.dstack([np.broadcast_to([1, 0, 1], (*np.shape(changes), 3)), 0.85 * np.divide(changes, most or 1)])
        column[1].imshow(tint, extent=drawn.get_extent(), interpolation="bilinear")
    return png(panels[0, 0])


def losses(histories: Mapping[str, tuple[Sequence[int], Sequence[float]]]) -> bytes:
    axes = new_axes("Losses", "step", "loss")
    for label, (steps, values) in histories.items():
        axes.plot(steps, values, linewidth=1, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if any(value > 0 for _, values in histories.values() for value in values):
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    return png(axes)
