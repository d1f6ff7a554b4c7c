"""Reads a CSV table in UTF-8: a line of column names, then one row per step."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from itertools import chain, islice, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from data_prep.formats.arrow_columns import block_of
from data_prep.formats.base import Episodes, Fault, Reading
from data_prep.formats.boundaries import split_episodes
from data_prep.formats.fields import Fields, choose_fields
from data_prep.formats.rows import Block
from dpdt.config.schema import ReadOptions
from dpdt.data.robot import INTEGER_ACTIONS
from dpdt.errors import DpdtError

SEPARATORS = ",;\t"
LONGEST_LINE, LINES_LOOKED_AT = 2**20, 100
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
# The comma in `1,200` could mark decimals or thousands, and so proves nothing.
DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+(e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    # How many lines come before the first row.
    lines: int
    has_decimal_commas: bool


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Returns the rows that have several filled cells, keyed by the number of the line that each ends on."""
    rows, reader = {}, csv.reader((line.lstrip("# ") for line in lines), delimiter=separator, skipinitialspace=True)
    # Under the wrong separator, a long line is one cell past the module's limit.
    with suppress(csv.Error):
        for cells in reader:
            if sum(bool(cell.strip()) for cell in cells) > 1:
                rows[reader.line_num] = [cell.strip() for cell in cells]
    return rows


def _names_the_fields(names: list[str], options: ReadOptions) -> bool:
    with suppress(DpdtError):
        return bool(choose_fields(dict.fromkeys(names, ()), Reading(options)))
    return False


def find_header(path: Path, options: ReadOptions) -> Header:
    """Finds the header: the fullest opening row that names the fields. Without one, columns are numbered from 1.

    `csv.Sniffer` is no help here: titles, decimal commas and vectors in cells each mislead it.
    """
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(iter(lambda: file.readline(LONGEST_LINE), ""), LINES_LOOKED_AT))
    rows = {(line, mark): cells for mark in SEPARATORS for line, cells in _rows(lines, mark).items()}
    numeric = min((key for key, cells in rows.items() if all(map(NUMBER.fullmatch, cells))), default=None)
    opening = [key for key in rows if numeric is None or key[0] < numeric[0] or key == numeric]
    if not opening:
        raise DpdtError("no line lists column names; separate them with commas, semicolons or tabs")
    named = [key for key in opening if _names_the_fields(rows[key], options)]
    number, separator = max(named or opening, key=lambda key: sum(map(bool, rows[key])))
    names = rows[number, separator]
    if not named and numeric and all(len(rows[key]) != len(rows[numeric]) for key in opening if key != numeric):
        names, number, separator = [str(place + 1) for place in range(len(rows[numeric]))], numeric[0] - 1, numeric[1]
        if not (options.state_keys and options.action_keys):
            raise DpdtError(
                f"the header is missing: line {number + 1} holds only numbers; add a line of column names, or give "
                f"their places from 1 to {len(names)}, as in --state-keys 1,2 --action-keys 3 --episode-key 4"
            )
    cells = [cell for (line, mark), row in rows.items() if line > number and mark == separator for cell in row]
    if not "".join(lines[number:]).strip() and len(lines) < LINES_LOOKED_AT:
        raise DpdtError("there are no rows below the column names; record it again or remove it")
    has_points = any("." in cell and NUMBER.fullmatch(cell) for cell in cells)
    return Header(names, separator, number, any(map(DECIMAL_COMMA.fullmatch, cells)) and not has_points)


TOTALS = Fault("a row of totals was left out", "remove it from the file")
TOTALS_WORD = re.compile(r"((grand |sub)?totals?|sum|mean|average):?", re.IGNORECASE)


def is_totals(cells: Sequence[str], above: Sequence[str] = ()) -> bool:
    """Returns whether the cells are a row of totals. A task called `sum` differs: it is in the row above too."""
    return any(TOTALS_WORD.fullmatch(cell.strip(' "')) and cell not in above for cell in cells)


def recognises(path: Path, head: bytes) -> bool:
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    first_line = head.lstrip().splitlines()[0]
    is_text = b"\0" not in head and not first_line.startswith((b"{", b"[", b"<"))
    return is_text and any(separator in first_line for separator in SEPARATORS.encode())


def read(path: Path, reading: Reading) -> Episodes:
    header = find_header(path, reading.options)
    try:
        fields = choose_fields(dict.fromkeys(header.names, ()), reading, is_table=True)
    except DpdtError as error:
        raise DpdtError(f"{error} (column names are taken from line {header.lines or 1})") from error
    if repeated := [key for key in fields.keys if header.names.count(key) > 1]:
        raise DpdtError(
            f"there are {header.names.count(repeated[0])} columns named {repeated[0]!r}; rename all but one"
        )
    blocks = _blocks(_tables(path, header, reading), header, fields, reading)
    for task, episode in split_episodes(blocks, fields, reading):
        # Text has no types: one writer's `1` is another's `1.0`. Zeros alone prove nothing.
        if episode.actions.any() and not (episode.actions % 1).any():
            reading.stated[INTEGER_ACTIONS] = True
        yield task, episode


def _tables(path: Path, header: Header, reading: Reading) -> Iterator[pa.Table]:
    uneven: list[arrow_csv.InvalidRow] = []

    def skip_uneven(row: arrow_csv.InvalidRow) -> str:
        if is_totals(row.text.split(header.separator)[:1]):
            reading.found(TOTALS, repr(row.text[:30]))
        elif row.text.strip(SEPARATORS + " ") and not uneven:
            uneven.append(row)
        return "skip"

    # Unused columns may share a name, so Arrow knows them all by position.
    positions = [str(position) for position in range(len(header.names))]
    with pa.OSFile(bytes(path)) as file:
        for batch in arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(use_threads=False, skip_rows=header.lines, column_names=positions),
            arrow_csv.ParseOptions(
                delimiter=header.separator, newlines_in_values=True, invalid_row_handler=skip_uneven
            ),
            # As text, so that a column's type does not depend on the rows in its first block.
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        ):
            if uneven:
                break
            cells = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            filled = reduce(pc.or_, [pc.not_equal(column, "") for column in cells])
            if table := pa.table(cells, names=header.names).filter(filled):
                yield table
    if uneven:
        raise DpdtError(
            f"the line {uneven[0].text[:60]!r} has {uneven[0].actual_columns} cells, but there are "
            f"{len(header.names)} column names; complete or remove it (between commas, numbers take a decimal point)"
        )


def _with_points(table: pa.Table, fields: Fields) -> pa.Table:
    for key in fields.keys:
        if key not in fields.labels and pc.any(pc.match_substring_regex(table[key], r"^[-+]?\d+\.\d{3}$")).as_py():
            raise DpdtError(f"{key} has a point among decimal commas, which could mark thousands; use one spelling")
    pointed = [
        pc.replace_substring_regex(table[key], r"^([-+\x{2212}]?\d*),(\d[-+eE\d]*)$", r"\1.\2") for key in fields.keys
    ]
    return pa.table(pointed, names=fields.keys)


def _blocks(tables: Iterator[pa.Table], header: Header, fields: Fields, reading: Reading) -> Iterator[Block]:
    rows_before, above = 0, list[str]()
    for table, following in pairwise(chain(tables, [None])):
        assert table is not None
        *earlier, last = ([column[row].as_py() for column in table.columns] for row in range(len(table))[-2:])
        if following is None and rows_before + len(table) > 1 and is_totals(last, earlier[0] if earlier else above):
            reading.found(TOTALS, f"row {rows_before + len(table):,}")
            table = table[:-1]
        if table:
            yield block_of(_with_points(table, fields) if header.has_decimal_commas else table, fields, rows_before)
        rows_before, above = rows_before + len(table), last
