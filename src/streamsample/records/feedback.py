"""Decodes a task's natural labels."""

from functools import lru_cache

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.config.tasks import DELAY, Feedback, Task
from streamsample.errors import RecordError
from streamsample.records import fields
from streamsample.records.decoder import BLANK, Decoder, Draft
from streamsample.records.labels import LabelReader
from streamsample.records.values import Label, Mask, Record, is_blank, shown

LABEL_KEY, DIGEST_KEY = "@label", "@digest"


class FeedbackDecoder(Decoder):
    """Leaves each record's label under LABEL_KEY: None where it is the delay, which needs the event."""

    def __init__(self, name: str, task: Task, feedback: Feedback, among_events: bool = False) -> None:
        super().__init__(name, feedback, ())
        self._task, self._feedback = task, feedback
        self._among_events = among_events
        self._read = LabelReader(task.classes)

    def _interpret(self, draft: Draft, wanted: Mask) -> Mask:
        blank = np.zeros_like(wanted)
        places = draft.places()
        digest = lru_cache(1)(xxh3_64_intdigest)  # an exploded record comes up once per element
        for event in np.flatnonzero(wanted).tolist():
            # Of the record as it came, so that `drop` has no say in which labels are the same.
            raw = draft.chunk.values[draft.origins[event]] or b""
            draft.records[event][DIGEST_KEY] = digest(raw) ^ places.item(event)
            try:
                blank[event] = not self._label(draft.records[event])
            except RecordError as error:
                draft.reject(event, str(error))
        draft.note(blank, BLANK)
        return wanted & ~blank

    def _label(self, record: Record) -> bool:
        """Store the record's label; False if it is a row that says "no label yet"."""
        field, time = self._feedback.label, self._feedback.time
        untimed = time is not None and is_blank(fields.lookup(record, time))
        if field is None or field == DELAY:
            record[LABEL_KEY] = None if field else self._task.positive
            return not (time and untimed and self._is_deliberately_blank(record, time))
        value = fields.lookup(record, field)
        if is_blank(value):
            if untimed or self._is_deliberately_blank(record, field):
                return False
            raise RecordError(f'the label field "{field}" is missing')
        try:
            label = record[LABEL_KEY] = self._read(value)
        except RecordError as error:
            raise RecordError(f"{field} = {shown(value)} {error}") from None
        return not (untimed and self._means_nothing_happened(label))

    def _is_deliberately_blank(self, record: Record, field: str) -> bool:
        """A source of labels alone that lacks the field altogether is more likely misconfigured."""
        return self._among_events or fields.holder(record, field) is not None

    def _means_nothing_happened(self, label: Label) -> bool:
        task = self._task
        return label == self._feedback.default or (task.is_binary and task.positive not in (None, label))
