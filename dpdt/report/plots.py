"""The report's pictures, as PNG bytes."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped

# Task names are text, never formulas.
matplotlib.rcParams.update({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False})
MARKERS = "osD^v<>P"
LONGEST_LABEL, MOST_LABELS, LETTERS_ACROSS = 27, 55, 80


def new_axes(title: str, x: str, y: str, size: tuple[float, float] = (8, 3.6)) -> Axes:
    axes = Figure(figsize=size, layout="constrained").subplots()
    axes.set(title=title, xlabel=x, ylabel=y.replace("_", " "))
    axes.grid(alpha=0.25)
    return axes


def png(axes: Axes) -> bytes:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize=8)
    image = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(image, format="png", dpi=110, metadata={"Software": None})
    return image.getvalue()


def task_numbers(tasks: Iterable[str]) -> dict[str, str]:
    return {task: f"#{number}" for number, task in enumerate(tasks, start=1)}


def _can_show(text: str) -> bool:
    """matplotlib's own font has no Chinese, for example, and would draw boxes."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    return len(text) <= LONGEST_LABEL and text.isprintable() and all(font.get_char_index(ord(c)) for c in text)


def by_task(rows: Sequence[Row], measure: str, tasks: Mapping[str, Mapping[str, Any]], title: str) -> bytes:
    """Each method and adaptation on each task, beside the data's own return and a random policy's."""
    measured = {row["task"] for row in rows}
    names = [name for name in tasks if name in measured]
    axes = new_axes(title, "", measure, (9, 4.2))
    series = grouped((row for row in rows if row.get(measure) is not None), "method", "adaptation")
    for index, (key, of_series) in enumerate(series.items()):
        means = {task: estimate(each, measure) for (task,), each in grouped(of_series, "task").items()}
        places = np.arange(len(names)) + 0.6 * ((index + 0.5) / len(series) - 0.5)
        values = [mean.mean if (mean := means.get(name)) else np.nan for name in names]
        axes.plot(places, values, MARKERS[index % len(MARKERS)], markersize=5, label=" ".join(key))
    for field, label, colour in (
        ("data_return", "the data", "black"),
        ("random_return", "random policy", "silver"),
    ):
        known = [(place, tasks[name][field]) for place, name in enumerate(names) if tasks[name][field] is not None]
        if measure == "return" and known:
            places, levels = np.array(known).T
            axes.hlines(levels, places - 0.4, places + 0.4, colour, label=label)
    numbers, step = task_numbers(tasks), -(-len(names) // MOST_LABELS)
    labels = [name if _can_show(name) else numbers[name] for name in names]
    is_crowded = len(labels) * max(map(len, labels)) > LETTERS_ACROSS
    axes.set_xticks(range(len(names))[::step], labels[::step], rotation=90 if is_crowded else 0, fontsize=8)
    return png(axes)


def curves(rows: Sequence[Row], measure: str, x: str, series: Sequence[str], title: str, x_label: str) -> bytes:
    """One line for each value of the `series` columns, with the interval over seeds where there is one."""
    axes = new_axes(title, x_label, measure)
    lines = grouped(rows, *series)
    for index, (label, of_series) in enumerate(lines.items()):
        estimates = ((float(at), estimate(each, measure)) for (at,), each in grouped(of_series, x).items())
        places, means, margins = np.array(sorted((at, e.mean, e.margin or 0) for at, e in estimates if e)).T
        marker = MARKERS[index % len(MARKERS)]
        # Side by side, or the last line's intervals would hide the others'.
        aside = (index - (len(lines) - 1) / 2) * 0.008 * np.ptp(places) * margins.any()
        name = " ".join(map(str, label))
        axes.errorbar(places + aside, means, margins, marker=marker, markersize=5, elinewidth=0.7, label=name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return png(axes)


def joints(title: str, names: Sequence[str], lines: Mapping[str, Sequence[Sequence[Sequence[float]]]]) -> bytes:
    """A panel for each joint. By label, lines whose rows hold a step and then each joint's value."""
    across = min(2, len(names))
    down = -(-len(names) // across)
    figure = Figure(figsize=(9, 0.8 + 1.7 * down), layout="constrained")
    figure.suptitle(title)
    panels = [figure.add_subplot(down, across, joint + 1, xlabel="step") for joint in range(len(names))]
    for joint, (axes, name) in enumerate(zip(panels, names, strict=True), start=1):
        axes.set_title(name if _can_show(name) else f"#{joint}", fontsize=9)
        for (label, each), colour in zip(lines.items(), ("black", "tab:orange"), strict=True):
            for number, line in enumerate(map(np.array, each)):
                axes.plot(line[:, 0], line[:, joint], color=colour, linewidth=1.2, label=None if number else label)
    return png(panels[across - 1])


def losses(histories: Mapping[str, tuple[Sequence[int], Sequence[float]]]) -> bytes:
    axes = new_axes("Losses", "step", "loss")
    for label, (steps, values) in histories.items():
        axes.plot(steps, values, linewidth=1, label=label)
    if any(value > 0 for _, values in histories.values() for value in values):
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    return png(axes)
