"""The audit of a task's labels, on scores made before each label arrived."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from streamsample.config.pipeline import Config
from streamsample.dataset.confident import findings
from streamsample.dataset.spool import Spool
from streamsample.errors import InputError
from streamsample.learning.learner import Learner
from streamsample.learning.production import production_probabilities
from streamsample.records import times
from streamsample.records.rows import DEFAULTED, FEEDBACK, LabelledRow
from streamsample.records.values import Label, loads

_TRUSTED_AFTER, _MOST_A_STEP = 50, 2000


def audit_rows(config: Config, name: str, rows: Iterable[LabelledRow]) -> dict[str, Any]:
    """The task's model meets the labels in the order that the daemon did, and scores each event before it learns it.
    Until it has learned enough, production's probabilities stand in; without those, the row is not judged."""
    task, learner = config.tasks[name], Learner.of(config, name)
    if not (classes := task.classes):
        raise InputError(f'an audit of labels needs classes, and "{name}" is numeric')
    wait = task.feedback.window if task.feedback and task.feedback.default is not None else 0

    def learned_at(row: LabelledRow) -> str:
        return max(row.label_time, times.iso(times.from_iso(row.time) + wait) if row.source == FEEDBACK else "")

    places: dict[Label | None, int] = {label: at for at, label in enumerate(classes)}
    judged: list[tuple[str, int, str]] = []
    scores = [np.empty((0, len(classes)))]
    with Spool((learned_at(row) + row.id, row) for row in rows if row.label in places) as spool:
        ordered = iter(spool)
        while step := list(
            islice(ordered, min(_MOST_A_STEP, 10 + learner.labels // 20) if learner.has_model else _MOST_A_STEP)
        ):
            events, is_trusted = (
                [loads(row.event) for row in step],
                learner.is_warm and learner.labels >= _TRUSTED_AFTER,
            )
            said = learner.predict(events) if is_trusted else production_probabilities(task, events)
            if said is not None:
                usable = np.flatnonzero(~np.isnan(said).any(axis=1))
                scores.append(said[usable])
                judged += ((step[at].id, places[step[at].label], _giver(step[at])) for at in usable)
            learner.learn(events, [row.label for row in step])
    if not judged:
        needs = (
            f"more than {_TRUSTED_AFTER} labels"
            if learner.has_model
            else "events.features, or production's probabilities"
        )
        raise InputError(f'no label of "{name}" can be judged; that needs {needs}')
    ids, labels, givers = zip(*judged, strict=True)
    return findings(np.array(labels), np.concatenate(scores), classes, ids, givers)


def _giver(row: LabelledRow) -> str:
    return row.annotator or ("default" if row.state == DEFAULTED else row.source)
