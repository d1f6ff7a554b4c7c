"""A CSV table in UTF-8: a line of column names, then one row a step."""

import csv
from collections.abc import Iterator
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from data_prep.formats.arrow_columns import block_of
from data_prep.formats.boundaries import split_episodes
from data_prep.formats.fields import Fields, choose_fields
from data_prep.formats.rows import Block
from data_prep.formats.seam import Episodes, Format, Reading
from dpdt.errors import DpdtError

SEPARATORS = ",;\t"
LONGEST_LINE = 2**20


def recognises(path: Path, head: bytes) -> bool:
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    first_line = head.lstrip().splitlines()[0]
    is_text = b"\0" not in head and not first_line.startswith((b"{", b"[", b"<"))
    return is_text and any(separator in first_line for separator in SEPARATORS.encode())


def _header(path: Path) -> tuple[list[str], str, int]:
    """The column names, the separator, and the number of lines up to the first row."""
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), start=1)
        number, line = next(((number, line) for number, line in lines if line.strip()), (0, ""))
        has_rows = any(line.strip() for _, line in lines)
    separator = max(SEPARATORS, key=line.count)
    names = [name.strip() for name in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    if len([name for name in names if name]) < 2:
        raise DpdtError(
            f"the first line, {line.strip()[:60]!r}, is not a list of column names; "
            "remove what stands above the names, and separate them with commas, semicolons or tabs"
        )
    if not has_rows:
        raise DpdtError("there are no rows below the column names; record it again or remove it")
    return names, separator, number


def read(path: Path, reading: Reading) -> Episodes:
    names, separator, header_lines = _header(path)
    try:
        fields = choose_fields(dict.fromkeys(names, ()), reading)
    except DpdtError as error:
        raise DpdtError(f"{error} (column names are taken from the first line)") from error
    if repeated := [key for key in fields.keys if names.count(key) > 1]:
        raise DpdtError(f"there are {names.count(repeated[0])} columns named {repeated[0]!r}; rename all but one")
    return split_episodes(_blocks(path, names, separator, header_lines, fields), fields, reading)


def _blocks(path: Path, names: list[str], separator: str, header_lines: int, fields: Fields) -> Iterator[Block]:
    uneven: list[arrow_csv.InvalidRow] = []

    def skip_uneven(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(SEPARATORS + " ") and not uneven:
            uneven.append(row)
        return "skip"

    rows_before = 0
    # Unused columns may share a name, so Arrow knows them all by position.
    positions = [str(position) for position in range(len(names))]
    with pa.OSFile(bytes(path)) as file:
        for batch in arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(use_threads=False, skip_rows=header_lines, column_names=positions),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_uneven),
            # As text, so that a column's type does not depend on the rows in its first block.
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        ):
            if uneven:
                break
            cells = [pc.utf8_trim_whitespace(column) for column in batch.columns]
            filled = reduce(pc.or_, [pc.not_equal(column, "") for column in cells])
            if table := pa.table(cells, names=names).filter(filled):
                yield block_of(table, fields, rows_before)
                rows_before += table.num_rows
    if uneven:
        raise DpdtError(
            f"the line {uneven[0].text[:60]!r} has {uneven[0].actual_columns} cells, but there are "
            f"{len(names)} column names; complete or remove it (numbers take a decimal point, not a comma)"
        )


FORMAT = Format(recognises, read)
