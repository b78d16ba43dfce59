"""The audit of a task's labels, by the task's own model, in bounded memory."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.rows import DEFAULTED, FEEDBACK, LabelledRow
from streamsample.core.values import Floats, Label, loads
from streamsample.dataset.findings import findings
from streamsample.decoding.production import production_probabilities
from streamsample.errors import InputError
from streamsample.learning.learner import Learner
from streamsample.learning.memory import CAPACITY
from streamsample.services.export.spool import Spool

_FOLDS, _TRUSTED_AFTER, _MOST_A_STEP = 5, 40, 2000


def audit_rows(config: Config, name: str, rows: Iterable[LabelledRow]) -> dict[str, Any]:
    """The labels are met in the order that the daemon learned them."""
    task = config.tasks[name]
    if not (classes := task.classes):
        raise InputError(f'an audit of labels needs classes, and "{name}" is numeric')
    wait = task.feedback.window if task.feedback and task.feedback.default is not None else 0

    def learned_at(row: LabelledRow) -> str:
        return max(row.label_time, times.iso(times.from_iso(row.time) + wait) if row.source == FEEDBACK else "")

    places: dict[Label | None, int] = {label: at for at, label in enumerate(classes)}
    judged: list[tuple[str, int, str]] = []
    scores = [np.empty((0, len(classes)))]
    with Spool((learned_at(row) + row.id, row) for row in rows if row.label in places) as spool:
        for step, said in _out_of_sample(config, name, iter(spool)):
            if said is not None:
                usable = np.flatnonzero(~np.isnan(said).any(axis=1))
                scores.append(said[usable])
                judged += ((step[at].id, places[step[at].label], _giver(step[at])) for at in usable)
    if not judged:
        needs = (
            f"about {_TRUSTED_AFTER * _FOLDS // (_FOLDS - 1)} labels, not all alike"
            if Learner.of(config, name).has_model
            else "events.features, or production's probabilities"
        )
        raise InputError(f'no label of "{name}" can be judged; that needs {needs}')
    ids, labels, givers = zip(*judged, strict=True)
    return findings(np.array(labels), np.concatenate(scores), classes, ids, givers)


def _out_of_sample(
    config: Config, name: str, rows: Iterator[LabelledRow]
) -> Iterator[tuple[list[LabelledRow], Floats | None]]:
    """Some rows at a time, with their probabilities.

    The first are cross-validated, since the queue picked them for being what the model of their day could not judge.
    Once the model's memory is full, it scores each event before it learns it.
    """
    first = list(islice(rows, CAPACITY))
    dealt = sorted(first, key=lambda row: str(row.label))  # so that each fold has its share of each class
    for fold in range(min(_FOLDS, len(first))):
        learner, asked = Learner.of(config, name), dealt[fold::_FOLDS]
        held_out = {row.id for row in asked}
        _teach(learner, [row for row in first if row.id not in held_out])
        yield asked, _judge(learner, asked)
    learner, last = Learner.of(config, name), first
    while step := list(islice(rows, min(_MOST_A_STEP, max(CAPACITY, learner.labels) // 20))):
        _teach(learner, last)
        yield step, _judge(learner, step)
        last = step


def _teach(learner: Learner, rows: list[LabelledRow]) -> None:
    learner.learn([loads(row.event) for row in rows], [row.label for row in rows])


def _judge(learner: Learner, rows: list[LabelledRow]) -> Floats | None:
    """Until the model has learned enough, production's probabilities stand in, if there are any."""
    events, is_trusted = [loads(row.event) for row in rows], learner.is_warm and learner.labels >= _TRUSTED_AFTER
    return learner.predict(events) if is_trusted else production_probabilities(learner.task, events)


def _giver(row: LabelledRow) -> str:
    return row.annotator or ("default" if row.state == DEFAULTED else row.source)
