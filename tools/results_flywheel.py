"""The results page's table of learning from rollouts."""

from collections.abc import Sequence

from dpdt.evaluation.rows import Row
from dpdt.evaluation.statistics import grouped
from dpdt.report.paper_tables import NOT_RUN
from dpdt.report.tables import Table
from tools.results_adaptation import cell

LEARNS_FROM = {
    "before": "before",
    "improve": "improve, on its own rollouts",
    "from_failures": "the same, with improve.from_failures: true",
    "corrections": "improve, on 20 corrected episodes",
    "demonstrations": "20 new demonstrations",
}


def scores(rows: Sequence[Row]) -> str:
    cells, suites = grouped(rows, "suite", "adaptation"), [suite for (suite,) in grouped(rows, "suite")]
    run = {name: words for name, words in LEARNS_FROM.items() if any((suite, name) in cells for suite in suites)}
    lines = [[words, *(cell(cells.get((s, name), [])) or NOT_RUN for s in suites)] for name, words in run.items()]
    return Table(["policy", *suites], lines).markdown()
