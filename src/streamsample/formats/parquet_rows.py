"""Parquet rows as JSON, with every digit of their decimals and with dates of any year."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from streamsample.errors import InputError

_BATCH_ROWS = 4096
_UNREADABLE = (pa.ArrowException, ValueError, TypeError, OverflowError)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_encode = msgspec.json.Encoder(decimal_format="number").encode


def parquet_rows(file: IO[bytes], verbatim: Collection[str]) -> Iterator[tuple[bytes, bytes]]:
    """Each row as JSON, and its original form.

    Stored digests are made of the original form, so it must never change: it has decimals as Arrow spells them, and
    times that wrap around where they overflow.
    """
    try:
        for batch, original_batch in _batches(pa.PythonFile(file, "r")):
            yield from _batch_rows(batch, original_batch, verbatim)
    except _UNREADABLE as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None


def _batch_rows(batch: Any, original_batch: Any, verbatim: Collection[str]) -> Iterator[tuple[bytes, bytes]]:
    columns = {}
    originals = {}
    for name, column, original in zip(batch.schema.names, batch.columns, original_batch.columns, strict=True):
        columns[name] = originals[name] = _values(column)
        if "timestamp" in str(column.type) and not _have_same_times(column, original):
            originals[name] = _values(original, may_overflow=True)
        if "decimal" in str(column.type):
            columns[name] = _with_exact_decimals(columns[name], name, verbatim)
    rows = _json_rows(columns)
    is_unchanged = all(columns[name] is originals[name] for name in columns)
    return zip(rows, rows if is_unchanged else _json_rows(originals), strict=True)


def _have_same_times(column: Any, original: Any) -> bool:
    """Whether the original form of a column is free of overflow."""
    try:
        return bool(_cast(column).equals(_cast(original, may_overflow=True)))
    except _UNREADABLE:
        return False


def _batches(source: Any) -> Iterator[tuple[Any, Any]]:
    """Each batch with INT96 times in microseconds, and in Arrow's nanoseconds, which span only 1677 to 2262."""
    table = parquet.ParquetFile(source, coerce_int96_timestamp_unit="us")
    batches = table.iter_batches(_BATCH_ROWS)
    if any(column.physical_type == "INT96" for column in table.schema):
        return zip(batches, parquet.ParquetFile(source).iter_batches(_BATCH_ROWS), strict=True)
    return ((batch, batch) for batch in batches)


def _json_rows(columns: dict[str, list[Any]]) -> list[bytes]:
    return [_encode(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _values(column: Any, may_overflow: bool = False) -> list[Any]:
    """A column as values that JSON can hold. One that fails is halved until its odd values are found."""
    try:
        values: list[Any] = _cast(column, may_overflow).to_pylist(maps_as_pydicts="lossy")
        _encode(values)
    except _UNREADABLE:
        if len(column) <= 1:
            return list(map(_odd_value, column))
        half = len(column) // 2
        return _values(column[:half], may_overflow) + _values(column[half:], may_overflow)
    return values


def _cast(column: Any, may_overflow: bool = False) -> Any:
    kind = _in_microseconds(column.type)
    return column.cast(options=compute.CastOptions(kind, allow_time_truncate=True, allow_time_overflow=may_overflow))


def _in_microseconds(kind: Any) -> Any:
    """The type without nanoseconds, which Python's times lack."""
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if kind == pa.duration("ns"):
        return pa.duration("us")
    if kind == pa.time64("ns"):
        return pa.time64("us")
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    return pa.list_(_in_microseconds(kind.value_type)) if pa.types.is_list(kind) else kind


def _odd_value(scalar: Any) -> Any:
    """Spell a value that Python has no object for: times in ISO 8601, and text that is not UTF-8 as bytes."""
    kind = scalar.type
    if pa.types.is_struct(kind):
        return {name: _values(pa.repeat(value, 1))[0] for name, value in scalar.items()}
    if pa.types.is_map(kind):
        keys, values = map(_values, scalar.values.flatten())
        return dict(zip(map(str, keys), values, strict=True))
    if isinstance(scalar, pa.ListScalar):
        return _values(scalar.values)
    if pa.types.is_dictionary(kind):
        return _odd_value(scalar.value)
    if pa.types.is_timestamp(kind):
        return f"{np.datetime64(scalar.value, kind.unit)}{'Z' if kind.tz else ''}"
    if pa.types.is_date(kind):
        return str(np.datetime64(scalar.value, "D" if pa.types.is_date32(kind) else "ms"))
    if pa.types.is_duration(kind) or pa.types.is_time(kind):
        seconds = Decimal(scalar.value) / _TICKS_PER_SECOND[kind.unit]
        return f"{'-' if seconds < 0 else ''}PT{abs(seconds):f}S"
    if isinstance(scalar, pa.StringScalar):
        return scalar.as_buffer().to_pybytes()
    raise InputError(f"it has a value of the type {kind}, which cannot be read")


def _with_exact_decimals(value: Any, field: str, verbatim: Collection[str]) -> Any:
    """Make whole decimals integers. In a `verbatim` field, others are text if a float would lose digits."""
    if isinstance(value, list):
        return [_with_exact_decimals(element, field, verbatim) for element in value]
    if isinstance(value, dict):
        return {key: _with_exact_decimals(inner, f"{field}.{key}", verbatim) for key, inner in value.items()}
    if not isinstance(value, Decimal):
        return value
    if value == int(value):
        return int(value)
    if field in verbatim and Decimal(repr(float(value))) != value:
        return f"{value:f}".rstrip("0")
    return value
