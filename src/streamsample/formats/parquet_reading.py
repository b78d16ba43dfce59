"""Reads Parquet rows as JSON, with every digit of their decimals and with dates of any year."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import IO, Any

import msgspec
import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from streamsample.errors import InputError

_BATCH_ROWS = 4096
_CONVERSION_ERRORS = (pa.ArrowException, ValueError, TypeError, OverflowError)
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_encode = msgspec.json.Encoder(decimal_format="number").encode


def parquet_rows(file: IO[bytes], verbatim: Collection[str]) -> Iterator[tuple[bytes, bytes]]:
    """Yields each row as JSON, and in its original form.

    Stored digests are made of the original form, so it must never change: it has decimals as Arrow spells them, and
    times that wrap around where they overflow.
    """
    try:
        for batch, original_batch in _batches(pa.PythonFile(file, "r")):
            yield from _batch_rows(batch, original_batch, verbatim)
    except _CONVERSION_ERRORS as error:
        raise InputError(f"it cannot be read as Parquet: {error}") from None


def _batches(source: Any) -> Iterator[tuple[Any, Any]]:
    """Returns each batch twice: with INT96 times in microseconds, and in the original form's nanoseconds.

    Nanoseconds span only the years 1677 to 2262. A file without INT96 times is read just once.
    """
    parquet_file = parquet.ParquetFile(source, coerce_int96_timestamp_unit="us")
    batches = parquet_file.iter_batches(_BATCH_ROWS)
    if any(column.physical_type == "INT96" for column in parquet_file.schema):
        original_batches = parquet.ParquetFile(source).iter_batches(_BATCH_ROWS)
        return zip(batches, original_batches, strict=True)
    return ((batch, batch) for batch in batches)


def _batch_rows(batch: Any, original_batch: Any, verbatim: Collection[str]) -> Iterator[tuple[bytes, bytes]]:
    columns = {}
    original_columns = {}
    for name, column, original_column in zip(batch.schema.names, batch.columns, original_batch.columns, strict=True):
        values = _python_values(column)
        columns[name] = values
        original_columns[name] = values
        if "timestamp" in str(column.type) and not _have_same_times(column, original_column):
            original_columns[name] = _python_values(original_column, may_overflow=True)
        if "decimal" in str(column.type):
            columns[name] = _with_exact_decimals(values, name, verbatim)
    rows = _json_rows(columns)
    forms_are_same = all(columns[name] is original_columns[name] for name in columns)
    original_rows = rows if forms_are_same else _json_rows(original_columns)
    return zip(rows, original_rows, strict=True)


def _have_same_times(column: Any, original_column: Any) -> bool:
    """Returns whether the original form of a column is free of overflow."""
    try:
        return bool(_in_microseconds(column).equals(_in_microseconds(original_column, may_overflow=True)))
    except _CONVERSION_ERRORS:
        return False


def _json_rows(columns: dict[str, list[Any]]) -> list[bytes]:
    return [_encode(dict(zip(columns, row, strict=True))) for row in zip(*columns.values(), strict=True)]


def _python_values(column: Any, may_overflow: bool = False) -> list[Any]:
    """Returns a column as values that JSON can hold. A column that fails is bisected to find the values at fault."""
    try:
        values: list[Any] = _in_microseconds(column, may_overflow).to_pylist(maps_as_pydicts="lossy")
        _encode(values)  # raises if JSON cannot hold them
    except _CONVERSION_ERRORS:
        if len(column) <= 1:
            return list(map(_fallback_value, column))
        middle = len(column) // 2
        return _python_values(column[:middle], may_overflow) + _python_values(column[middle:], may_overflow)
    return values


def _in_microseconds(column: Any, may_overflow: bool = False) -> Any:
    """Returns the column without nanoseconds, which Python's times lack."""
    arrow_type = _microsecond_type(column.type)
    options = compute.CastOptions(arrow_type, allow_time_truncate=True, allow_time_overflow=may_overflow)
    return column.cast(options=options)


def _microsecond_type(arrow_type: Any) -> Any:
    if pa.types.is_timestamp(arrow_type):
        return pa.timestamp("us", "UTC" if arrow_type.tz else None)
    if arrow_type == pa.duration("ns"):
        return pa.duration("us")
    if arrow_type == pa.time64("ns"):
        return pa.time64("us")
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_microsecond_type(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type):
        return pa.list_(_microsecond_type(arrow_type.value_type))
    return arrow_type


def _fallback_value(scalar: Any) -> Any:
    """Converts a value that Python has no object for: a time to ISO 8601, and text that is not UTF-8 to bytes."""
    arrow_type = scalar.type
    if pa.types.is_struct(arrow_type):
        return {name: _python_values(pa.repeat(value, 1))[0] for name, value in scalar.items()}
    if pa.types.is_map(arrow_type):
        keys, values = map(_python_values, scalar.values.flatten())
        return dict(zip(map(str, keys), values, strict=True))
    if isinstance(scalar, pa.ListScalar):
        return _python_values(scalar.values)
    if pa.types.is_dictionary(arrow_type):
        return _fallback_value(scalar.value)
    if pa.types.is_timestamp(arrow_type):
        zone = "Z" if arrow_type.tz else ""
        return f"{np.datetime64(scalar.value, arrow_type.unit)}{zone}"
    if pa.types.is_date(arrow_type):
        return str(np.datetime64(scalar.value, "D" if pa.types.is_date32(arrow_type) else "ms"))
    if pa.types.is_duration(arrow_type) or pa.types.is_time(arrow_type):
        seconds = Decimal(scalar.value) / _TICKS_PER_SECOND[arrow_type.unit]
        sign = "-" if seconds < 0 else ""
        return f"{sign}PT{abs(seconds):f}S"
    if isinstance(scalar, pa.StringScalar):
        return scalar.as_buffer().to_pybytes()
    raise InputError(f"it has a value of the type {arrow_type}, which cannot be read")


def _with_exact_decimals(value: Any, field: str, verbatim: Collection[str]) -> Any:
    """Turns whole decimals into integers. In a `verbatim` field, others become text if a float would lose digits."""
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
