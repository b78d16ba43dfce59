"""Small helpers for JSON values and for columns of them, and the type aliases that every package uses.

Producers write one value in several ways, such as 603, 603.0 and "603". The conversions here make those equal.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from streamsample.errors import RecordError

T = TypeVar("T")
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Record = dict[str, Any]  # a parsed JSON object
Label = bool | int | float | str

# The types that a column of numbers may hold. None is a missing number.
NUMERIC_TYPES = frozenset({int, float, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_})
_MAX_MESSAGE_CHARS = 80

# Single values


def loads(value: bytes | msgspec.Raw) -> Any:
    """Parses JSON. It also accepts the NaN and Infinity that Python's own encoder writes."""
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return json.loads(bytes(value).decode())


def to_builtin(value: Any) -> Any:
    """Converts a NumPy or pandas value to a built-in type, for use as msgspec's `enc_hook`.

    NaT and pandas' NA become None. A value of any other library raises RecordError.
    """
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "mM":
        # Times and durations go through microseconds, because `tolist` turns nanoseconds into bare integers.
        return value.astype(f"{value.dtype.kind}8[us]").tolist()
    if hasattr(value, "tolist"):
        return value.tolist()
    if type(value).__name__ in ("NaTType", "NAType"):
        return None
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    if hasattr(value, "to_pytimedelta"):
        return value.to_pytimedelta()
    raise RecordError(f"a value of the type {type(value).__name__} cannot be written as JSON")


def canonical_string(value: object) -> str | None:
    """Returns the canonical string of a value, by which ids, strata and filters are compared.

    603, 603.0 and "603" all give "603". None stays None, and anything else becomes JSON with sorted keys.
    """
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.generic):
        return canonical_string(to_builtin(value))
    return msgspec.json.encode(value, order="sorted", enc_hook=to_builtin).decode()


def to_float(value: Any) -> float:
    """Returns the value as a finite float, or NaN if it is not one. A numeric string counts as a number."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return result if math.isfinite(result) else math.nan


def finite_or_none(value: float) -> float | None:
    """Returns a built-in float that JSON can hold, or None for NaN and infinity."""
    return float(value) if math.isfinite(value) else None


def is_blank(value: object) -> bool:
    """Returns whether the value is None, or a string of nothing but white space."""
    return value is None or (isinstance(value, str) and not value.strip())


def for_message(value: object) -> str:
    """Formats a value for an error message: as JSON, cut to 80 characters."""
    as_json = msgspec.json.encode(value, enc_hook=str).decode()
    if len(as_json) <= _MAX_MESSAGE_CHARS:
        return as_json
    return as_json[: _MAX_MESSAGE_CHARS - 3] + "..."


# Columns


def as_list(values: Iterable[T]) -> list[T]:
    """Returns the elements of any collection. Those of a pandas frame are its rows, as dicts."""
    return values.to_dict("records") if hasattr(values, "columns") else list(values)  # type: ignore[attr-defined]


def canonical_strings(column: list[Any]) -> list[str | None]:
    """Returns the canonical string of each value. A column of strings is returned as it is, not copied."""
    types = set(map(type, column))
    if types == {str}:
        return column
    if types == {bool}:
        return ["true" if value else "false" for value in column]
    return list(map(str if types == {int} else canonical_string, column))


def to_floats(column: Sequence[Any]) -> Floats:
    """Returns the column as an array of floats, with NaN for each value that is not a finite number."""
    try:
        result = np.fromiter(column, np.float64, len(column))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(to_float, column), np.float64, len(column))
    result[np.isinf(result)] = np.nan
    return result


def digests(ids: Sequence[str]) -> Hashes:
    """Returns the 64-bit XXH3 hash of each id. Stored state depends on it, so it must never change."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))


class LazyColumn(Sequence[T]):
    """A column that computes a value only when its row is read, for when few rows will be. Nothing is cached."""

    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._rows = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> T:  # type: ignore[override]
        return self._make(self._rows[row])


def pages(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yields the values in lists of `size`. The last list may be shorter."""
    remaining = iter(values)
    while page := list(islice(remaining, size)):
        yield page


def take_values(column: Sequence[T], rows: Ints) -> Sequence[T]:
    """Returns the values at these row numbers, like `numpy.take`. All rows in order give the column itself."""
    if len(rows) == len(column) and (rows[1:] > rows[:-1]).all():
        return column
    return [column[row] for row in rows.tolist()]


def factorize(values: Sequence[T]) -> tuple[list[T], Ints]:
    """Returns the distinct values in order of first appearance, and each value's index among them.

    It is like `pandas.factorize`: ["b", "a", "b"] gives ["b", "a"] and [0, 1, 0].
    """
    index_of: dict[T, int] = defaultdict(count().__next__)
    indexes = np.fromiter(map(index_of.__getitem__, values), np.int64, len(values))
    return list(index_of), indexes


def factorize_sorted(values: Ints) -> tuple[list[int], Ints]:
    """Returns the distinct integers in ascending order, and each value's index among them.

    It is faster than `numpy.unique` where equal values come in runs, as the windows of a stream do.
    """
    distinct = np.unique(values[run_starts(values)])
    return distinct.tolist(), np.searchsorted(distinct, values)


def run_starts(values: NDArray[Any]) -> Mask:
    """Returns which values start a run of equal ones: the first, and each that differs from the one before it."""
    starts = np.ones(len(values), np.bool_)
    starts[1:] = values[1:] != values[:-1]
    return starts


def concatenated_ranges(stops: Ints, lengths: Ints) -> Ints:
    """Concatenates `range(stop - length, stop)` for each pair: stops [3, 9] and lengths [2, 1] give [1, 2, 8]."""
    return np.asarray(np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum()))
