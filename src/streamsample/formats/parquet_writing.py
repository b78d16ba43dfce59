"""Writes Parquet."""

from collections.abc import Iterable
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from pyarrow import parquet

from streamsample.core.values import canonical_strings
from streamsample.formats.flat_table import flat_table

_ROW_GROUP_BYTES = 8_000_000
_TIME = pa.timestamp("us", "UTC")
# A column's Arrow type, by the kinds of value in it. Any other mixture is text, such as floats beside 64-bit integers.
_ARROW_TYPES = {
    frozenset({"bool"}): pa.bool_(),
    frozenset({"int"}): pa.int64(),
    frozenset({"int", "int64"}): pa.int64(),
    frozenset({"float"}): pa.float64(),
    frozenset({"float", "int"}): pa.float64(),
    frozenset({"time"}): _TIME,
    frozenset({"number_list"}): pa.list_(pa.float64()),
    frozenset({"number_list", "empty_list"}): pa.list_(pa.float64()),
    frozenset({"text_list"}): pa.list_(pa.string()),
    frozenset({"text_list", "empty_list"}): pa.list_(pa.string()),
}


def write_parquet(file: IO[bytes], rows: Iterable[Any]) -> None:
    """Writes structs or dicts as Parquet, with objects spread over columns with dotted names."""
    with flat_table(rows) as table:
        schema = pa.schema(
            (name, _ARROW_TYPES.get(frozenset(kinds), pa.string())) for name, kinds in table.columns.items()
        )
        batches = (pa.record_batch(list(map(_array, page, schema.types)), schema=schema) for page in table.pages)
        with parquet.ParquetWriter(file, schema, compression="zstd") as writer:
            for first_batch in batches:
                more_batches = islice(batches, _ROW_GROUP_BYTES // max(1, first_batch.nbytes))
                writer.write_table(pa.Table.from_batches([first_batch, *more_batches]))


def _array(values: list[Any], arrow_type: Any) -> Any:
    if arrow_type in (pa.string(), _TIME):
        return pa.array(canonical_strings(values), pa.string()).cast(arrow_type)
    return pa.array(values, arrow_type)
