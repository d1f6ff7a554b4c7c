"""Reads and writes CSV files of results, with one row for each evaluation episode."""

import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dpdt.errors import DpdtError
from dpdt.files import write_bytes

Row = dict[str, Any]
MEASURES = ("return", "success", "action_error")
# The same, as tables order them.
SHOWN_MEASURES = ("success", "return", "action_error")
# The baselines that a policy's figures are compared with: their columns in a row, and their headings.
YARDSTICKS = {
    "data_success": "data's success",
    "random_success": "random success",
    "data_return": "data's return",
    "data_best": "data's best return",
    "random_return": "random return",
}
# In the column `adaptation`, Meta-World's own protocols. No plugin's name can hold a hyphen.
OFFICIAL_MT, OFFICIAL_ML = "official-mt", "official-ml"
COLUMNS = ("suite", "method", "adaptation", "split", "task", "seed", "episode", *MEASURES)
# A spreadsheet runs a cell that starts with one of these. An apostrophe keeps it text, and reading removes it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def measure_of(rows: Sequence[Row]) -> str:
    """Returns the rows' main measure. It is success only if there is no other, as with Meta-World's own protocols."""
    held = (name for name in ("return", "action_error", "success") if any(row.get(name) is not None for row in rows))
    return next(held, "return")


def sign_of(measure: str) -> int:
    """Returns 1 where more is better, and -1 where less is."""
    return -1 if measure == "action_error" else 1


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return f"{value:.7g}"
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _line(cells: Iterable[Any]) -> str:
    # The writer quotes only the characters of its own line end, so it is given both.
    csv.writer(text := io.StringIO(), lineterminator="\r\n").writerow(cells)
    return text.getvalue().removesuffix("\r\n") + "\n"


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = COLUMNS) -> None:
    content = "".join(map(_line, [columns, *([_cell(row.get(column)) for column in columns] for row in rows)])).encode()
    write_bytes(path, gzip.compress(content, mtime=0) if is_compressed(path) else content)


def read_table(path: Path) -> list[dict[str, str]]:
    """Reads any CSV that `write_rows` wrote, as text by lower-case column name."""
    try:
        with (gzip.open if is_compressed(path) else open)(path, "rt", encoding="utf-8-sig", newline="") as file:
            lines = [line for line in csv.reader(file) if any(cell.strip() for cell in line)]
    except (UnicodeDecodeError, csv.Error, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DpdtError(f"{path} is not a UTF-8 CSV file ({error}); save it as one") from error
    header = [name.strip().lower() for name in lines[0]] if lines else []
    rows = []
    for number, line in enumerate(lines[1:], start=1):
        if len(line) != len(header):
            raise DpdtError(f"{path}: row {number} has {len(line)} comma-separated values for {len(header)} columns")
        cells = (cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell.strip(" \t") for cell in line)
        rows.append(dict(zip(header, cells, strict=True)))
    return rows


def with_numbers(row: Row) -> Row:
    """Parses a text row's measures, so that rewriting it does not escape a negative return like a formula."""
    parsed = dict(row)
    for measure in (*MEASURES, *YARDSTICKS):
        with suppress(KeyError, TypeError, ValueError):
            parsed[measure] = float(row[measure])
    return parsed


def _number(path: Path, column: str, text: str) -> float:
    try:
        value = float({"true": 1, "false": 0}.get(text.lower(), text))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise DpdtError(f"{path}: the column {column} holds {text!r}, which is not a plain number")
    return value


def read_rows(path: Path) -> list[Row]:
    """Reads result rows and parses their numbers. Columns beyond the standard ones stay text."""
    rows: list[Row] = read_table(path)
    if not rows:
        raise DpdtError(f"{path} holds no result rows")
    if missing := [column for column in COLUMNS if column not in rows[0]]:
        raise DpdtError(f"{path} lacks the comma-separated columns {', '.join(missing)}; give a run's episodes.csv")
    for row in rows:
        row |= {column: _number(path, column, row[column]) if row[column] else None for column in MEASURES}
        row |= {column: int(_number(path, column, row[column])) for column in ("seed", "episode")}
        row |= {column: row[column].lower() for column in ("suite", "method", "adaptation", "split")}
    return rows
