"""The results page's tables of the zoo, and of the verdicts on its policies."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import grouped
from dpdt.report.tables import Table

# By a column's title, its method and tag.
LEARNERS = {
    "dpdt": ("dpdt", ""),
    "dpdt, given the simulator": ("dpdt_env", ""),
    "mlp": ("mlp", ""),
    "chunked MLP": ("prototype", ""),
}
# By a band of scores, its least.
BANDS = {"over 80%": 0.801, "10% to 80%": 0.1, "under 10%": float("-inf")}


def mean(rows: Sequence[Row], column: str = "score") -> float:
    return fmean(float(row[column]) for row in rows)


def _of(rows: Sequence[Row], method: str, tag: str) -> list[Row]:
    return [row for row in rows if (row["method"], row["tag"]) == (method, tag)]


def means(rows: Sequence[Row], half: str) -> dict[str, str]:
    """Returns the mean score over the half's logs, for each learner that ran on all of them."""
    own = [row for row in rows if row["half"] == half]
    by_log = {title: grouped(_of(own, *key), "suite").values() for title, key in LEARNERS.items()}
    count = len(grouped(own, "suite"))
    return {title: f"{fmean(map(mean, logs)):.2f}" for title, logs in by_log.items() if count and len(logs) == count}


def summary(rows: Sequence[Row]) -> str:
    halves = {half: means(rows, half) for half in ("sealed", "open")}
    shared = [title for title in LEARNERS if all(title in each for each in halves.values())]
    lines = [[f"the {half} half", *(each[title] for title in shared)] for half, each in halves.items()]
    return Table(["logs", *shared], lines).markdown()


def scores(rows: Sequence[Row], half: str) -> str:
    lines = []
    for (log, kind), own in grouped([row for row in rows if row["half"] == half], "suite", "kind").items():
        lines.append([log, kind, *(f"{mean(e):.2f}" if (e := _of(own, *key)) else "" for key in LEARNERS.values())])
    lines.sort(key=lambda line: line[1])
    lines.append(["mean", "", *(means(rows, half).get(title, "") for title in LEARNERS)])
    return Table(["log", "kind", *LEARNERS], lines).without_empty_columns().markdown()


def square(rows: Sequence[Row]) -> str:
    lines, played = [], [row for row in rows if row["suite"] == "square"]
    for title, key in LEARNERS.items():
        if own := _of(played, *key):
            seeds = ", ".join(f"{mean(each):.0%}" for each in grouped(own, "seed").values())
            lines.append([title, f"{mean(own):.0%}", seeds, f"{mean(own, 'cpu_seconds'):.0f}"])
    return Table(["learner", "success", "by seed", "seconds"], lines).markdown()


def on_square(rows: Sequence[Row]) -> str:
    own = [row for row in _of(rows, "dpdt", "") if row["suite"] == "square"]
    return f"{mean(own):.0%} (n={len(grouped(own, 'seed'))})"


def verdicts(rows: Sequence[Row]) -> str:
    """Counts the verdicts on the policies that were trained with no simulator, by their true scores.

    The sealed half is left out, since its verdicts are of earlier code.
    """
    ours = [row for row in rows if row["method"] == "dpdt" and row["half"] != "sealed"]
    counts = Counter[tuple[str, str]]()
    for own in grouped(ours, "suite", "tag", "seed").values():
        band = next(name for name, least in BANDS.items() if mean(own) >= least)
        counts[own[0]["verdict"].removeprefix("Verdict: ").rstrip("."), band] += 1
    lines = [[said, *(str(counts[said, band]) for band in BANDS)] for said in sorted({said for said, _ in counts})]
    return Table(["verdict", *(f"policies that score {band}" for band in BANDS)], lines).markdown()
