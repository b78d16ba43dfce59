"""Parses JSON records straight into columns, without building a dict for each record.

msgspec decodes the records into structs that have only the wanted keys. It does so a page at a time, and each page is
copied into the columns and freed while it is still in the processor's cache.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamsample.core.values import Ints, Record, loads, take_values

_JSON_VALUE: Any = int | float | str | bool | list[Any] | dict[str, Any] | None  # parses faster than Any
_PAGE_BYTES = 50_000
_MIN_PAGE_RECORDS = 16


class JsonColumns(Sequence[Record]):
    """Many JSON objects, with some of their keys held as columns.

    It also acts as a sequence of whole objects. That is slow, since each object is then parsed again from its payload.

    Args:
        columns: By key, a list, an array of floats, or the `JsonColumns` of a nested object.
        payloads: The JSON of the whole records.
        key: For a nested object, its key in each record.
    """

    def __init__(self, columns: Mapping[str, Any], payloads: Sequence[bytes], key: str | None = None) -> None:
        self.columns = columns
        self.payloads = payloads
        self._key = key

    def __len__(self) -> int:
        return len(self.payloads)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[index] for index in range(len(self))[row]]
        record = loads(self.payloads[row])
        return record if self._key is None else record[self._key]

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def take(self, rows: Ints) -> "JsonColumns":
        """Returns the objects at these row numbers, still as columns."""
        columns = {
            key: take_values(column, rows) if isinstance(column, list) else column.take(rows)
            for key, column in self.columns.items()
        }
        return JsonColumns(columns, take_values(self.payloads, rows), self._key)


def take_records(records: Sequence[Record], rows: Ints) -> Sequence[Record]:
    """Returns the records at these row numbers. Records that are held as columns stay so, and are not parsed again."""
    return records.take(rows) if isinstance(records, JsonColumns) else take_values(records, rows)


class NestedObject(NamedTuple):
    """The shape of an object that every record has under `key`, with exactly these keys in it."""

    key: str
    float_keys: tuple[str, ...]  # parsed into arrays of floats, with NaN for null
    other_keys: tuple[str, ...]  # parsed into lists


def parse_columns(
    payloads: Sequence[bytes], keys: tuple[str, ...], nested: tuple[NestedObject, ...] = ()
) -> JsonColumns:
    """Parses one or more records into a column for each top-level key, and for each key of the nested objects.

    Raises msgspec's error if a record does not have that shape, and ValueError if a key has a character that msgspec
    does not allow in a name, such as a quote.
    """
    decode = _decoder(keys, nested).decode
    page_size = max(_MIN_PAGE_RECORDS, _PAGE_BYTES // (len(payloads[0]) + 1))
    top_builder = _ColumnBuilder(keys)
    nested_builders = [_ColumnBuilder(shape.other_keys, shape.float_keys) for shape in nested]
    for start in range(0, len(payloads), page_size):
        structs = list(map(decode, payloads[start : start + page_size]))
        top_builder.add(structs)
        for index, builder in enumerate(nested_builders, len(keys)):
            builder.add(list(map(_field_getter(index), structs)))

    columns = top_builder.columns()
    for shape, builder in zip(nested, nested_builders, strict=True):
        columns[shape.key] = JsonColumns(builder.columns(), payloads, shape.key)
    return JsonColumns(columns, payloads)


class _ColumnBuilder:
    """Copies pages of structs into columns. A struct's fields must start with `list_keys` and end with `float_keys`."""

    def __init__(self, list_keys: Sequence[str], float_keys: Sequence[str] = ()) -> None:
        self._lists: dict[str, list[Any]] = {key: [] for key in list_keys}
        self._float_keys = float_keys
        self._float_pages = [np.empty((0, len(float_keys)))]

    def add(self, structs: list[Any]) -> None:
        for index, column in enumerate(self._lists.values()):
            column += map(_field_getter(index), structs)
        width = len(self._float_keys)
        if width:
            float_rows = map(itemgetter(slice(-width, None)), map(msgspec.structs.astuple, structs))
            cells = np.fromiter(chain.from_iterable(float_rows), float, len(structs) * width)
            self._float_pages.append(cells.reshape(-1, width))

    def columns(self) -> dict[str, Any]:
        return self._lists | dict(zip(self._float_keys, np.concatenate(self._float_pages).T, strict=True))


@lru_cache(maxsize=64)
def _decoder(keys: tuple[str, ...], nested: tuple[NestedObject, ...]) -> "msgspec.json.Decoder[Any]":
    """Returns a decoder for records of this shape. Top-level keys are optional; nested objects must match exactly."""
    fields: dict[str, tuple[Any, ...]] = dict.fromkeys(keys, (_JSON_VALUE, None))
    for shape in nested:
        other_fields = dict.fromkeys(shape.other_keys, (_JSON_VALUE,))
        float_fields = dict.fromkeys(shape.float_keys, (float | None,))
        fields[shape.key] = (_struct_type(other_fields | float_fields, forbid_unknown_fields=True),)
    return msgspec.json.Decoder(_struct_type(fields))


def _struct_type(fields: Mapping[str, tuple[Any, ...]], **options: Any) -> Any:
    """Defines a struct from each JSON key's `(type,)` or `(type, default)`.

    A JSON key need not be a Python name, so the attributes are named by position: `_0`, `_1` and so on.
    """
    json_keys = {f"_{index}": key for index, key in enumerate(fields)}
    definitions: list[Any] = [(attribute, *fields[key]) for attribute, key in json_keys.items()]
    return msgspec.defstruct("Row", definitions, rename=json_keys, kw_only=True, gc=False, **options)


def _field_getter(index: int) -> "attrgetter[Any]":
    return attrgetter(f"_{index}")
