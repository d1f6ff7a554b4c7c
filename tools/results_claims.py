"""The table that opens docs/results.md: each claim of the paper, its effect here, and the verdict."""

from dpdt.evaluation.layouts import NOT_RUN, ZERO_SHOT, Rows, select
from dpdt.evaluation.statistics import Estimate, estimate, paired_difference
from dpdt.evaluation.tables import Table

Contests = dict[str, tuple[Rows, Rows]]
PRETRAINING, DISTILLATION, ALIGNMENT, BY_TASK = (
    "Pretraining helps", "Distillation helps", "Test-time alignment helps", "Ours: alignment by task helps",
)  # fmt: skip
DECOMPOSITION, LEAD = "Decomposition helps", "DPDT leads zero-shot"
RIVALS = {
    PRETRAINING: "dpdt_wp",
    DISTILLATION: "no teachers",
    ALIGNMENT: "align against none",
    BY_TASK: "match against none",
    DECOMPOSITION: "one prompt",
    LEAD: "the best of five baselines",
}


def verdict(difference: Estimate) -> str:
    if difference.margin is None:
        return "unsettled: one seed"
    if abs(difference.mean) <= difference.margin:
        return "unsettled: the interval holds zero"
    return "held" if difference.mean > 0 else "did not hold"


def _of_methods(rows: Rows) -> Contests:
    aligned, none, matched = (select(rows, method="dpdt", adaptation=name) for name in ("align", "none", "match"))
    return {
        PRETRAINING: (aligned, select(rows, method="dpdt_wp", adaptation="align")),
        ALIGNMENT: (aligned, none),
        BY_TASK: (matched, none),
    }


def _shallow(table1: Rows, table3: Rows) -> Contests:
    def with_parts(decompose: bool, distill: bool) -> Rows:
        return select(table3, {"student.decompose": decompose, "student.distill": distill}, adaptation="align")

    rivals = [select(table1, method=name, adaptation=how) for name, how in ZERO_SHOT.items() if how == "none"]
    best = max(rivals, key=lambda rows: mean.mean if (mean := estimate(rows)) else float("-inf"))
    return _of_methods(table1) | {
        DISTILLATION: (with_parts(True, True), with_parts(True, False)),
        DECOMPOSITION: (with_parts(True, True), with_parts(False, True)),
        LEAD: (select(table1, method="dpdt", adaptation="align"), best),
    }


def _deep(rows: Rows) -> Contests:
    whole, undistilled = (select(rows, {"student.distill": switch}) for switch in (None, False))
    sides = [select(side, method="dpdt", adaptation="align") for side in (whole, undistilled)]
    return _of_methods(whole) | {DISTILLATION: (sides[0], sides[1])}


def claims_table(table1: Rows, table3: Rows, deep: Rows) -> Table:
    settings = {
        "2 blocks, K = 2": _shallow(*(select(rows, suite="cheetah_vel") for rows in (table1, table3))),
        "12 blocks, K = 20": _deep(select(deep, {"data.episodes": 20})),
        "12 blocks, scarce data": _deep(select(deep, {"data.episodes": 2})),
    }
    lines = []
    for claim, rival in RIVALS.items():
        gaps = {name: paired_difference(*contests.get(claim, ([], []))) for name, contests in settings.items()}
        effects = [f"{gap.text(sign='+')} (n={gap.seeds})" if gap else NOT_RUN for gap in gaps.values()]
        verdicts = [f"At {name}, {verdict(gap)}." for name, gap in gaps.items() if gap]
        lines.append([claim, rival, *effects, " ".join(verdicts)])
    return Table(["claim", "against", *settings, "verdict"], lines)
