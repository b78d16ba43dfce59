"""Labelled events beside what production said of them, column by column, and the traffic that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsample.config.tasks import Task
from streamsample.learning.production import production_predictions, production_probabilities, production_scores
from streamsample.records import fields
from streamsample.records.times import HOUR
from streamsample.records.values import Floats, Label, Mask, Record, numbers, texts

Evidence = NDArray[np.void]  # of Columns.dtype
MAX_CURVES = 20
_MAX_GROUPS = 1000
OTHER_GROUPS = "(other)"

# Closed rounds. `covered` ones have been sampled; `confident` events are those that `confidence` is summed over.
Rounds = NDArray[np.void]
ROUNDS = np.dtype(
    [("start", "i8"), ("end", "i8"), ("events", "f8"), ("covered", "?"), ("confidence", "f8"), ("confident", "f8")]
)


class Timeline:
    """The traffic between any two times, from its count per hour and its first and last times."""

    def __init__(self, hours: Mapping[int, int], first: int | None, last: int, total: int) -> None:
        self.total = total  # the hours may lack the oldest
        edges = np.array([edge for start in hours or [0] for edge in (start, start + HOUR)])
        self._edges = edges.clip(first, last + 1) if hours else edges
        self._counts = np.repeat(np.cumsum([0, *(hours.values() or [0])]), 2)[1:-1]

    def events(self, since: Any, until: Any) -> Floats:
        before, up_to = (np.interp(time, self._edges, self._counts) for time in (since, until))
        return np.maximum(0, up_to - before)  # type: ignore[no-any-return]


class Columns:
    """Turns one task's events and labels into evidence. Classes become their index, and `by`'s values a code."""

    def __init__(self, task: Task, by: str | None = None) -> None:
        self.task, self.by = task, by
        self.groups: dict[str | None, int] = {OTHER_GROUPS: 0}
        self.fields = [*task.production_fields(), *filter(None, [by])]
        count = len(task.classes or ()) if production_probabilities(task, []) is not None else 0
        self.curves = [task.positive_index] if count == 2 else list(range(count if count <= MAX_CURVES else 0))
        self.dtype = np.dtype(
            [
                *((name, "i8") for name in ("time", "round", "group")),  # `round` is a place in the Rounds
                *((name, "f8") for name in ("weight", "label", "prediction", "confidence", "delay")),
                ("scores", "f8", len(self.curves)),
            ]
        )

    def evidence(self, records: Sequence[Record], labels: Sequence[Label | None], **given: Any) -> Evidence:
        """A label that is None, or no longer a class, is unknown."""
        rows, task = np.zeros(len(records), self.dtype), self.task
        indexes = {name: float(index) for index, name in enumerate(task.classes or ())}
        rows["label"] = numbers([indexes.get(label, np.nan) for label in labels] if indexes else labels)  # type: ignore[arg-type]
        rows["prediction"] = production_predictions(task, records)
        rows["confidence"] = production_scores(task, records)[0]
        if self.curves and (probabilities := production_probabilities(task, records)) is not None:
            rows["scores"] = probabilities[:, self.curves]
        if self.by:
            rows["group"] = list(map(self._code, texts(fields.column(records, self.by))))
        for name, column in given.items():
            rows[name] = column
        return rows

    def _code(self, value: str | None) -> int:
        if len(self.groups) <= _MAX_GROUPS:
            return self.groups.setdefault(value, len(self.groups))
        return self.groups.get(value, 0)


def control(rows: Evidence, rounds: Rounds, is_whole: Mask) -> Floats:
    """Production's confidence less its mean, where that mean is known: in the rounds that `rows` sample whole."""
    usable = is_whole & rounds["covered"]
    if not (count := rounds["confident"][usable].sum()):
        return np.zeros(len(rows))
    centred = np.nan_to_num(rows["confidence"] - rounds["confidence"][usable].sum() / count)
    return np.where(usable[rows["round"]], centred, 0.0)
