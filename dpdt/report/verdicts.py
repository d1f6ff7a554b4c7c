"""A run's results in sentences: which policy is best, and whether it is any good."""

from collections.abc import Sequence
from statistics import fmean

from dpdt.evaluation.rows import YARDSTICKS, Row, sign_of
from dpdt.evaluation.statistics import estimate, grouped

YARDSTICK_ROWS = ("repeat_last", "hold_pose", "nearest_task")


def yardstick(rows: Sequence[Row], column: str) -> float | None:
    """Each task counts equally, as in a return."""
    values = [of_task[0].get(column) for of_task in grouped(rows, "task").values()]
    return None if None in values or "" in values else fmean(float(str(value)) for value in values)


def yardstick_texts(rows: Sequence[Row]) -> list[str]:
    return ["" if (level := yardstick(rows, column)) is None else f"{level:.1f}" for column in YARDSTICKS]


def verdicts(rows: Sequence[Row], measure: str) -> list[str]:
    sentences, sign = [], sign_of(measure)
    for (split,), of_split in sorted(grouped(rows, "split").items(), reverse=True):
        groups = grouped(of_split, "method", "adaptation")
        means = {key: mean for key, group in groups.items() if (mean := estimate(group, measure))}
        policies = [key for key in means if key[1] not in YARDSTICK_ROWS]
        if not policies:
            continue
        best = max(policies, key=lambda key: sign * means[key].mean)
        words = measure.replace("_", " ")
        sentence = f"On {split} tasks the best is {' with '.join(best)}: {words} {means[best].text(measure)}"
        data = {key: yardstick(groups[key], "data_return") for key in policies if measure == "return"}
        if (level := data.get(best)) is not None:
            relation = "worse than" if means[best].mean < level else "at least as good as"
            sentence += f", which is {relation} its data ({level:.1f})"
        elif repeated := means.get((best[0], "repeat_last")):
            sentence += f", where repeating the last action gives {repeated.text(measure)}"
        sentences.append(sentence + ".")
        if held := means.get((best[0], "hold_pose")):
            relation = "better than" if means[best].mean < held.mean else "no better than standing still, that is,"
            sentences.append(f"That is {relation} holding the pose ({held.text(measure)}).")
        worse = [key for key, own in data.items() if own is not None and means[key].mean < own and key != best]
        if worse:
            sentences.append(f"Worse than their data on {split} tasks: {', '.join(map(' with '.join, worse))}.")
    return sentences
