"""The results page's tables of new skills, and of learning from rollouts."""

from collections.abc import Sequence
from statistics import fmean

from dpdt.evaluation.rows import OFFICIAL_ML, Row
from dpdt.evaluation.statistics import estimate, grouped, interval, paired_difference
from dpdt.report.paper_tables import NOT_RUN
from dpdt.report.tables import Table

SEES = {
    ("none", 0): "nothing",
    ("align", 1): "states of 1 episode",
    ("match", 1): "states of 1 episode",
    ("imitate", 1): "states of 1 episode",
    ("finetune", 1): "1 demonstration",
    ("scratch", 1): "1 demonstration, and no other task",
    ("finetune", 5): "5 demonstrations",
    ("scratch", 5): "5 demonstrations, and no other task",
    (OFFICIAL_ML, 0): "rewards of 10 own rollouts at the same goal",
}
LEARNS_FROM = {
    "before": "before",
    "improve": "improve, on 600 rollouts (PushT) or 100 a task",
    "own_successes": "cloning the successes among them",
    "corrections": "improve, on 20 corrected episodes",
    "demonstrations": "20 new demonstrations",
}


def rate(rows: Sequence[Row]) -> str:
    return f"{found.percent()} (n={found.seeds})" if (found := estimate(rows, "success")) else NOT_RUN


def part(rows: Sequence[Row], suite: str, name: str, count: int, variant: str = "default") -> list[Row]:
    wanted = suite, variant, name, count
    return [row for row in rows if (row["suite"], row["variant"], row["adaptation"], int(row["budget"] or 0)) == wanted]


def transfer(rows: Sequence[Row]) -> dict[str, str]:
    runs = list(grouped(rows, "suite", "variant"))[::-1]
    lines = [
        [name, saw, *(rate(part(rows, suite, name, count, variant)) for suite, variant in runs)]
        for (name, count), saw in SEES.items()
    ]
    header = ["adaptation", "sees", *(suite + f", {variant}" * (variant != "default") for suite, variant in runs)]
    gaps = [
        paired_difference(*(part(rows, "ml45", n, count) for n in ("finetune", "scratch")), "success")
        for count in (1, 5)
    ]
    one, five = (gap.text("success", "+") if gap else NOT_RUN for gap in gaps)
    lead = (
        f"On `ml45`, `finetune` less `scratch`, paired by seed, is {one} with one demonstration and {five} with five."
    )
    return {"scores": Table(header, lines).markdown(), "lead": lead}


def _balanced_accuracy(rows: Sequence[Row], *, by_clock: bool) -> str:
    def of_seed(each: Sequence[Row]) -> float:
        sounded = [int(row["steps"]) > 200 if by_clock else row["alarm"] == "1" for row in each]
        right = [{"success": row["success"], "is": on != row["success"]} for row, on in zip(each, sounded, strict=True)]
        return fmean(fmean(row["is"] for row in side) for side in grouped(right, "success").values())

    found = interval([of_seed(each) for each in grouped(rows, "seed").values()])
    return found.percent() if found else NOT_RUN


def flywheel(rows: Sequence[Row]) -> dict[str, str]:
    cells = grouped(rows, "suite", "adaptation")
    lines = [
        [words, *(rate(cells.get((s, name), [])) for s in ("pusht", "ml45"))] for name, words in LEARNS_FROM.items()
    ]
    ours, clock = (_balanced_accuracy(cells.get(("pusht", "improve"), []), by_clock=each) for each in (False, True))
    alarm = (
        f"In the improved PushT policies' episodes, the alarm's balanced accuracy by step 200 of 300 is {ours}. "
        f"A mere clock, which sounds in every episode that is still running then, has {clock}."
    )
    return {"scores": Table(["policy", "pusht", "ml45"], lines).markdown(), "alarm": alarm}
