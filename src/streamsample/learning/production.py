"""Production's own view of each event."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample.config.tasks import Task
from streamsample.records import fields
from streamsample.records.values import Floats, Record, numbers, text


def production_scores(task: Task, records: Sequence[Record]) -> tuple[Floats, Floats]:
    """Per event, the probability of production's prediction and its margin over the next class; else NaN.

    A `score` cut at a threshold has no margin at the threshold, wherever that is.
    """
    if task.score:
        score = _probabilities(fields.column(records, task.score))
        above, below = score * (1 - task.threshold), (1 - score) * task.threshold
        return np.where(score >= task.threshold, score, 1 - score), np.abs(above - below) / (above + below)
    if task.probabilities:
        names = [text(name) for name in task.classes or ()]
        cells = [cell for value in fields.column(records, task.probabilities) for cell in _per_class(value, names)]
        return top_and_margin(_probabilities(cells).reshape(len(records), len(names)))
    confidence = _probabilities(fields.column(records, task.confidence) if task.confidence else [None] * len(records))
    return confidence, np.maximum(0, 2 * confidence - 1)


def top_and_margin(probabilities: Floats) -> tuple[Floats, Floats]:
    ordered = np.sort(probabilities, axis=1)
    return ordered[:, -1], ordered[:, -1] - ordered[:, -2]


def _probabilities(values: list[Any]) -> Floats:
    found = numbers(values)
    return np.where((found >= 0) & (found <= 1), found, np.nan)


def _per_class(value: Any, names: list[str | None]) -> list[Any]:
    if isinstance(value, dict) and any(name in value for name in names):
        return [value.get(name, 0) for name in names]
    return value if isinstance(value, list) and len(value) == len(names) else [None] * len(names)
