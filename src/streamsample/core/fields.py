"""Finds, reads and removes the fields of records by name.

A field's name is first tried as a literal key, and then as a dotted path. So "user.plan" is `record["user.plan"]` if
the record has that key, and otherwise `record["user"]["plan"]`.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product, repeat
from operator import is_
from typing import Any

import numpy as np

from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import Mask, Record, canonical_strings


@lru_cache(maxsize=1024)
def _splits(field: str) -> list[tuple[str, str]]:
    """Returns each way to split the name into a key and a path: "a.b.c" gives ("a", "b.c") and ("a.b", "c")."""
    return [(field[:index], field[index + 1 :]) for index, char in enumerate(field) if char == "."]


def top_keys(field: str) -> list[str]:
    """Returns the top-level keys that may hold the field: "a.b.c" gives "a.b.c", "a" and "a.b"."""
    return [field, *(key for key, _ in _splits(field))]


def is_within(field: str, parent: str) -> bool:
    """Returns whether the field is `parent` itself or is nested in it."""
    return field == parent or field.startswith(parent + ".")


def overlaps_any(field: str, others: Iterable[str]) -> bool:
    """Returns whether the field is one of the others, is nested in one, or contains one."""
    return any(is_within(field, other) or is_within(other, field) for other in others)


def locate(record: Record, field: str) -> tuple[Record, str] | None:
    """Returns the object that directly contains the field, and the field's key in it. None if the field is absent."""
    if field in record:
        return record, field
    for key, path in _splits(field):
        child = record.get(key)
        if isinstance(child, dict):
            location = locate(child, path)
            if location:
                return location
    return None


def lookup(record: Record, field: str) -> Any:
    """Returns the field's value in one record, or None if it is absent."""
    location = locate(record, field)
    if not location:
        return None
    parent, key = location
    return parent[key]


def column(records: Sequence[Record], field: str) -> list[Any]:
    """Returns the field's value in each record, or None where it is absent."""
    values = as_parsed(records, field)
    return values if isinstance(values, list) else list(values)


def as_parsed(records: Sequence[Record], field: str) -> Sequence[Any]:
    """Returns the same values as `column`, in the form that the parser left them in.

    That is a list, an array of floats or, for a nested object, `JsonColumns`.
    """
    values = _values_of_key(records, field)
    for key, path in _splits(field):
        if not isinstance(values, list):
            break
        missing_count = sum(map(is_, values, repeat(None)))
        if not missing_count:
            break
        children = _values_of_key(records, key)
        if not isinstance(children, JsonColumns):
            if not any(issubclass(kind, dict) for kind in set(map(type, children))):
                continue
            children = [child if isinstance(child, dict) else {} for child in children]
        nested = as_parsed(children, path)
        if missing_count == len(values):
            values = nested
        else:
            values = [fallback if value is None else value for value, fallback in zip(values, nested, strict=True)]
    return values


def _values_of_key(records: Sequence[Record], key: str) -> Sequence[Any]:
    if isinstance(records, JsonColumns):
        return records.columns[key] if key in records.columns else [None] * len(records)
    return list(map(dict.get, records, repeat(key)))


def flattened(table: Mapping[str, Any], prefix: str = "") -> Record:
    """Returns the table with its nested objects turned into dotted keys: {"a": {"b": 1}} gives {"a.b": 1}."""
    flat: Record = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + str(key)] = value
    return flat


def matching(records: Sequence[Record], where: Mapping[str, frozenset[str]]) -> Mask:
    """Returns which records pass a `where` filter: each of its fields must have one of the allowed values."""
    mask = np.ones(len(records), np.bool_)
    for field, allowed in where.items():
        mask &= np.fromiter(
            map(allowed.__contains__, canonical_strings(column(records, field))), np.bool_, len(records)
        )
    return mask


def remove(target: Any, field: str) -> bool:
    """Deletes a field, in place, from a record or a list of records. Returns whether any of them had it.

    This is what keeps private fields private, so it deletes more than `lookup` would find: the literal key, every
    dotted path with that name, and the field within each element of a list.
    """
    values = target if isinstance(target, list) else [target]
    objects = [value for value in values if isinstance(value, dict)]
    keys = set[str]().union(*objects)

    matching_keys = [key for key in keys if is_within(key, field)]
    for key, record in product(matching_keys, objects):
        record.pop(key, None)
    was_present = bool(matching_keys)

    for key, path in _splits(field):
        if key in keys:
            was_present |= remove([record.get(key) for record in objects], path)

    elements = [element for value in values if isinstance(value, list) for element in value]
    if elements:
        was_present |= remove(elements, field)
    return was_present
