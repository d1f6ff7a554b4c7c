"""Converts Arrow columns to NumPy arrays. Text is parsed strictly, so an ambiguous cell is refused."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from data_prep.formats.fields import Fields
from data_prep.formats.rows import Block
from dpdt.errors import DpdtError

NUMBER = r"^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|nan|inf|infinity)$"


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def block_of(table: pa.Table, fields: Fields, rows_before: int) -> Block:
    block, numbers = {}, {key for keys in fields.columns.values() for key in keys} - {*fields.labels}
    for key in fields.keys:
        column = _Column(key, table.num_rows, rows_before)
        if key in fields.marks and key not in replace(fields, success=None, intervention=None).keys:
            block[key] = _marks(table[key].combine_chunks())
            continue
        if key == fields.time or (key in fields.next_state and not fields.jumps_cut):
            cells = table[key].combine_chunks()
            block[key] = column.where_known(_in_seconds(cells) if key == fields.time else cells)
            continue
        cells = _with_nan(table[key].combine_chunks()) if key in numbers else table[key].combine_chunks()
        block[key] = column.array(cells, as_text=key in (*fields.labels, fields.step))
        if key == fields.step and block[key].dtype == object:
            block[key] = _step_numbers(block[key])
    return block


def _in_seconds(clock: pa.Array) -> pa.Array:
    """Converts dates, as a type or as ISO 8601 text with or without a zone, to seconds. Other values are unchanged."""
    for zone in (None, "UTC") if pa.types.is_timestamp(clock.type) or pa.types.is_string(clock.type) else ():
        with suppress(pa.ArrowInvalid):
            return pa.array(clock.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy(False) / 1e9)
    return clock


def _with_nan(cells: pa.Array) -> pa.Array:
    """Replaces empty cells with NaN, since pandas writes NaN as an empty cell."""
    if pa.types.is_string(cells.type) and not pc.any(pc.starts_with(cells, "[")).as_py():
        return pc.if_else(pc.equal(cells, ""), "nan", cells)
    return cells.fill_null(np.nan) if pa.types.is_floating(cells.type) else cells


def _marks(cells: pa.Array) -> np.ndarray:
    """Returns success or intervention cells unparsed, since an empty cell is not an error in those columns."""
    if is_list(cells.type):
        return np.array([cell[0] if cell and len(cell) == 1 else str(cell) for cell in cells.to_pylist()], object)
    return cells.to_numpy(zero_copy_only=False)


def _step_numbers(cells: np.ndarray) -> np.ndarray:
    """Parses the step column. It only checks the order of rows, so words in it give zeros and not an error."""
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        return np.zeros(len(cells))


class _Column:
    def __init__(self, key: str, rows: int, rows_before: int) -> None:
        self.key, self.rows, self.rows_before = key, rows, rows_before

    def array(self, values: pa.Array, *, as_text: bool) -> np.ndarray:
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if _is_text(values.type) and not as_text:
            values = values.cast(pa.string())
            if values[0].is_valid and values[0].as_py().startswith("["):
                # A vector in one cell, as pandas writes a column of lists or arrays.
                values = pc.split_pattern_regex(pc.utf8_trim(values, "[] \t\r\n"), r"\s*,\s+|,|\s+")
        while is_list(values.type):
            self._refuse(values.is_null(), values, "fill it in or remove its episode")
            lengths = pc.list_value_length(values)
            if (uneven := pc.not_equal(lengths, lengths[0] if len(lengths) else 0)).true_count:
                raise DpdtError(
                    f"{self.key} changes length in row {self._row(uneven):,}; give every row the same count"
                )
            values = values.flatten()
        self._refuse(values.is_null(), values, "fill it in or remove its episode")
        if _is_text(values.type) and not as_text:
            values = self._parsed(values)
        elif pa.types.is_decimal(values.type):
            values = values.cast(pa.float64())
        array = values.to_numpy(zero_copy_only=False)
        return array if len(array) == self.rows else array.reshape(self.rows, len(array) // self.rows)

    def where_known(self, values: pa.Array) -> np.ndarray:
        """Parses an optional column, in which gaps are not an error: if a cell is unreadable, all rows are NaN."""
        try:
            return self.array(values, as_text=False)
        except DpdtError:
            return np.full(self.rows, np.nan)

    def _parsed(self, cells: pa.Array) -> pa.Array:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.float64())
        text = pc.utf8_lower(pc.utf8_normalize(cells, "NFKC"))
        for spelling, meaning in (("\u2212", "-"), ("^(true|yes)$", "1"), ("^(false|no)$", "0")):
            text = pc.replace_substring_regex(text, spelling, meaning)
        remedy = "write a plain number such as -1234.5, with a decimal point and no units or thousands marks"
        if not pc.match_substring_regex(cells, "[0-9]").true_count:
            remedy = "if its words are choices, give each a whole number from 0"
        self._refuse(pc.invert(pc.match_substring_regex(text, NUMBER)), cells, remedy)
        return text.cast(pa.float64())

    def _row(self, bad: pa.BooleanArray) -> int:
        return self.rows_before + pc.index(bad, True).as_py() * self.rows // len(bad) + 1

    def _refuse(self, bad: pa.BooleanArray, values: pa.Array, remedy: str) -> None:
        if bad.true_count:
            value = values.filter(bad)[0].as_py()
            if not value:
                raise DpdtError(f"{self.key} is empty in row {self._row(bad):,}; fill it in or remove its episode")
            raise DpdtError(f"{self.key} holds {value[:40]!r} in row {self._row(bad):,}; {remedy}")
