"""Measures transfer to new tasks: it compares an adaptation with `scratch`, by the number of demonstrations."""

from collections.abc import Sequence

import numpy as np

from dpdt.evaluation.rows import Row, sign_of
from dpdt.evaluation.statistics import estimate, figure_text, grouped
from dpdt.report.tables import counted


def _adaptation(rows: Sequence[Row]) -> str:
    """Returns the adaptation to compare: `follow`, the default for demonstrations, if it ran, or else `finetune`."""
    return "follow" if any(row["adaptation"] == "follow" for row in rows) else "finetune"


def beside_scratch(rows: Sequence[Row]) -> list[Row]:
    """Returns the adaptation's and `scratch`'s rows on new tasks, for the first method that has both."""
    for own in grouped((row for row in rows if row["split"] == "unseen"), "method").values():
        sides = _adaptation(own), "scratch"
        if len(grouped(wanted := [row for row in own if row["adaptation"] in sides], "adaptation")) == 2:
            return wanted
    return []


def _curve(rows: Sequence[Row], adaptation: str, measure: str) -> dict[int, float]:
    by_count = grouped((row for row in rows if row["adaptation"] == adaptation), "budget")
    return dict(sorted((int(n), mean.mean) for (n,), each in by_count.items() if (mean := estimate(each, measure))))


def worth(rows: Sequence[Row], measure: str) -> list[str]:
    """Returns a sentence for each number of demonstrations, interpolating between the counts that `scratch` had."""
    tuned, alone = (_curve(rows, name, measure) for name in (_adaptation(rows), "scratch"))
    counts, levels = list(alone), np.maximum.accumulate([sign_of(measure) * mean for mean in alone.values()])
    lines, opening = [], "the other tasks were worth"
    for count in sorted(tuned.keys() & alone.keys()):
        level = sign_of(measure) * tuned[count]
        if level <= levels[counts.index(count)]:
            value = f"{opening} nothing"
        elif level <= levels[-1]:
            value = f"{opening} about {np.interp(level, levels, counts) - count:.1f} more demonstrations"
        elif count < counts[-1]:
            value = f"{opening} over {counted(counts[-1] - count, 'more demonstration')}"
        else:
            value = "the other tasks helped, by more than these counts can measure"
        ours, theirs = (figure_text(curve[count], measure) for curve in (tuned, alone))
        figures = f"{measure.replace('_', ' ')} is {ours} after {_adaptation(rows)} and {theirs} from scratch"
        lines.append(f"With {counted(count, 'demonstration')}, {figures}: {value}.")
    return lines
