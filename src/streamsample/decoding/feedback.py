"""Decodes a task's natural labels."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.config.feedback import DELAY, Feedback
from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.batch import Batch
from streamsample.core.labels import LabelReader
from streamsample.core.values import Label, Mask, is_blank, loads, shown
from streamsample.core.watermarks import FIRST_LABELS_KEPT
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.outcomes import BLANK, DecodingState
from streamsample.errors import RecordError

LABEL_KEY, DIGEST_KEY = "@label", "@digest"


class _BlankError(Exception):
    """A row that says "no label yet"."""


class FeedbackDecoder(Decoder):
    """A batch's records have just the label, under LABEL_KEY, and a digest. The label is None where it is
    the delay, which needs the event."""

    def __init__(self, name: str, task: Task, feedback: Feedback, among_events: bool = False) -> None:
        super().__init__(name, feedback, ())
        self._task, self._feedback = task, feedback
        self._among_events = among_events
        self._read = LabelReader(task.classes)

    def _first_labels(self, batch: Batch) -> tuple[int, ...]:
        return tuple(np.unique(batch.times)[:FIRST_LABELS_KEPT].tolist())

    def _interpret(self, draft: DecodingState, wanted: Mask) -> Mask:
        blank, count, feedback = np.zeros_like(wanted), len(wanted), self._feedback
        values = fields.column(draft.records, feedback.label) if feedback.label else [None] * count
        untimed = list(map(is_blank, fields.column(draft.records, feedback.time))) if feedback.time else [False] * count
        labels: list[Label | None] = [None] * count
        for event in np.flatnonzero(wanted).tolist():
            try:
                labels[event] = self._label(values[event], untimed[event], draft.payloads[event])
            except _BlankError:
                blank[event] = True
            except RecordError as error:
                draft.reject(event, str(error))
        # Of the record as it came, so that `drop` has no say in which labels are the same.
        whole = np.array([xxh3_64_intdigest(value or b"") for value in draft.bundle.values], np.uint64)
        own = (whole[draft.origins] ^ draft.places().astype(np.uint64)).tolist()
        draft.meanings = [{LABEL_KEY: label, DIGEST_KEY: digest} for label, digest in zip(labels, own, strict=True)]
        draft.note(blank, BLANK)
        return wanted & ~blank

    def _label(self, value: Any, is_untimed: bool, payload: bytes) -> Label | None:
        field, time = self._feedback.label, self._feedback.time
        if field is None or field == DELAY:
            if time and is_untimed and self._is_deliberately_blank(payload, time):
                raise _BlankError
            return None if field else self._task.positive
        if is_blank(value):
            if is_untimed or self._is_deliberately_blank(payload, field):
                raise _BlankError
            raise RecordError(f'the label field "{field}" is missing')
        try:
            label = self._read(value)
        except RecordError as error:
            raise RecordError(f"{field} = {shown(value)} {error}") from None
        if is_untimed and self._means_nothing_happened(label):
            raise _BlankError
        return label

    def _is_deliberately_blank(self, payload: bytes, field: str) -> bool:
        """A source of labels alone that lacks the field altogether is more likely misconfigured."""
        return self._among_events or fields.holder(loads(payload), field) is not None

    def _means_nothing_happened(self, label: Label) -> bool:
        task = self._task
        return label == self._feedback.default or (task.is_binary and task.positive not in (None, label))
