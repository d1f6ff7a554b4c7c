"""Tables for the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from dpdt.evaluation.tables import Table


def print_table(table: Table) -> None:
    shown = RichTable(*table.header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in table.rows:
        shown.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    # A log has no width to fit, and a cut figure would be a wrong one.
    console.width = max(console.width if console.is_terminal else 200, 80)
    console.print(shown)
