"""Renders tables for the terminal, Markdown and LaTeX. Cells are escaped, so that they stay text in each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

MOST_LISTED = 6
_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}",
    **{sign: "\\" + sign for sign in "&%$#_{}"},
}  # fmt: skip


def markdown_text(text: str) -> str:
    # An underscore within a word means nothing to Markdown, and names are easier to read without the escape.
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in " ".join(text.split()))


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    @staticmethod
    def of(lines: Iterable[Mapping[str, str]]) -> "Table":
        """Builds a table from each line's cells by heading, and leaves out the columns that are empty."""
        lines = list(lines)
        header = list(dict.fromkeys(heading for line in lines for heading in line))
        return Table(header, [[line.get(heading, "") for heading in header] for line in lines]).without_empty_columns()

    def without_empty_columns(self) -> "Table":
        kept = [index for index in range(len(self.header)) if any(row[index] for row in self.rows)]
        return Table([self.header[index] for index in kept], [[row[index] for index in kept] for row in self.rows])

    def markdown(self) -> str:
        lines = [[markdown_text(cell) for cell in line] for line in (self.header, *self.rows)]
        lines.insert(1, ["---"] * len(self.header))
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """Returns the table as LaTeX, which needs the booktabs package."""
        header, *body = (" & ".join(map(latex_text, line)) + r" \\" for line in (self.header, *self.rows))
        begin = rf"\begin{{tabular}}{{{'l' * len(self.header)}}}"
        return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def print_table(table: Table) -> None:
    shown = RichTable(*table.header, box=box.SIMPLE_HEAD, pad_edge=False)
    for row in table.rows:
        shown.add_row(*row)
    for column in shown.columns:
        column.overflow = "fold"
    console = Console(markup=False, highlight=False, emoji=False)
    # A log has no width to fit, and a cut figure would be a wrong one.
    console.width = max(console.width if console.is_terminal else 200, 80)
    console.print(shown)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str]) -> str:
    *first, last = (
        names if len(names) <= MOST_LISTED else [*names[: MOST_LISTED - 1], f"{len(names) - MOST_LISTED + 1} more"]
    )
    return f"{', '.join(first)} and {last}" if first else last
