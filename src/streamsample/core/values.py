"""One spelling for values that producers write in several ways."""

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
Record = dict[str, Any]
Label = bool | int | float | str

NUMERIC_TYPES = frozenset({int, float, bool, type(None), np.float64, np.float32, np.int64, np.int32, np.bool_})


def loads(value: bytes | msgspec.Raw) -> Any:
    """Parse JSON, with the NaN and Infinity that Python's own encoder writes."""
    try:
        return msgspec.json.decode(value)
    except msgspec.DecodeError:
        return json.loads(bytes(value).decode())


def plain(value: Any) -> Any:
    """A NumPy or pandas value as Python's own. Their missing times and pandas' NA become None."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "mM":  # tolist gives nanoseconds as integers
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


def as_list(values: Iterable[T]) -> list[T]:
    """The elements of any collection. Those of a pandas frame are its rows, as dicts."""
    return values.to_dict("records") if hasattr(values, "columns") else list(values)  # type: ignore[attr-defined]


def text(value: object) -> str | None:
    """The value as a string, so that 603, 603.0 and "603" are one."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.generic):
        return text(plain(value))
    return msgspec.json.encode(value, order="sorted", enc_hook=plain).decode()


def texts(column: list[Any]) -> list[str | None]:
    types = set(map(type, column))
    if types == {str}:
        return column
    if types == {bool}:
        return ["true" if value else "false" for value in column]
    return list(map(str if types == {int} else text, column))


def number(value: Any) -> float:
    """The value as a finite float, or NaN."""
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return result if math.isfinite(result) else math.nan


def numbers(column: Sequence[Any]) -> Floats:
    try:
        result = np.fromiter(column, np.float64, len(column))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(number, column), np.float64, len(column))
    result[np.isinf(result)] = np.nan
    return result


class Lazy(Sequence[T]):
    """A column whose values are made only for the few rows that need them."""

    def __init__(self, length: int, make: Callable[[int], T]) -> None:
        self._rows, self._make = range(length), make

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> T:  # type: ignore[override]
        return self._make(self._rows[row])


def pages(values: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(values)
    while page := list(islice(remaining, size)):
        yield page


def picked(column: Sequence[T], rows: Ints) -> Sequence[T]:
    if len(rows) == len(column) and (rows[1:] > rows[:-1]).all():
        return column
    return [column[row] for row in rows.tolist()]


def coded(values: Sequence[T]) -> tuple[list[T], Ints]:
    """The distinct values, and each one's place among them."""
    codes: dict[T, int] = defaultdict(count().__next__)
    places = np.fromiter(map(codes.__getitem__, values), np.int64, len(values))
    return list(codes), places


def grouped(values: Ints) -> tuple[list[int], Ints]:
    """As `coded`, and in order. It is quick where values come in runs, as the windows of a stream do."""
    found = np.unique(values[run_starts(values)])
    return found.tolist(), np.searchsorted(found, values)


def run_starts(values: NDArray[Any]) -> Mask:
    starts = np.ones(len(values), np.bool_)
    starts[1:] = values[1:] != values[:-1]
    return starts


def ranges(stops: Ints, lengths: Ints) -> Ints:
    """The numbers in each of several ranges, end to end."""
    return np.asarray(np.repeat(stops - lengths.cumsum(), lengths) + np.arange(lengths.sum()))


def digests(ids: Sequence[str]) -> Hashes:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64, len(ids))


def finite(value: float) -> float | None:
    """A plain float for JSON, with None for what is not a number."""
    return float(value) if math.isfinite(value) else None


def is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def shown(value: object) -> str:
    """The value as it appears in a message: JSON, cut short."""
    spelled = msgspec.json.encode(value, enc_hook=str).decode()
    return spelled if len(spelled) <= 80 else spelled[:77] + "..."
