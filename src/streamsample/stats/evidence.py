"""The rows that the estimators work on: each sampled event's label and weight, beside what production predicted."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.labels import NUMBER_LIMIT
from streamsample.core.values import Floats, Label, Record, canonical_strings, to_floats
from streamsample.decoding.production import production_predictions, production_probabilities, production_scores

Evidence = NDArray[np.void]  # a structured array with one row per event, of EvidenceBuilder.dtype

_MAX_CURVES = 20
_MAX_GROUPS = 1000
_OTHER_GROUPS = "(other)"  # the group of all the values past _MAX_GROUPS


class EvidenceBuilder:
    """Turns one task's events and labels into Evidence. `by` names the event field to group the rows by."""

    def __init__(self, task: Task, by: str | None = None) -> None:
        self.task = task
        self.by = by
        self.group_codes: dict[str | None, int] = {_OTHER_GROUPS: 0}  # by value, numbered in the order first seen
        self.event_fields = list(task.production_fields())  # all that `build` reads of an event
        if by:
            self.event_fields.append(by)
        self.curve_classes = _classes_with_curves(task)
        self.dtype = np.dtype(
            [
                ("time", "i8"),
                ("round", "i8"),  # for a pick of the queue, its round's index in the RoundTable
                ("group", "i8"),  # the code of the event's value of `by`
                ("weight", "f8"),  # how many events the row stands for
                ("label", "f8"),  # a class index or a number, or NaN if there is none
                ("prediction", "f8"),  # production's, in the same form
                ("confidence", "f8"),  # production's
                ("delay", "f8"),  # from the event to its natural label
                ("scores", "f8", len(self.curve_classes)),  # production's probability for each of `curve_classes`
            ]
        )

    def build(self, events: Sequence[Record], labels: Sequence[Label | None], **columns: Any) -> Evidence:
        """Returns one row per event. `columns` fill in the rest, such as `time` and `weight`, which are otherwise 0."""
        rows = np.zeros(len(events), self.dtype)
        rows["label"] = self._encode_labels(labels)
        rows["prediction"] = production_predictions(self.task, events)
        rows["confidence"] = production_scores(self.task, events)[0]
        probabilities = production_probabilities(self.task, events) if self.curve_classes else None
        if probabilities is not None:
            rows["scores"] = probabilities[:, self.curve_classes]
        if self.by:
            rows["group"] = list(map(self._group_code, canonical_strings(fields.column(events, self.by))))
        for name, column in columns.items():
            rows[name] = column
        return rows

    def has_seen_only_missing_values(self) -> bool:
        """Returns whether there have been events, none of which had a value for `by`."""
        return list(self.group_codes) == [_OTHER_GROUPS, None]

    def _encode_labels(self, labels: Sequence[Label | None]) -> Floats:
        """Returns class indexes or numbers. A label that is None, no longer a class or too large to sum gives NaN."""
        indexes: dict[Label | None, float] = {name: float(index) for index, name in enumerate(self.task.classes or ())}
        encoded = to_floats([indexes.get(label, np.nan) for label in labels] if indexes else labels)
        return np.where(np.abs(encoded) >= NUMBER_LIMIT, np.nan, encoded)

    def _group_code(self, value: str | None) -> int:
        if len(self.group_codes) <= _MAX_GROUPS:
            return self.group_codes.setdefault(value, len(self.group_codes))
        return self.group_codes.get(value, 0)


def _classes_with_curves(task: Task) -> list[int]:
    """Returns the indexes of the classes that get ROC and precision-recall curves."""
    has_probabilities = production_probabilities(task, []) is not None
    class_count = len(task.classes or ())
    if not has_probabilities or class_count > _MAX_CURVES:
        return []
    return [task.positive_index] if class_count == 2 else list(range(class_count))


def between(rows: Evidence, since: float, until: float) -> Evidence:
    """Returns the rows whose event time is `since` or later, and before `until`."""
    return rows[(rows["time"] >= since) & (rows["time"] < until)]
