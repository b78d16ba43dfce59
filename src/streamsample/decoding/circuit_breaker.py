"""Stops a source whose records nearly all fail, so that a bad deployment cannot turn a topic into dead letters."""

from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.errors import InputError


class CircuitBreaker:
    """Compares the share of dead letters among a source's recent records with its `max_dead`."""

    MIN_RECORDS = 100  # fewer records say too little about the share

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._record_count = 0
        self._dead_count = 0
        self._first_failure = ""

    def add(self, decoded: Decoded) -> None:
        """Counts a batch's records. Filtered records, empty ones and tombstones do not count."""
        counts = decoded.counts
        self._record_count += counts["accepted"] + counts["blank"] + counts["dead"]
        self._dead_count += counts["dead"]
        if decoded.dead and not self._first_failure:
            self._first_failure = f"at offset {decoded.dead[0].offset}, {decoded.dead[0].reason}"

    def check(self, at_least: int = MIN_RECORDS) -> None:
        """Raises InputError if too many of the counted records failed, and otherwise starts a new count.

        It does nothing until `at_least` records have been counted.
        """
        if self._record_count < at_least:
            return
        if self._dead_count > self._decoder.settings.max_dead * self._record_count:
            raise InputError(
                f"stopped reading {self._decoder.name}, as {self._dead_count:,} of {self._record_count:,} records "
                f"fail: {self._first_failure}. Fix that, or set max_dead = 1 on this source to go on with dead letters"
            )
        self._record_count = 0
        self._dead_count = 0
        self._first_failure = ""
