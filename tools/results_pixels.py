"""The results page's tables of policies from pixels."""

from collections.abc import Sequence

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import estimate, grouped
from dpdt.report.paper_tables import NOT_RUN
from dpdt.report.tables import Table
from tools.gauntlet.summary import seconds

AS_RECORDED = "as recorded"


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
    return Table(header, lines).without_empty_columns().markdown()


def views(rows: Sequence[Row]) -> str:
    """Returns the share of the score that is kept with each altered view, from the same initial states."""
    changed = [row for row in rows if row["view"] != AS_RECORDED]
    starts = set(grouped(changed, "seed", "episode"))
    plain = [row for row in part(rows, "pusht") if (row["seed"], row["episode"]) in starts]
    kept = {view: estimate(each).mean / estimate(plain).mean for (view,), each in grouped(changed, "view").items()}
    return ", ".join(f"{share:.0%} {view}" for view, share in kept.items()) or NOT_RUN


TABLES = (scores, views)
