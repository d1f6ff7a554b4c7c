"""The results page's tables of new skills, and of learning from rollouts."""

from collections.abc import Sequence

from dpdt.evaluation.rows import OFFICIAL_ML, Row
from dpdt.evaluation.statistics import estimate, grouped, paired_difference
from dpdt.report.paper_tables import NOT_RUN
from dpdt.report.tables import Table

SEES = {
    ("scratch", 1): "1 demonstration, and no other task",
    ("scratch", 5): "5 demonstrations, and no other task",
    (OFFICIAL_ML, 0): "rewards of 10 own rollouts at the same goal",
}
# With and without: an adaptation, its episodes, and a variant of tools/transfer.py.
CLAIMS = {
    "GPT-2's pretraining": (("finetune", 1, "gpt2"), ("finetune", 1, "random_gpt2")),
    "teachers and distillation": (("finetune", 1, "default"), ("finetune", 1, "no_teachers")),
    "align": (("align", 1, "default"), ("none", 0, "default")),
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


def _gain(rows: Sequence[Row], ours: tuple[str, int, str], theirs: tuple[str, int, str]) -> str:
    gap = paired_difference(part(rows, "ml45", *ours), part(rows, "ml45", *theirs), "success")
    return f"{gap.text('success', '+')} (n={gap.seeds})" if gap else NOT_RUN


def transfer(rows: Sequence[Row]) -> dict[str, str]:
    suites = [suite for (suite,) in grouped(rows, "suite")]
    lines = [[name, saw, *(rate(part(rows, s, name, count)) for s in suites)] for (name, count), saw in SEES.items()]
    one, five = (_gain(rows, ("finetune", count, "default"), ("scratch", count, "default")) for count in (1, 5))
    lead = (
        f"On `ml45`, that release's `finetune` led `scratch` by {one} with one demonstration, "
        f"and by {five} with five. The differences are paired by seed."
    )
    claims = [
        [claim, *(rate(part(rows, "ml45", *side)) for side in sides), _gain(rows, *sides)]
        for claim, sides in CLAIMS.items()
    ]
    return {
        "scores": Table(["adaptation", "sees", *suites], lines).markdown(),
        "lead": lead,
        "claims": Table(["component", "with", "without", "gain, paired by seed"], claims).markdown(),
    }


def flywheel(rows: Sequence[Row]) -> dict[str, str]:
    cells = grouped(rows, "suite", "adaptation")
    lines = [
        [words, *(rate(cells.get((s, name), [])) for s in ("pusht", "ml45"))] for name, words in LEARNS_FROM.items()
    ]
    return {"scores": Table(["policy", "pusht", "ml45"], lines).markdown()}
