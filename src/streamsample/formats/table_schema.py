"""Says which of a table's columns are the label and the features, and which classes the label has."""

import logging
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from streamsample.core.fields import is_within
from streamsample.core.labels import normalised_spelling
from streamsample.core.rows import NON_FEATURE_COLUMNS, SOURCE
from streamsample.core.times import parse_time
from streamsample.core.values import Floats, Label, Record, canonical_string, for_message, is_blank, to_float
from streamsample.errors import InputError, RecordError
from streamsample.formats.labelled_rows import LabelColumn

log = logging.getLogger(__name__)
_MAX_NUMERIC_CLASSES = 20  # a label with more different numbers is taken for a quantity
_MAX_CLASSES = 1000
_MIN_ROWS_TO_JUDGE = 50  # in a smaller table, a run of consecutive numbers or a class of one row means little
_ROWS_CHECKED_FOR_KEYS = 50
_EXPORT_COLUMNS = {"id", "time", "state", "label_time"}  # a table that has all of these was written by `export`


@dataclass(frozen=True, slots=True, kw_only=True)
class TableSchema:
    """The roles of a labelled table's columns. `LabelledTable` adds the rows as dicts, and `Dataset` as a data frame.

    The bookkeeping columns, such as `split`, `sample_weight` and a label's `source`, are never features.
    """

    label: str
    features: list[str]
    classes: list[Label] | None  # None if the label is a quantity
    categorical: Collection[str] = ()  # the columns whose numbers are codes
    set_aside: Sequence[str] = ()  # the user's columns that were not taken for features, such as a row number

    def schema_fields(self) -> dict[str, Any]:
        """Returns the fields above, as keyword arguments for a table with the same schema."""
        return {field.name: getattr(self, field.name) for field in fields(TableSchema)}

    def encode_labels(self, labels: Iterable[Label | None]) -> Floats:
        """Returns each label as a model's target: its class's index, or the quantity. No label gives NaN."""
        if not self.classes:
            return np.array([math.nan if label is None else label for label in labels], float)
        indexes = {name: index for index, name in enumerate(self.classes)}
        return np.array([math.nan if label is None else indexes[label] for label in labels], float)


def infer_schema(
    rows: list[Record],
    label: str,
    ignore: Collection[str],
    categorical: Collection[str],
    numeric: bool | None,
    classes: Sequence[Label] | None,
) -> TableSchema:
    """Returns the schema of flat rows, and warns of labels that may not mean what they seem to.

    With `classes`, the label column may be empty or absent. Otherwise, unless `numeric` says, the label is a quantity
    if it has more than 20 different numbers.
    """
    if not rows:
        raise InputError("the table has no rows")
    names = list(dict.fromkeys(name for row in rows for name in row))
    required = ignore if classes else [label, *ignore]
    for wanted in required:
        if not any(is_within(name, wanted) for name in names):
            raise InputError(f'there is no column "{wanted}"; the columns: {", ".join(names)[:500]}')

    candidates = [name for name in names if not any(is_within(name, excluded) for excluded in (label, *ignore))]
    if _EXPORT_COLUMNS.issubset(names):
        set_aside = []
        features = _export_features(rows, candidates)
    else:
        set_aside = [name for name in candidates if _should_set_aside(rows, name, candidates)]
        features = [name for name in candidates if name not in (*NON_FEATURE_COLUMNS, *set_aside)]
    if not features:
        raise InputError(f'there is no column to predict "{label}" from')

    cells = _label_cells(rows, label, classes)
    classes = list(classes) if classes else _infer_classes(label, cells, numeric, len(rows))
    return TableSchema(label=label, features=features, classes=classes, categorical=categorical, set_aside=set_aside)


def _should_set_aside(rows: list[Record], name: str, candidates: list[str]) -> bool:
    """Returns whether a column may be the labels' lineage, or is a row number, which leaks a sorted file's labels."""
    values = [row.get(name) for row in rows]
    # Beside other bookkeeping columns, `source` is plainly lineage, and is left out without a warning.
    if name == SOURCE and None not in values and set(NON_FEATURE_COLUMNS) & set(candidates) == {SOURCE}:
        return True
    if len(candidates) == 1 or len(rows) < _MIN_ROWS_TO_JUDGE:
        return False
    first = values[0]
    return type(first) is int and values == list(range(first, first + len(rows)))


def _export_features(rows: list[Record], candidates: list[str]) -> list[str]:
    """Returns the event's fields in an export, without those that the row's id and time were taken from."""
    checked_rows = rows[:: math.ceil(len(rows) / _ROWS_CHECKED_FOR_KEYS)]
    event_fields = [name for name in candidates if is_within(name, "event")]
    return [name for name in event_fields if not all(_repeats_id_or_time(row, name) for row in checked_rows)]


def _repeats_id_or_time(row: Record, name: str) -> bool:
    with suppress(RecordError):
        return canonical_string(row.get(name)) == canonical_string(row["id"]) or parse_time(
            row.get(name)
        ) == parse_time(row["time"])
    return False


def _label_cells(rows: list[Record], label: str, classes: Sequence[Label] | None) -> list[Any]:
    """Returns the cells that hold a label, as they are written. Warns of each word that is taken for no label."""
    column = LabelColumn(label, classes)
    cells = []
    na_counts: Counter[str] = Counter()
    for row in rows:
        cell = row.get(label)
        if column.is_na(cell):
            na_counts[for_message(cell)] += 1
        elif not is_blank(cell):
            cells.append(cell)
    for word, count in na_counts.items():
        advice = "if it is a class, list all with --classes"
        log.warning("%s = %s is taken for no label (%d of the rows); %s", label, word, count, advice)
    return cells


def _infer_classes(label: str, cells: list[Any], numeric: bool | None, row_count: int) -> list[Label] | None:
    """Returns the sorted classes, each in its commonest spelling, or None if the label is a quantity."""
    variants: dict[str, Counter[Label]] = defaultdict(Counter)  # by normalised spelling
    for cell in cells:
        if not isinstance(cell, Label):
            raise InputError(f"{label} = {for_message(cell)} is not a single label")
        variant = cell.strip() if isinstance(cell, str) else cell
        variants[normalised_spelling(cell)][variant] += 1
    values = [counts.most_common(1)[0][0] for counts in variants.values()]
    if len(values) < 2:
        raise InputError(f'"{label}" has {"one value only" if values else "no value"}')

    words = [value for value in values if math.isnan(to_float(value))]
    if numeric is None:
        numeric = len(values) - len(words) > _MAX_NUMERIC_CLASSES
    if numeric:
        if words:
            raise InputError(f'"{label}" looks like a quantity, but {for_message(words[0])} is not a number')
        return None

    if len(values) > _MAX_CLASSES:
        raise InputError(f'"{label}" has {len(values):,} values; the limit is {_MAX_CLASSES:,} classes')
    singletons = [value for value, counts in zip(values, variants.values(), strict=True) if counts.total() == 1]
    if singletons and row_count >= _MIN_ROWS_TO_JUDGE:
        log.warning('these classes of "%s" have one row each, and may be slips: %s', label, for_message(singletons))
    return sorted(values, key=normalised_spelling if words else to_float)
