"""Finds a task's likely wrong labels, by out-of-sample predictions of the task's own model, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.config.tasks import Task
from streamsample.core import times
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow
from streamsample.core.values import Floats, Label, loads
from streamsample.dataset.findings import label_audit_report
from streamsample.decoding.production import production_probabilities
from streamsample.errors import InputError
from streamsample.learning.learner import Learner
from streamsample.learning.memory import CAPACITY
from streamsample.services.export.spool import Spool

_FOLDS = 5
_MIN_TRAINING_LABELS = 40  # before the model's predictions are trusted
_MAX_BATCH_ROWS = 2000

# Some rows, and each one's class probabilities if anything could predict them.
_Predictions = tuple[list[LabelledRow], Floats | None]


def audit_rows(config: Config, name: str, rows: Iterable[LabelledRow]) -> dict[str, Any]:
    """Returns the findings of `audit labels` for the rows of the task `name`.

    The labels are replayed in the order in which the daemon learned them.
    """
    task = config.tasks[name]
    classes = task.classes
    if not classes:
        raise InputError(f'an audit of labels needs classes, and "{name}" is numeric')
    class_indexes: dict[Label | None, int] = {label: index for index, label in enumerate(classes)}
    keyed_rows = ((_time_learned(task, row) + row.id, row) for row in rows if row.label in class_indexes)

    ids = []
    labels = []
    origins = []
    probability_chunks = []
    with Spool(keyed_rows) as spool:
        for batch, probabilities in _predict_out_of_sample(config, name, iter(spool)):
            if probabilities is None:
                continue
            usable = np.flatnonzero(~np.isnan(probabilities).any(axis=1))
            probability_chunks.append(probabilities[usable])
            for index in usable:
                row = batch[index]
                ids.append(row.id)
                labels.append(class_indexes[row.label])
                origins.append(_origin(row))
    if not ids:
        raise InputError(f'no label of "{name}" can be judged; that needs {_what_is_missing(config, name)}')
    return label_audit_report(np.array(labels), np.concatenate(probability_chunks), classes, ids, origins)


def _time_learned(task: Task, row: LabelledRow) -> str:
    """Returns when the daemon learned a label. Where there is a default, a natural label waits for its window's end."""
    if row.source != FEEDBACK:
        return row.label_time
    wait = task.feedback.window if task.feedback and task.feedback.default is not None else 0
    return max(row.label_time, times.iso(times.from_iso(row.time) + wait))


def _predict_out_of_sample(config: Config, name: str, rows: Iterator[LabelledRow]) -> Iterator[_Predictions]:
    """Yields the rows in batches, each predicted by a model that has not learned it.

    The first rows are cross-validated, since the queue picked them for being what the model of their day could not
    judge. Once they have filled the model's memory, it predicts each batch before it learns it.
    """
    first_rows = list(islice(rows, CAPACITY))
    yield from _cross_validate(config, name, first_rows)
    learner = Learner.of(config, name)
    previous_batch = first_rows
    while batch := list(islice(rows, _batch_size(learner))):
        _learn(learner, previous_batch)
        yield batch, _predict(learner, batch)
        previous_batch = batch


def _cross_validate(config: Config, name: str, rows: list[LabelledRow]) -> Iterator[_Predictions]:
    by_class = sorted(rows, key=lambda row: str(row.label))  # so that the folds are stratified
    for fold in range(min(_FOLDS, len(rows))):
        held_out = by_class[fold::_FOLDS]
        held_out_ids = {row.id for row in held_out}
        learner = Learner.of(config, name)
        _learn(learner, [row for row in rows if row.id not in held_out_ids])
        yield held_out, _predict(learner, held_out)


def _batch_size(learner: Learner) -> int:
    """Returns about a twentieth of what the model has learned, so that it is never far out of date."""
    return min(_MAX_BATCH_ROWS, max(CAPACITY, learner.labels) // 20)


def _learn(learner: Learner, rows: list[LabelledRow]) -> None:
    learner.learn([loads(row.event) for row in rows], [row.label for row in rows])


def _predict(learner: Learner, rows: list[LabelledRow]) -> Floats | None:
    """Returns the model's probabilities. Until it has learned enough, production's stand in, if there are any."""
    events = [loads(row.event) for row in rows]
    if learner.is_warm and learner.labels >= _MIN_TRAINING_LABELS:
        return learner.predict(events)
    return production_probabilities(learner.task, events)


def _origin(row: LabelledRow) -> str:
    """Returns who or what gave the row's label."""
    if row.annotator:
        return row.annotator
    return "default" if row.state == DEFAULTED else row.source


def _what_is_missing(config: Config, name: str) -> str:
    if Learner.of(config, name).has_model:
        return f"about {_MIN_TRAINING_LABELS * _FOLDS // (_FOLDS - 1)} labels, not all alike"
    return "events.features, or production's probabilities"
