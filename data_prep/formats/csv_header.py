"""The line of a CSV file that names its columns. Loggers and spreadsheets put other lines above it."""

import csv
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from data_prep.formats.base import Reading
from data_prep.formats.fields import choose_fields
from dpdt.config.schema import ReadOptions
from dpdt.errors import DpdtError

SEPARATORS = ",;\t"
LONGEST_LINE, LINES_LOOKED_AT = 2**20, 60
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# `1,200` could be either kind of number, and so proves nothing.
DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    # How many lines come before the first row.
    lines: int
    has_decimal_commas: bool


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _split(line: str) -> tuple[list[str], str]:
    # Decimal commas can outnumber the semicolons between them, but only in a line of numbers.
    for separator in SEPARATORS[::-1]:
        if len(cells := _cells(line, separator)) > 1 and all(map(NUMBER.fullmatch, cells)):
            return cells, separator
    separator = max(SEPARATORS, key=line.count)
    return _cells(line.lstrip().removeprefix("#"), separator), separator


def _names_the_fields(names: list[str], options: ReadOptions) -> bool:
    with suppress(DpdtError):
        return bool(choose_fields(dict.fromkeys(names, ()), Reading(options)))
    return False


def find_header(path: Path, options: ReadOptions) -> Header:
    """The fullest of the opening lines that names the fields. With none, columns are known by their places, from 1."""
    with path.open(encoding="utf-8-sig") as file:
        numbered = enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1)
        lines = dict(islice(((number, line) for number, line in numbered if line.strip()), LINES_LOOKED_AT))
    split = {number: _split(line) for number, line in lines.items()}
    widths = {number: sum(map(bool, cells)) for number, (cells, _) in split.items()}
    numeric = next((n for n, (cells, _) in split.items() if widths[n] > 1 and all(map(NUMBER.fullmatch, cells))), None)
    opening = [number for number in split if widths[number] > 1 and (numeric is None or number <= numeric)]
    if not opening:
        raise DpdtError("no line lists column names; separate them with commas, semicolons or tabs")
    named = [number for number in opening if _names_the_fields(split[number][0], options)]
    number = max(named or opening, key=widths.__getitem__)
    names, separator = split[number]
    if not named and number == numeric and all(len(split[n][0]) != len(names) for n in opening[:-1]):
        names, number = [str(place + 1) for place in range(len(names))], number - 1
        if not (options.state_keys and options.action_keys):
            raise DpdtError(
                f"the header is missing: line {numeric} holds only numbers; add a line of column names, or give "
                f"their places from 1 to {len(names)}, as in --state-keys 1,2 --action-keys 3 --episode-key 4"
            )
    cells = [cell for n, line in lines.items() if n > number for cell in _cells(line, separator)]
    if not cells:
        raise DpdtError("there are no rows below the column names; record it again or remove it")
    has_points = any("." in cell and NUMBER.fullmatch(cell) for cell in cells)
    return Header(names, separator, number, any(map(DECIMAL_COMMA.fullmatch, cells)) and not has_points)
