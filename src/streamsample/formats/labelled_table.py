"""A table of labelled examples, as a user brings it."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsample.core.fields import flattened, is_within
from streamsample.core.labels import MISSING, LabelReader, spelling
from streamsample.core.rows import BOOKKEEPING, SOURCE
from streamsample.core.times import instant
from streamsample.core.values import Floats, Label, Record, is_blank, number, shown, text
from streamsample.errors import InputError, RecordError

log = logging.getLogger(__name__)
_MOST_NUMBERED_CLASSES, _MOST_CLASSES = 20, 1000
_LEAST_COUNTED = 50
_EXPORTED = {"id", "time", "state", "label_time"}  # mark an export, in which only the event holds features


@dataclass(frozen=True, slots=True)
class LabelledTable:
    rows: list[Record]  # flat, and with only the features
    features: list[str]
    labels: list[Label | None]  # None where blank
    classes: list[Label] | None  # None if the label is a quantity
    set_aside: Sequence[str] = ()  # columns of the user's that were not taken for features

    @classmethod
    def of(
        cls,
        records: Sequence[Record],
        label: str,
        ignore: Collection[str] = (),
        numeric: bool | None = None,
        classes: Sequence[Label] | None = None,
    ) -> "LabelledTable":
        """Unless `numeric` says, a label is a quantity if it is a number with more than 20 values."""
        if not (flat := list(map(flattened, records))):
            raise InputError("the table has no rows")
        names = list(dict.fromkeys(name for row in flat for name in row))
        for wanted in ignore if classes else (label, *ignore):
            if not any(is_within(name, wanted) for name in names):
                raise InputError(f'there is no column "{wanted}"; the columns: {", ".join(names)[:500]}')
        offered = [name for name in names if not any(is_within(name, left) for left in (label, *ignore))]
        features, set_aside = _features(flat, offered) if _EXPORTED - set(names) else (_of_events(flat, offered), [])
        if not features:
            raise InputError(f'there is no column to predict "{label}" from')
        given = _given(flat, label, classes or ())
        classes = list(classes) if classes else _classes(label, given, numeric)
        read, labels = LabelReader(classes), list[Label | None]()
        for place, value in enumerate(given):
            try:
                labels.append(None if value is None else read(value))
            except RecordError as error:
                raise InputError(f"{row_name(place)}: {label} = {shown(value)} {error}") from None
        rows = [{name: row.get(name) for name in features} for row in flat]
        return cls(rows, features, labels, classes, set_aside)

    @property
    def targets(self) -> Floats:
        """Each class's index, or the quantity; NaN where blank."""
        indexes = {name: index for index, name in enumerate(self.classes or ())}
        return np.array([math.nan if one is None else indexes[one] if indexes else one for one in self.labels], float)

    def take(self, places: Sequence[int]) -> "LabelledTable":
        return LabelledTable(
            [self.rows[at] for at in places], self.features, [self.labels[at] for at in places], self.classes
        )


def row_name(place: int) -> str:
    """How every message names a record of a file."""
    return f"row {place} (from 0)"


def no_label_words(classes: Sequence[Label] | None) -> frozenset[str]:
    """The spellings that stand for no label, such as NA, unless `classes` names them."""
    return MISSING - set(map(spelling, classes or ()))


def _features(rows: list[Record], names: list[str]) -> tuple[list[str], list[str]]:
    """And those set aside: a row number, which a sorted file makes telling, and a `source` that may be lineage."""
    set_aside = []
    for name in names:
        values = [row.get(name) for row in rows]
        if name == SOURCE and None not in values and set(BOOKKEEPING) & set(names) == {SOURCE}:
            set_aside.append(name)
        elif len(names) > 1 and len(rows) >= _LEAST_COUNTED and type(first := values[0]) is int:
            set_aside += [name] if values == list(range(first, first + len(rows))) else []
    return [name for name in names if name not in (*BOOKKEEPING, *set_aside)], set_aside


def _of_events(rows: list[Record], names: list[str]) -> list[str]:
    """Of an export: the event's fields, less the ones that its id and time came from."""

    def is_key(name: str, row: Record) -> bool:
        with suppress(RecordError):
            return text(row.get(name)) == text(row["id"]) or instant(row.get(name)) == instant(row["time"])
        return False

    spread = rows[:: -(-len(rows) // 50)]
    return [name for name in names if is_within(name, "event") and not all(is_key(name, row) for row in spread)]


def _given(rows: list[Record], label: str, classes: Sequence[Label]) -> list[Any]:
    """The labels as they are written, with None for a blank or for a word such as NA that `classes` does not name."""
    given = [None if is_blank(row.get(label)) else row[label] for row in rows]
    missing = no_label_words(classes)
    counts = Counter(value for value in given if isinstance(value, str))
    blanks = [word for word in counts if spelling(word) in missing]
    for word in blanks:
        advice = "if it is a class, list all with --classes"
        log.warning("%s = %s is taken for no label (%d of the rows); %s", label, shown(word), counts[word], advice)
    return [None if value in blanks else value for value in given]


def _classes(label: str, given: list[Any], numeric: bool | None) -> list[Label] | None:
    spellings: dict[str, Counter[Label]] = defaultdict(Counter)
    for value in given:
        if value is not None and not isinstance(value, Label):
            raise InputError(f"{label} = {shown(value)} is not a single label")
        if value is not None:
            spellings[spelling(value)][value.strip() if isinstance(value, str) else value] += 1
    values = {key: own.most_common(1)[0][0] for key, own in spellings.items()}
    words = [value for value in values.values() if math.isnan(number(value))]
    if len(values) < 2:
        raise InputError(f'"{label}" has {"one value only" if values else "no value"}')
    if numeric or (numeric is None and len(values) - len(words) > _MOST_NUMBERED_CLASSES):
        if words:
            raise InputError(f'"{label}" looks like a quantity, but {shown(words[0])} is not a number')
        return None
    if len(values) > _MOST_CLASSES:
        raise InputError(f'"{label}" has {len(values):,} values; the limit is {_MOST_CLASSES:,} classes')
    if len(given) >= _LEAST_COUNTED and (lone := [values[key] for key, own in spellings.items() if own.total() == 1]):
        log.warning('these classes of "%s" have one row each, and may be slips: %s', label, shown(lone))
    return sorted(values.values(), key=spelling if words else number)
