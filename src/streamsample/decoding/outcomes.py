"""The outcomes that a record can have, and the working state of a batch while it is being decoded."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from streamsample.core.batch import ChunkGroup
from streamsample.core.values import Ints, Mask, Record

# Every record is counted under exactly one outcome. One that has several events takes the last that applies to any.
OUTCOMES = (
    "empty",  # the list to explode has no elements
    "tombstone",  # the record has no value
    "filtered",  # `where` left it out
    "blank",  # feedback that says "no label yet"
    "accepted",
    "dead",  # it cannot be used, and becomes a dead letter
)
EMPTY, TOMBSTONE, FILTERED, BLANK, ACCEPTED, DEAD = range(len(OUTCOMES))


class DecodingState:
    """What is known so far about a group of raw records and the events parsed from them.

    A record usually gives one event. It gives none if it cannot be parsed, and any number with `explode`. So some of
    the columns here have a row per event, and others a row per record.
    """

    def __init__(self, raw: ChunkGroup) -> None:
        self.raw = raw
        # Per event:
        self.events: Sequence[Record] = []
        self.payloads: Sequence[bytes] = []
        self.label_records: Sequence[Record] | None = None  # feedback only: what the batch gets instead of `events`
        self.record_of_event: Ints = np.arange(len(raw.values))  # ascending indexes into `raw`
        # Per record:
        self.outcomes = np.full(len(raw.values), EMPTY)
        self.dead_reasons: dict[int, str] = {}

    def element_indexes(self) -> Ints:
        """Returns each event's index among the events of its record. Without `explode`, that is 0."""
        first_of_record = np.searchsorted(self.record_of_event, self.record_of_event)
        return np.arange(len(self.record_of_event)) - first_of_record

    def reject(self, event: int, reason: str) -> None:
        """Makes the event's whole record a dead letter. A record keeps the first reason that it is given."""
        self.dead_reasons.setdefault(int(self.record_of_event[event]), reason)

    def mark(self, events: Mask, outcome: int) -> None:
        """Gives the outcome to the records of these events, unless they have one that comes later in OUTCOMES."""
        records = self.record_of_event[events]
        self.outcomes[records] = np.maximum(self.outcomes[records], outcome)

    def counts(self) -> Counter[str]:
        """Returns the number of records with each outcome that occurs."""
        counts = np.bincount(self.outcomes, minlength=len(OUTCOMES)).tolist()
        return Counter({outcome: count for outcome, count in zip(OUTCOMES, counts, strict=True) if count})
