"""Reads the production model's output from events.

A task names it in one of three ways: a `score` for the positive class, `probabilities` for all classes, or a
`prediction` with an optional `confidence`. An event whose value is missing or out of range gets NaN.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.labels import LabelReader
from streamsample.core.values import Floats, Record, canonical_string, canonical_strings, to_floats
from streamsample.errors import RecordError


def production_scores(task: Task, records: Sequence[Record]) -> tuple[Floats, Floats]:
    """Returns, for each event, the probability of production's prediction and its margin over the next class.

    The margin of a `score` is rescaled to be 0 at the task's threshold, wherever that is.
    """
    if task.score:
        score = _read_probabilities(records, task.score)
        for_positive = score * (1 - task.threshold)
        for_negative = (1 - score) * task.threshold
        margin = np.abs(for_positive - for_negative) / (for_positive + for_negative)
        return np.where(score >= task.threshold, score, 1 - score), margin
    if task.probabilities:
        return top_and_margin(_read_class_probabilities(task, task.probabilities, records))
    confidence = _read_probabilities(records, task.confidence) if task.confidence else np.full(len(records), np.nan)
    return confidence, np.maximum(0, 2 * confidence - 1)  # at worst, one other class has all the rest


def production_probabilities(task: Task, records: Sequence[Record]) -> Floats | None:
    """Returns a matrix with a row per event and a column per class, or None if production's output does not give it."""
    if task.probabilities:
        return _read_class_probabilities(task, task.probabilities, records)
    if task.score:
        probability = _read_probabilities(records, task.score)
        class_index = np.full(len(records), float(task.positive_index))
    elif task.confidence and task.is_binary:
        probability = _read_probabilities(records, task.confidence)
        class_index = production_predictions(task, records)
    else:
        return None
    second_class = np.select([class_index == 1, class_index == 0], [probability, 1 - probability], np.nan)
    return np.column_stack([1 - second_class, second_class])


def production_predictions(task: Task, records: Sequence[Record]) -> Floats:
    """Returns production's prediction for each event: the index of a class or, for a numeric task, the number."""
    if task.prediction:
        predictions = fields.column(records, task.prediction)
        return to_floats(predictions) if task.numeric else _class_indexes(task, predictions)
    if task.score:
        score = _read_probabilities(records, task.score)
        class_index = np.where(score >= task.threshold, task.positive_index, 1 - task.positive_index)
        return np.where(np.isnan(score), np.nan, class_index)
    probabilities = production_probabilities(task, records)
    if probabilities is None:
        return np.full(len(records), np.nan)
    return np.where(np.isnan(probabilities).any(axis=1), np.nan, probabilities.argmax(axis=1))


def top_and_margin(probabilities: Floats) -> tuple[Floats, Floats]:
    """Returns each row's highest probability, and its lead over the second highest."""
    ordered = np.sort(probabilities, axis=1)
    return ordered[:, -1], ordered[:, -1] - ordered[:, -2]


def _class_indexes(task: Task, predictions: list[Any]) -> Floats:
    """Returns the index of the class that each prediction names. Each distinct spelling is read only once."""
    classes = task.classes or []
    read_label = LabelReader(classes)
    names = canonical_strings(predictions)
    index_by_name = dict.fromkeys(names, np.nan)
    for name in index_by_name:
        with suppress(RecordError):
            index_by_name[name] = classes.index(read_label(name))
    return to_floats([index_by_name[name] for name in names])


def _read_probabilities(records: Sequence[Record], field: str) -> Floats:
    return _as_probabilities(fields.column(records, field))


def _read_class_probabilities(task: Task, field: str, records: Sequence[Record]) -> Floats:
    class_names = [canonical_string(name) for name in task.classes or ()]
    cells = [cell for value in fields.column(records, field) for cell in _in_class_order(value, class_names)]
    return _as_probabilities(cells).reshape(len(records), len(class_names))


def _as_probabilities(values: list[Any]) -> Floats:
    floats = to_floats(values)
    return np.where((floats >= 0) & (floats <= 1), floats, np.nan)


def _in_class_order(value: Any, class_names: list[str | None]) -> list[Any]:
    """Returns one event's probabilities as a list. They may be given as a list, or as an object keyed by class."""
    if isinstance(value, dict) and any(name in value for name in class_names):
        return [value.get(name, 0) for name in class_names]
    if isinstance(value, list) and len(value) == len(class_names):
        return value
    return [None] * len(class_names)
