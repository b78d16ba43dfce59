"""Guesses the roles of a source's fields, such as its id and its time, from their names and values."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from streamsample.core import fields, times
from streamsample.core.values import Record, canonical_strings, is_blank, to_float
from streamsample.errors import RecordError

_ID_NAME = re.compile(r"(^|[_. -])(id|uuid|guid|key)$|(?-i:[a-z]I[dD])$", re.IGNORECASE)
_TIME_NAME = re.compile(r"time|date|(^|[_. ])(ts|at|when)$", re.IGNORECASE)
_SCORE_NAME = re.compile(r"score|prob|conf|(^|\.)p(_|$)", re.IGNORECASE)
_RECORDS_EXAMINED = 200  # for the names of fields, and for whether a field holds times
_MAX_FIELDS = 500
_MAX_FEATURES = 50


class FieldRoles(NamedTuple):
    """The field that seems to have each role, or None if none does."""

    id: str | None
    time: str | None
    features: str | list[str]
    stratum: str | None  # a field that holds a few distinct strings
    score: str | None  # production's probability


def guess_roles(records: Sequence[Record], now: int) -> FieldRoles:
    """Guesses from one or more records. Apart from the features, a field must be in four fifths of them."""
    names = dict.fromkeys(name for record in records[:_RECORDS_EXAMINED] for name in _field_names(record))
    columns = {name: fields.column(records, name) for name in list(names)[:_MAX_FIELDS]}
    filled = {name: column for name, column in columns.items() if sum(map(is_blank, column)) <= len(column) // 5}
    distinct_counts = {name: len(set(canonical_strings(column))) for name, column in filled.items()}

    id_fields = [name for name in filled if _ID_NAME.search(name) and distinct_counts[name] >= 0.98 * len(records)]
    id_field = min(id_fields, key=len, default=None)

    # Prefer a field that is named like a time, and among those the one with the most distinct values.
    time_fields = [name for name, column in filled.items() if name != id_field and _holds_times(name, column, now)]
    named_like_times = [name for name in time_fields if _TIME_NAME.search(name)]
    time_field = max(named_like_times, key=distinct_counts.__getitem__, default=next(iter(time_fields), None))

    other_fields = [name for name in columns if name != id_field and name not in time_fields]
    strata = (
        name for name in other_fields if 2 <= distinct_counts.get(name, 0) <= 20 and isinstance(columns[name][0], str)
    )
    scores = (name for name, column in filled.items() if _SCORE_NAME.search(name) and _holds_probabilities(column))
    return FieldRoles(
        id=id_field,
        time=time_field,
        features="features" if isinstance(records[0].get("features"), dict) else other_fields[:_MAX_FEATURES],
        stratum=next(strata, None),
        score=next(scores, None),
    )


def _field_names(record: Record, prefix: str = "") -> Iterator[str]:
    """Yields the dotted name of each value that is not itself an object."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _field_names(value, f"{prefix}{key}.")
        else:
            yield prefix + key


def _holds_times(name: str, column: list[Any], now: int) -> bool:
    """Returns whether a field's values are times, and are not in the future."""
    values = [value for value in column if not is_blank(value)]
    if not values:
        return False
    if to_float(values[0]) > 0 and not _TIME_NAME.search(name):
        return False  # any large number could be an epoch time, so numbers also need a name that says so
    day_first = times.find_day_order(values)
    try:
        return all(times.parse_time(value, None, day_first) < now + times.DAY for value in values[:_RECORDS_EXAMINED])
    except RecordError:
        return False


def _holds_probabilities(column: list[Any]) -> bool:
    return all(0 <= to_float(value) <= 1 for value in column if value)
