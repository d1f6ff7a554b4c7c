"""A spreadsheet's last row of sums or means."""

import re
from collections.abc import Sequence

from data_prep.checks.notices import Fault

TOTALS = Fault("a row of totals was left out", "remove it from the file")
WORD = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def is_totals(cells: Sequence[str], above: Sequence[str] = ()) -> bool:
    """A task that is called `sum` stands in the row above too."""
    return any(WORD.fullmatch(cell.strip(' "')) and cell not in above for cell in cells)
