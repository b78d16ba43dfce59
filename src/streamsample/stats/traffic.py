"""How many events there were between two times: the denominator of a figure's coverage."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from streamsample.core.times import HOUR, MINUTE
from streamsample.core.values import Floats

_MAX_UNCERTAIN_SHARE = 0.02  # of the events between two times


class TrafficCounts:
    """The pipeline's events over time, from their counts per hour and per minute."""

    def __init__(
        self,
        hours: Mapping[int, int],
        minutes: Mapping[int, int],
        span: tuple[int, int],
        total: int,
        complete_since: float = -math.inf,
    ) -> None:
        """`hours` and `minutes` map each start to a count, and `span` has the first and last event's times.

        `total` is given apart, since the oldest hours may have been dropped. Events from before `complete_since` may
        not have been counted at all.
        """
        self._total = total
        self.complete_since = complete_since
        buckets = sorted(_finest_buckets(hours, minutes)) or [(0, 0, 0)]
        # Each bucket has two edges, its start and its stop, and each edge has the number of events before it.
        self._edges = np.array([(start, stop) for start, stop, _ in buckets]).ravel()
        if hours:
            first_time, last_time = span
            self._edges = self._edges.clip(first_time, last_time + 1)
        running_counts = np.cumsum([0, *(count for _, _, count in buckets)])
        self._events_before = np.repeat(running_counts, 2)[1:-1]

    def estimate(self, since: Any, until: Any) -> Floats:
        """Returns the events between two times, or two arrays of times, as if evenly spread within each bucket."""
        before_since = np.interp(since, self._edges, self._events_before)
        before_until = np.interp(until, self._edges, self._events_before)
        return np.maximum(0, before_until - before_since)  # type: ignore[no-any-return]

    def count(self, since: float, until: float) -> float | None:
        """Returns the events between two times, or None if the buckets are too coarse to tell to within 2%."""
        if math.isinf(since) and math.isinf(until):
            return self._total
        count = float(self.estimate(since, until))
        uncertain = self._events_on_either_side(since) + self._events_on_either_side(until)
        return count if uncertain <= _MAX_UNCERTAIN_SHARE * count else None

    def _events_on_either_side(self, time: float) -> float:
        """Returns the count of the bucket that a time cuts through, or 0 if it cuts through none."""
        next_edge = int(np.searchsorted(self._edges, time))
        if 0 < next_edge < len(self._edges) and self._edges[next_edge] > time:
            return float(self._events_before[next_edge] - self._events_before[next_edge - 1])
        return 0


def _finest_buckets(hours: Mapping[int, int], minutes: Mapping[int, int]) -> Iterator[tuple[int, int, int]]:
    """Yields (start, stop, count) for each minute of an hour whose minutes are all known, and else for the hour."""
    minutes_by_hour = defaultdict(list)
    for start, count in minutes.items():
        minutes_by_hour[start - start % HOUR].append((start, start + MINUTE, count))
    for start, count in hours.items():
        if sum(minute_count for _, _, minute_count in minutes_by_hour[start]) == count:
            yield from minutes_by_hour[start]
        else:
            yield start, start + HOUR, count
