"""Labelled events beside what production said of them, column by column, and the traffic that they stand for."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.labels import NUMBER_LIMIT
from streamsample.core.times import HOUR, MINUTE
from streamsample.core.values import Floats, Label, Mask, Record, numbers, texts
from streamsample.decoding.production import production_predictions, production_probabilities, production_scores

Evidence = NDArray[np.void]  # of Columns.dtype
MAX_CURVES = 20
_MAX_GROUPS = 1000
OTHER_GROUPS = "(other)"

# Closed rounds. `covered` ones have been sampled; `confident` events are those that `confidence` is summed over.
# `late` events belong to earlier times, and `late_weight` is that of the sampled ones.
Rounds = NDArray[np.void]
ROUNDS = np.dtype(
    [
        *((name, "i8") for name in ("start", "end")),
        ("covered", "?"),
        *((name, "f8") for name in ("events", "confidence", "confident", "late", "late_weight")),
    ]
)
_MOST_UNSURE = 0.02  # of a span's traffic


class Timeline:
    """The traffic between any two times, from its counts per hour and per minute."""

    def __init__(
        self,
        hours: Mapping[int, int],
        minutes: Mapping[int, int],
        span: tuple[int, int],
        total: int,
        complete_since: float = -math.inf,
    ) -> None:
        """`span` has the first and last event's times. Events from before `complete_since` may not be counted."""
        self._total = total  # the hours may lack the oldest
        self.complete_since = complete_since
        buckets = sorted(_buckets(hours, minutes)) or [(0, 0, 0)]
        edges = np.array([(start, stop) for start, stop, _ in buckets]).ravel()
        self._edges = edges.clip(span[0], span[1] + 1) if hours else edges
        self._counts = np.repeat(np.cumsum([0, *(count for _, _, count in buckets)]), 2)[1:-1]

    def events(self, since: Any, until: Any) -> Floats:
        """An estimate, which takes events to be evenly spread within each count."""
        before, up_to = (np.interp(time, self._edges, self._counts) for time in (since, until))
        return np.maximum(0, up_to - before)  # type: ignore[no-any-return]

    def known_events(self, since: float, until: float) -> float | None:
        """The same, or None where the counts are too coarse to tell."""
        if math.isinf(since) and math.isinf(until):
            return self._total
        count = float(self.events(since, until))
        return count if self._cut_through(since) + self._cut_through(until) <= _MOST_UNSURE * count else None

    def _cut_through(self, time: float) -> float:
        """The number of events that could lie on either side of a time."""
        after = int(np.searchsorted(self._edges, time))
        is_within = 0 < after < len(self._edges) and self._edges[after] > time
        return float(self._counts[after] - self._counts[after - 1]) if is_within else 0


def _buckets(hours: Mapping[int, int], minutes: Mapping[int, int]) -> Iterator[tuple[int, int, int]]:
    """Each count with its start and stop: an hour's minutes where they are all known, and otherwise the hour."""
    by_hour = defaultdict(list)
    for start, count in minutes.items():
        by_hour[start - start % HOUR].append((start, start + MINUTE, count))
    for start, count in hours.items():
        is_whole = sum(part for _, _, part in by_hour[start]) == count
        yield from by_hour[start] if is_whole else [(start, start + HOUR, count)]


class EvidenceBuilder:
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
        """A label that is None, no longer a class or too large to sum is unknown."""
        rows, task = np.zeros(len(records), self.dtype), self.task
        indexes = {name: float(index) for index, name in enumerate(task.classes or ())}
        rows["label"] = numbers([indexes.get(label, np.nan) for label in labels] if indexes else labels)  # type: ignore[arg-type]
        rows["label"][np.abs(rows["label"]) >= NUMBER_LIMIT] = np.nan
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
