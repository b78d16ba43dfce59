"""How far a join has come, which decides the blocks that are due."""

from dataclasses import dataclass

from streamsample.core.watermarks import NEVER
from streamsample.joining.blocks import Timer
from streamsample.joining.coverage import Coverage


@dataclass(slots=True)
class Watermarks:
    events: int
    labels: int
    coverage: Coverage
    complete: int = NEVER  # the labels are declared complete up to here

    def by_timer(self, grace: int) -> dict[Timer, int]:
        """A block is due when its time on an agenda is at most that agenda's reading."""
        return {
            "closing": max(self.labels, self.complete + grace),
            "covering": -self.coverage.since,  # runs backwards, as earlier labels show up
            "retiring": min(self.events, self.labels),  # nothing is let go that either side may still need
        }
