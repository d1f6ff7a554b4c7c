"""Reads a Parquet table with one row per step, whose vectors are list columns or one column per dimension."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from data_prep.formats.arrow_columns import block_of, is_list
from data_prep.formats.base import Allowance, Episodes, Reading
from data_prep.formats.boundaries import split_episodes
from data_prep.formats.fields import Fields, RowShapes, choose_fields
from data_prep.formats.rows import Block
from dpdt.errors import DpdtError

BATCH_ROWS = 16384
# Stands for the shape of anything stored as an image: the schema gives no sizes.
IMAGE = (2, 2, 2)


def recognises(_path: Path, head: bytes) -> bool:
    return head.startswith(b"PAR1")


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table


def _row_shape(name: str, kind: pa.DataType) -> tuple[int, ...]:
    kind, depth = getattr(kind, "storage_type", kind), 0
    while is_list(kind):
        kind, depth = kind.value_type, depth + 1
    if depth > 2 or (name.endswith(".bytes") and pa.types.is_binary(kind)):
        return IMAGE
    return (2,) if depth else ()


def row_shapes(path: Path) -> RowShapes:
    schema = _flat(pa.Table.from_batches([], pq.read_schema(path))).schema
    if len(set(schema.names)) < len(schema.names):
        raise DpdtError("two columns have the same name; rename one")
    return {column.name: _row_shape(column.name, column.type) for column in schema}


def blocks(path: Path, fields: Fields, rows_before: int = 0) -> Iterator[Block]:
    if missing := set(fields.keys) - set(row_shapes(path)):
        raise DpdtError(f"{path.name} has no column {min(missing)}; give every file the same columns")
    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False, page_checksum_verification=True) as file:
        _check_size(file.metadata, fields, Allowance(path.stat().st_size))
        last_row = rows_before + file.metadata.num_rows
        for batch in file.iter_batches(BATCH_ROWS, columns=fields.keys, use_threads=False):
            if batch.num_rows:
                yield block_of(_flat(pa.Table.from_batches([batch])), fields, rows_before)
            rows_before += batch.num_rows
        if rows_before != last_row:
            raise DpdtError(f"{path.name} does not hold the rows that it declares; copy or write it again")


def _check_size(metadata: pq.FileMetaData, fields: Fields, allowance: Allowance) -> None:
    paths = [metadata.schema.column(index).path for index in range(metadata.num_columns)]
    keys = tuple(f"{key}." for key in fields.keys)
    for index, name in enumerate(paths):
        if f"{name}.".startswith(keys):
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            allowance.spend(name, 4 * sum(group.column(index).num_values for group in groups))


def read(path: Path, reading: Reading) -> Episodes:
    fields = choose_fields(row_shapes(path), reading, is_table=True)
    return split_episodes(blocks(path, fields), fields, reading)
