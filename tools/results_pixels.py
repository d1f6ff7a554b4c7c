"""The results page's tables of policies from pixels."""

from collections.abc import Sequence
from statistics import fmean

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report.paper_tables import NOT_RUN
from dpdt.report.tables import Table
from tools.gauntlet.summary import seconds

AS_RECORDED = "as recorded"
# MT50's tiers of difficulty, as LeRobot's evaluation has them. Every other task is easy.
TIERS = {
    "medium": (
        "basketball", "bin-picking", "box-close", "coffee-pull", "coffee-push", "hammer", "peg-insert-side",
        "push-wall", "soccer", "sweep", "sweep-into",
    ),
    "hard": ("assembly", "hand-insert", "pick-out-of-hole", "pick-place", "push", "push-back"),
    "very hard": ("disassemble", "pick-place-wall", "shelf-place", "stick-pull", "stick-push"),
}  # fmt: skip


def part(rows: Sequence[Row], suite: str, variant: str = "default", view: str = AS_RECORDED) -> list[Row]:
    return list(grouped(rows, "suite", "variant", "view").get((suite, variant, view), []))


def figure(rows: Sequence[Row], measure: str) -> str:
    found = estimate(rows, measure)
    return (found.percent() if measure == "success" else found.text(measure)) if found else ""


def _under_holding(rows: Sequence[Row]) -> str:
    if rows[0]["action_error"] is None:
        return ""
    return f"{1 - sum(row['action_error'] for row in rows) / sum(float(row['holding_error']) for row in rows):.0%}"


def scores(rows: Sequence[Row]) -> str:
    lines = []
    for key, each in grouped([row for row in rows if row["view"] == AS_RECORDED], "suite", "variant").items():
        measured = figure(each, "return"), figure(each, "success"), _under_holding(each)
        lines.append([*key, f"{seconds(each):.0f}", str(len(grouped(each, "seed"))), *measured])
    header = ["log", "learner", "seconds", "n", "score", "success", "error below holding the pose"]
    return Table(header, lines).markdown()


def views(rows: Sequence[Row]) -> str:
    """Returns the share of the score that is kept with each altered view, from the same initial states."""
    changed = [row for row in rows if row["view"] != AS_RECORDED]
    starts = set(grouped(changed, "seed", "episode"))
    plain = [row for row in part(rows, "pusht") if (row["seed"], row["episode"]) in starts]
    kept = {view: estimate(each).mean / estimate(plain).mean for (view,), each in grouped(changed, "view").items()}
    return ", ".join(f"{share:.0%} {view}" for view, share in kept.items()) or NOT_RUN


def tiers(rows: Sequence[Row]) -> dict[str, str]:
    of_task = {f"{task}-v3": tier for tier, tasks in TIERS.items() for task in tasks}
    marked = grouped([row | {"tier": of_task.get(row["task"], "easy")} for row in part(rows, "mt50")], "tier")
    if not marked:
        return {"mean": NOT_RUN, "each": NOT_RUN}
    rates = {tier: estimate(marked[tier,], "success").mean for tier in ("easy", *TIERS)}
    return {"mean": f"{fmean(rates.values()):.1%}", "each": ", ".join(f"{n} {rate:.0%}" for n, rate in rates.items())}


TABLES = (scores, views, tiers)
