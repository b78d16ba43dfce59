"""A field is a key as it stands or, failing that, a dotted path."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product, repeat
from operator import is_
from typing import Any

import numpy as np

from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import Mask, Record, texts


@lru_cache(maxsize=1024)
def _splits(field: str) -> list[tuple[str, str]]:
    """Each way to read the field as a key and a path below it."""
    return [(field[:at], field[at + 1 :]) for at, char in enumerate(field) if char == "."]


def top_keys(field: str) -> list[str]:
    """The top-level keys that may hold the field."""
    return [field, *(key for key, _ in _splits(field))]


def is_within(field: str, parent: str) -> bool:
    return field == parent or field.startswith(parent + ".")


def overlaps_any(field: str, others: Iterable[str]) -> bool:
    """Whether the field is one of the others, lies within one, or holds one."""
    return any(is_within(field, other) or is_within(other, field) for other in others)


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
    values = _under(records, field)
    for key, path in _splits(field):
        if not isinstance(values, list) or not (missing := sum(map(is_, values, repeat(None)))):
            break
        children = _under(records, key)
        if not isinstance(children, JsonColumns):
            if not any(issubclass(kind, dict) for kind in set(map(type, children))):
                continue
            children = [one if isinstance(one, dict) else {} for one in children]
        inner = as_parsed(children, path)
        values = (
            inner if missing == len(values) else [b if a is None else a for a, b in zip(values, inner, strict=True)]
        )
    return values


def _under(records: Sequence[Record], key: str) -> Sequence[Any]:
    if isinstance(records, JsonColumns):
        return records.columns[key] if key in records.columns else [None] * len(records)
    return list(map(dict.get, records, repeat(key)))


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
