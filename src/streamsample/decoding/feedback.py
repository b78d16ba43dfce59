"""Decodes a task's feedback: the labels that arrive by themselves, such as clicks or chargebacks."""

from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.config.feedback import DELAY, Feedback
from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.batch import Batch
from streamsample.core.labels import LabelReader
from streamsample.core.values import Label, Mask, for_message, is_blank, loads
from streamsample.core.watermarks import FIRST_LABELS_KEPT
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.outcomes import BLANK, DecodingState
from streamsample.errors import RecordError

LABEL_KEY = "@label"
DIGEST_KEY = "@digest"


class _NoLabelYetError(Exception):
    """The record is sound, but says that there is no label yet. It is counted as blank."""


class FeedbackDecoder(Decoder):
    """Decodes the records of a feedback source as labels.

    Each of the batch's `records` has just two keys. LABEL_KEY is the label, or None if the label is the delay since
    the event, which only the join can work out. DIGEST_KEY is a hash by which the join recognises a repeated label.

    `among_events` says that the source also holds the events, so that many of its records have no label.
    """

    def __init__(self, name: str, task: Task, feedback: Feedback, among_events: bool = False) -> None:
        super().__init__(name, feedback, used_fields=())
        self._task = task
        self._feedback = feedback
        self._among_events = among_events
        self._label_reader = LabelReader(task.classes)

    def _first_label_times(self, batch: Batch) -> tuple[int, ...]:
        return tuple(np.unique(batch.times)[:FIRST_LABELS_KEPT].tolist())

    def _read_labels(self, state: DecodingState, wanted: Mask) -> Mask:
        """Sets `state.label_records`, and rejects bad labels. Returns the wanted events that are not blank."""
        feedback = self._feedback
        count = len(wanted)
        values = fields.column(state.events, feedback.label) if feedback.label else [None] * count
        untimed = list(map(is_blank, fields.column(state.events, feedback.time))) if feedback.time else [False] * count

        labels: list[Label | None] = [None] * count
        blank = np.zeros_like(wanted)
        for event in np.flatnonzero(wanted).tolist():
            try:
                labels[event] = self._read_label(values[event], untimed[event], state.payloads[event])
            except _NoLabelYetError:
                blank[event] = True
            except RecordError as error:
                state.reject(event, str(error))

        # The raw record is hashed, so that a change to `drop` does not change which labels are repeats.
        record_digests = np.array([xxh3_64_intdigest(value or b"") for value in state.raw.values], np.uint64)
        label_digests = (record_digests[state.record_of_event] ^ state.element_indexes().astype(np.uint64)).tolist()
        state.label_records = [
            {LABEL_KEY: label, DIGEST_KEY: digest} for label, digest in zip(labels, label_digests, strict=True)
        ]
        state.mark(blank, BLANK)
        return wanted & ~blank

    def _read_label(self, value: Any, is_untimed: bool, payload: bytes) -> Label | None:
        """Returns one record's label, from the value of its label field. `is_untimed` says that its time is blank."""
        label_field = self._feedback.label
        time_field = self._feedback.time
        if label_field is None or label_field == DELAY:  # the record's time is all that it says
            if time_field and is_untimed and self._is_deliberately_blank(payload, time_field):
                raise _NoLabelYetError
            return None if label_field else self._task.positive
        if is_blank(value):
            if is_untimed or self._is_deliberately_blank(payload, label_field):
                raise _NoLabelYetError
            raise RecordError(f'the label field "{label_field}" is missing')
        try:
            label = self._label_reader(value)
        except RecordError as error:
            raise RecordError(f"{label_field} = {for_message(value)} {error}") from None
        if is_untimed and self._means_nothing_happened(label):
            raise _NoLabelYetError
        return label

    def _is_deliberately_blank(self, payload: bytes, field: str) -> bool:
        """Returns whether a field without a value means "no label yet", rather than a mistake.

        In a source of labels alone, the key must at least be there. If it is not, the config probably misnames it.
        """
        return self._among_events or fields.locate(loads(payload), field) is not None

    def _means_nothing_happened(self, label: Label) -> bool:
        """Returns whether the label is the default or the negative class, such as "not clicked", which has no time."""
        task = self._task
        return label == self._feedback.default or (task.is_binary and task.positive not in (None, label))
