"""Production's own view of each event."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.labels import LabelReader
from streamsample.core.values import Floats, Record, numbers, text, texts
from streamsample.errors import RecordError


def production_scores(task: Task, records: Sequence[Record]) -> tuple[Floats, Floats]:
    """Per event, the probability of production's prediction and its margin over the next class; else NaN.

    A `score` cut at a threshold has no margin at the threshold, wherever that is.
    """
    if task.score:
        score = _probabilities(fields.column(records, task.score))
        above, below = score * (1 - task.threshold), (1 - score) * task.threshold
        return np.where(score >= task.threshold, score, 1 - score), np.abs(above - below) / (above + below)
    if task.probabilities:
        return top_and_margin(_by_class(task, task.probabilities, records))
    confidence = _probabilities(fields.column(records, task.confidence) if task.confidence else [None] * len(records))
    return confidence, np.maximum(0, 2 * confidence - 1)


def production_probabilities(task: Task, records: Sequence[Record]) -> Floats | None:
    """A row per event and a column per class, with NaN where they are missing; None if production gives none."""
    if task.probabilities:
        return _by_class(task, task.probabilities, records)
    if task.score:
        given, about = fields.column(records, task.score), np.full(len(records), float(task.positive_index))
    elif task.confidence and task.is_binary:
        given, about = fields.column(records, task.confidence), production_predictions(task, records)
    else:
        return None
    chance = _probabilities(given)
    second = np.select([about == 1, about == 0], [chance, 1 - chance], np.nan)
    return np.column_stack([1 - second, second])


def production_predictions(task: Task, records: Sequence[Record]) -> Floats:
    """Per event, the index of production's class, or its number; else NaN."""
    classes = task.classes or []
    if task.prediction:
        given = fields.column(records, task.prediction)
        if task.numeric:
            return numbers(given)
        read, spelled = LabelReader(classes), texts(given)
        indexes = dict.fromkeys(spelled, np.nan)
        for spelling in indexes:
            with suppress(RecordError):
                indexes[spelling] = classes.index(read(spelling))
        return numbers([indexes[spelling] for spelling in spelled])
    if task.score:
        score, positive = _probabilities(fields.column(records, task.score)), task.positive_index
        return np.where(np.isnan(score), np.nan, np.where(score >= task.threshold, positive, 1 - positive))
    if (probabilities := production_probabilities(task, records)) is None:
        return np.full(len(records), np.nan)
    return np.where(np.isnan(probabilities).any(axis=1), np.nan, probabilities.argmax(axis=1))


def top_and_margin(probabilities: Floats) -> tuple[Floats, Floats]:
    ordered = np.sort(probabilities, axis=1)
    return ordered[:, -1], ordered[:, -1] - ordered[:, -2]


def _probabilities(values: list[Any]) -> Floats:
    found = numbers(values)
    return np.where((found >= 0) & (found <= 1), found, np.nan)


def _by_class(task: Task, field: str, records: Sequence[Record]) -> Floats:
    names = [text(name) for name in task.classes or ()]
    cells = [cell for value in fields.column(records, field) for cell in _per_class(value, names)]
    return _probabilities(cells).reshape(len(records), len(names))


def _per_class(value: Any, names: list[str | None]) -> list[Any]:
    if isinstance(value, dict) and any(name in value for name in names):
        return [value.get(name, 0) for name in names]
    return value if isinstance(value, list) and len(value) == len(names) else [None] * len(names)
