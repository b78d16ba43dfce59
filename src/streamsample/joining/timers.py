"""The event-time timers of a join, and the watermarks that fire them. Timers are set per block, not per record."""

from dataclasses import dataclass
from typing import Literal

from streamsample.core.watermarks import NEVER
from streamsample.joining.coverage import Coverage

# closing:  the window of the block's next event has ended, and `grace` has passed.
# covering: the labels turn out to start early enough to cover a window that closed as uncovered.
# retiring: the block's next label is too old to find an event, or the whole block can be dropped.
# The names are parts of Redis keys. Timers that are due together fire in this order.
Timer = Literal["closing", "covering", "retiring"]
TIMERS: tuple[Timer, ...] = ("closing", "covering", "retiring")


@dataclass(slots=True)
class Watermarks:
    """How far, in event time, both sides of a join have been read."""

    events: int
    labels: int
    coverage: Coverage
    complete_until: int = NEVER  # the user has declared that every label up to this time has been read

    def due_until(self, grace: int) -> dict[Timer, int]:
        """Returns a limit for each kind of timer. A timer fires if its due time is at most that limit."""
        return {
            # Only the labels close a window, so a label source that lags or is down holds the defaults back.
            "closing": max(self.labels, self.complete_until + grace),
            # Coverage grows backwards in time, as earlier labels show up. So these times are negated.
            "covering": -self.coverage.since,
            # Nothing is dropped while either side may still need it.
            "retiring": min(self.events, self.labels),
        }
