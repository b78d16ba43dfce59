"""Splits columns of nested objects and lists into columns of plain values, with dotted names."""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import Floats, Ints, to_builtin

Values = Sequence[Any] | Floats
Column = tuple[str, Ints, Values]  # a feature's name, the rows that have it, and their values
IsCategorical = Callable[[str], bool]


def flatten(name: str, rows: Ints, values: Values, is_categorical: IsCategorical) -> Iterator[Column]:
    """Yields the plain columns within a column. A column of whole records has an empty name.

    An object gives a column per key, and a vector a column per position. A list of strings is a set of tags: they stay
    under the list's name, with the row repeated.
    """
    if isinstance(values, JsonColumns):
        for key, child_values in values.columns.items():
            yield from flatten(_child_name(name, key), rows, child_values, is_categorical)
        return
    if isinstance(values, np.ndarray):
        yield name, rows, values
        return

    types = set(map(type, values))
    if np.ndarray in types:
        values = [to_builtin(value) if isinstance(value, np.ndarray) else value for value in values]
        types = set(map(type, values))
    if dict not in types and list not in types:
        yield name, rows, values
        return

    grid = _as_grid(values, types)
    if grid is None:
        yield from _flatten_row_by_row(name, rows, values, is_categorical)
    else:
        keys, cells = grid
        yield from _flatten_grid([_child_name(name, key) for key in keys], rows, cells, is_categorical)


def _child_name(parent: str, key: object) -> str:
    return f"{parent}.{key}" if parent else str(key)


def _as_grid(values: Sequence[Any], types: set[type]) -> tuple[Sequence[Any], list[Any]] | None:
    """Returns the keys and the cells, row after row, if all values are objects or vectors of one shape."""
    if len(types) > 1 or len(set(map(len, values))) > 1 or not values[0]:
        return None
    first = values[0]
    if types == {list}:
        if type(first[0]) is str:
            return None
        return range(len(first)), list(chain.from_iterable(values))
    keys = list(first)
    cells = map(itemgetter(*keys), values)  # For a single key, this gives the cell itself and not a tuple.
    try:
        return keys, list(chain.from_iterable(cells) if len(keys) > 1 else cells)
    except KeyError:
        return None


def _flatten_grid(names: list[str], rows: Ints, cells: list[Any], is_categorical: IsCategorical) -> Iterator[Column]:
    """Yields the columns of a grid. If all cells are numbers, they are converted in one call."""
    if not any(map(is_categorical, names)):
        try:
            packed = struct.pack(f"{len(cells)}d", *cells)
        except struct.error:
            pass
        else:
            matrix = np.frombuffer(packed).reshape(len(rows), len(names))
            yield from zip(names, repeat(rows), matrix.T)
            return
    for position, name in enumerate(names):
        yield from flatten(name, rows, cells[position :: len(names)], is_categorical)


def _flatten_row_by_row(
    name: str, rows: Ints, values: Sequence[Any], is_categorical: IsCategorical
) -> Iterator[Column]:
    """Yields the columns of values that differ in shape. This is the slow path."""
    prefix = _child_name(name, "")
    rows_by_name: dict[str, list[int]] = defaultdict(list)
    values_by_name: dict[str, list[Any]] = defaultdict(list)
    for row, value in zip(rows.tolist(), values, strict=True):
        if isinstance(value, dict):
            children = [(f"{prefix}{key}", child) for key, child in value.items()]
        elif isinstance(value, list):
            children = [
                (name if isinstance(child, str) else f"{prefix}{position}", child)
                for position, child in enumerate(value)
            ]
        else:
            children = [(name, value)]
        for child_name, child in children:
            rows_by_name[child_name].append(row)
            values_by_name[child_name].append(child)
    for child_name, child_rows in rows_by_name.items():
        yield from flatten(child_name, np.array(child_rows), values_by_name[child_name], is_categorical)
