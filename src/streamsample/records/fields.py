"""A field is a key as it stands or, failing that, a dotted path."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from itertools import product, repeat
from typing import Any

import numpy as np

from streamsample.records.columns import Columns
from streamsample.records.values import Mask, Record, texts


@lru_cache(maxsize=1024)
def _splits(field: str) -> list[tuple[str, str]]:
    """Each way to read the field as a key and a path below it."""
    return [(field[:at], field[at + 1 :]) for at, char in enumerate(field) if char == "."]


def top_keys(field: str) -> list[str]:
    """The top-level keys that may hold the field."""
    return [field, *(key for key, _ in _splits(field))]


def is_within(field: str, parent: str) -> bool:
    return field == parent or field.startswith(parent + ".")


def holder(record: Record, field: str) -> tuple[Record, str] | None:
    """The object that holds the field, and its key there."""
    if field in record:
        return record, field
    for key, path in _splits(field):
        if isinstance(child := record.get(key), dict) and (found := holder(child, path)):
            return found
    return None


def lookup(record: Record, field: str) -> Any:
    found = holder(record, field)
    return found[0][found[1]] if found else None


def column(records: Sequence[Record], field: str) -> list[Any]:
    values = as_parsed(records, field)
    return values if isinstance(values, list) else list(values)


def as_parsed(records: Sequence[Record], field: str) -> Sequence[Any]:
    """The field's values; objects among them may still be `Columns`."""
    if isinstance(records, Columns):
        values: Sequence[Any] = records.columns.get(field) or [None] * len(records)
    else:
        values = list(map(dict.get, records, repeat(field)))
    if "." not in field or None not in values:
        return values
    if values.count(None) == len(values):
        with suppress(KeyError, TypeError):
            return reduce(_below, field.split("."), records)
    return [lookup(record, field) for record in records]


def _below(objects: Sequence[Any], key: str) -> Any:
    return objects.columns[key] if isinstance(objects, Columns) else [one[key] for one in objects]


def flattened(table: Mapping[str, Any], prefix: str = "") -> Record:
    """With the objects within it spread over dotted keys."""
    flat: Record = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + str(key)] = value
    return flat


def matching(records: Sequence[Record], where: Mapping[str, frozenset[str]]) -> Mask:
    mask = np.ones(len(records), np.bool_)
    for field, wanted in where.items():
        mask &= np.fromiter(map(wanted.__contains__, texts(column(records, field))), np.bool_, len(records))
    return mask


def remove(given: Any, field: str) -> bool:
    """Delete the field under every reading of its name, in each element of a list too. Returns whether it was there."""
    values = given if isinstance(given, list) else [given]
    objects = [value for value in values if isinstance(value, dict)]
    keys = set[str]().union(*objects)
    gone = [key for key in keys if is_within(key, field)]
    for key, one in product(gone, objects):
        one.pop(key, None)
    inner = [remove([one.get(key) for one in objects], path) for key, path in _splits(field) if key in keys]
    elements = [element for value in values if isinstance(value, list) for element in value]
    return bool(elements and remove(elements, field)) or bool(gone) or any(inner)
