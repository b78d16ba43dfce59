"""What is known of each record while it is decoded."""

from collections.abc import Sequence

import numpy as np

from streamsample.core.batch import ChunkGroup
from streamsample.core.values import Ints, Mask, Record

# A record takes the highest outcome among its events; only an exploded record has several.
OUTCOMES = ("empty", "tombstone", "filtered", "blank", "accepted", "dead")
EMPTY, TOMBSTONE, FILTERED, BLANK, ACCEPTED, DEAD = range(len(OUTCOMES))


class DecodingState:
    """A bundle on its way to a batch. `origins` maps each event to its record in the bundle."""

    def __init__(self, bundle: ChunkGroup) -> None:
        self.bundle = bundle
        self.records: Sequence[Record] = []
        self.meanings: Sequence[Record] | None = None  # what the batch gets in place of the records
        self.payloads: Sequence[bytes] = []
        self.origins: Ints = np.arange(len(bundle.values))
        self.outcomes = np.full(len(bundle.values), EMPTY)
        self.reasons: dict[int, str] = {}

    def places(self) -> Ints:
        """Each event's place among those of its record."""
        return np.arange(len(self.origins)) - np.searchsorted(self.origins, self.origins)

    def reject(self, event: int, reason: str) -> None:
        self.reasons.setdefault(int(self.origins[event]), reason)

    def note(self, events: Mask, outcome: int) -> None:
        records = self.origins[events]
        self.outcomes[records] = np.maximum(self.outcomes[records], outcome)
