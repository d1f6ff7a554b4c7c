"""A CSV table in UTF-8: a line of column names, then one row a step."""

from collections.abc import Iterator
from functools import reduce
from itertools import chain, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from data_prep.checks.totals import TOTALS, is_totals
from data_prep.formats.arrow_columns import block_of
from data_prep.formats.base import Episodes, Format, Reading
from data_prep.formats.boundaries import split_episodes
from data_prep.formats.csv_header import SEPARATORS, Header, find_header
from data_prep.formats.fields import Fields, choose_fields
from data_prep.formats.rows import Block
from dpdt.errors import DpdtError


def recognises(path: Path, head: bytes) -> bool:
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    first_line = head.lstrip().splitlines()[0]
    is_text = b"\0" not in head and not first_line.startswith((b"{", b"[", b"<"))
    return is_text and any(separator in first_line for separator in SEPARATORS.encode())


def read(path: Path, reading: Reading) -> Episodes:
    header = find_header(path, reading.options)
    try:
        fields = choose_fields(dict.fromkeys(header.names, ()), reading)
    except DpdtError as error:
        raise DpdtError(f"{error} (column names are taken from line {header.lines or 1})") from error
    if repeated := [key for key in fields.keys if header.names.count(key) > 1]:
        raise DpdtError(
            f"there are {header.names.count(repeated[0])} columns named {repeated[0]!r}; rename all but one"
        )
    return split_episodes(_blocks(_tables(path, header, reading), header, fields, reading), fields, reading)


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


FORMAT = Format(recognises, read)
