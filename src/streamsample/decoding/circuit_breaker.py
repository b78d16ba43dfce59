"""Stops a source whose records nearly all fail, before they are diverted to the dead letters."""

from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.errors import InputError


class CircuitBreaker:
    USUAL_MINIMUM = 100

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._judged = self._dead = 0
        self._example = ""

    def add(self, decoded: Decoded) -> None:
        counts = decoded.counts
        self._judged += counts["accepted"] + counts["blank"] + counts["dead"]
        self._dead += counts["dead"]
        if decoded.dead and not self._example:
            self._example = f"at offset {decoded.dead[0].offset}, {decoded.dead[0].reason}"

    def check(self, at_least: int = USUAL_MINIMUM) -> None:
        """Judges the records added since the last verdict, once there are enough of them."""
        if self._judged < at_least:
            return
        if self._dead > self._decoder.settings.max_dead * self._judged:
            raise InputError(
                f"stopped reading {self._decoder.name}, as {self._dead:,} of {self._judged:,} records fail: "
                f"{self._example}. Fix that, or set max_dead = 1 on this source to go on with dead letters"
            )
        self._judged = self._dead = 0
        self._example = ""
