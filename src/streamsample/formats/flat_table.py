"""Turns nested rows into flat columns, for the formats that need every column's name before the first row."""

import pickle
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import msgspec

from streamsample.core.fields import flattened
from streamsample.core.values import pages
from streamsample.errors import InputError

ColumnPage = list[list[Any]]  # some rows, column by column
MAX_COLUMNS = 10_000
_PAGE_ROWS = 500
_TIME_COLUMNS = ("time", "label_time", "window")  # of streamsample's output rows
_OUTPUT_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z")


class FlatTable(NamedTuple):
    columns: dict[str, set[str]]  # by name, the kinds of value that the column holds; see `_value_kinds`
    pages: Iterator[ColumnPage]


@contextmanager
def flat_table(rows: Iterable[Any]) -> Iterator[FlatTable]:
    """Reads all the structs or dicts, and spreads their objects over columns with dotted names.

    The pages are buffered in a temporary file, since even the last row may add a column.
    """
    encode = msgspec.json.Encoder().encode_lines
    decode = msgspec.json.Decoder(dict, float_hook=float).decode_lines
    columns: dict[str, set[str]] = defaultdict(set)
    page_sizes = []
    with TemporaryFile() as buffer:
        for page in pages(rows, _PAGE_ROWS):
            records = list(map(flattened, decode(encode(page))))
            values_by_name = {}
            for name in dict.fromkeys(chain.from_iterable(records)):
                values_by_name[name] = list(map(dict.get, records, repeat(name)))
                columns[name] |= _column_kinds(name, values_by_name[name])
                if len(columns) > MAX_COLUMNS:
                    raise InputError(
                        f"the rows have more than {MAX_COLUMNS:,} different fields; write JSON Lines instead"
                    )
            pickle.dump(values_by_name, buffer)
            page_sizes.append(len(page))
        buffer.seek(0)
        yield FlatTable(columns, _load_pages(buffer, list(columns), page_sizes))


def _load_pages(buffer: IO[bytes], names: list[str], page_sizes: list[int]) -> Iterator[ColumnPage]:
    """Yields the buffered pages, with None throughout the columns that a page lacks."""
    for size in page_sizes:
        values_by_name = pickle.load(buffer)
        blanks = [None] * size
        yield [values_by_name.get(name, blanks) for name in names]


def _column_kinds(name: str, values: list[Any]) -> set[str]:
    """Returns the kinds of the values that are not None. The times of streamsample's output are of the kind "time"."""
    kinds = _value_kinds(values) - {"NoneType"}
    may_be_times = name in _TIME_COLUMNS and kinds == {"str"}
    if may_be_times and all(value is None or _OUTPUT_TIME.fullmatch(value) for value in values):
        return {"time"}
    return kinds


def _value_kinds(values: list[Any]) -> set[str]:
    """Returns the names of the values' types, with lists told apart by `_list_kind`.

    Integers that a float cannot hold exactly add the kind "int64", or "big_int" if 64 bits cannot hold them either.
    """
    kinds = {value_type.__name__ for value_type in set(map(type, values))}
    if "int" in kinds:
        largest = max(abs(value) for value in values if type(value) is int)
        if largest >= 2**53:
            kinds.add("int64" if largest < 2**63 else "big_int")
    if "list" in kinds:
        elements = chain.from_iterable(value for value in values if type(value) is list)
        kinds.remove("list")
        kinds.add(_list_kind(list(elements)))
    return kinds


def _list_kind(elements: list[Any]) -> str:
    element_kinds = _value_kinds(elements)
    if not element_kinds:
        return "empty_list"
    if element_kinds <= {"float", "int"}:
        return "number_list"
    if element_kinds == {"str"}:
        return "text_list"
    return "mixed_list"
