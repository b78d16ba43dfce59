"""Which events' windows the labels cover. Only there does the lack of a label mean anything."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from statistics import fmean

from streamsample.core import watermarks
from streamsample.core.times import DAY
from streamsample.core.watermarks import FIRST_LABELS_KEPT, FOREVER, NEVER, Position
from streamsample.joining.rules import Rules

Span = tuple[int, int]  # of event times, with both ends included

# A silence among a source's first labels shows that those before it were strays, if it is this many times as long as
# the mean gap between the labels that follow. Chance gives a steady source one in about 3,000 starts.
_UNUSUAL_SILENCE, _FOLLOWING_GAPS = 20, 10
# Until that many have followed, a stray is this far from the next label, and is alone or as far before the events.
_LONG_TIME = 7 * DAY


@dataclass(frozen=True, slots=True)
class Coverage:
    since: int = FOREVER  # the time of the earliest event whose window is covered from its start
    gaps: tuple[Span, ...] = ()  # the events whose labels may have been deleted unread

    def is_in_gap(self, time: int) -> bool:
        return any(first <= time <= last for first, last in self.gaps)

    def covers(self, first: int, last: int) -> bool:
        """Whether it covers every event from the first time to the last."""
        return self.since <= first and not any(start <= last and first <= end for start, end in self.gaps)

    def spans(self) -> list[Span]:
        """The covered events, in order."""
        spans = []
        start = self.since
        for first, last in sorted(self.gaps):
            spans.append((start, first - 1))
            start = max(start, last + 1)
        return clipped([*spans, (start, FOREVER - 1)])


def clipped(spans: Iterable[Span], since: int = NEVER, until: int = FOREVER) -> list[Span]:
    """The parts of the spans that lie between two times, both included."""
    cut = ((max(first, since), min(last, until)) for first, last in spans)
    return [(first, last) for first, last in cut if first <= last]


def label_coverage(rules: Rules, events: Collection[Position], labels: Collection[Position]) -> Coverage:
    """The coverage of a label source, by what has been read of both sides."""
    since = rules.since
    if since is None:
        start = NEVER if rules.has_labels_in_events else _start_of_labels(rules, events, labels)
        since = max([start, *(partition.trimmed_until + rules.clock_skew + 1 for partition in labels)])
    gaps = {
        (first - rules.closes_after, last + rules.clock_skew)
        for partition in labels
        for first, last in partition.gaps()
    }
    return Coverage(min(since, FOREVER), tuple(sorted(gaps)))


def _start_of_labels(rules: Rules, events: Collection[Position], labels: Collection[Position]) -> int:
    """The time at which the source began to give labels; FOREVER if it has not."""
    times = sorted(set(chain.from_iterable(map(_first_times, labels))))
    if not times:
        return FOREVER
    first_event = watermarks.earliest(events) or times[0]
    start = _after_strays(tuple(times[:FIRST_LABELS_KEPT]), first_event, rules.window)
    # Even the quickest trip takes a while. A default has no such allowance: every missing label would be a wrong one.
    began_together = rules.default is None and start - first_event <= rules.window // 4
    return min(start, first_event) if began_together else start


def _first_times(partition: Position) -> tuple[int, ...]:
    if partition.first_labels is None and partition.earliest is not None:
        return (partition.earliest,)
    return partition.first_labels or ()


@lru_cache(maxsize=256)
def _after_strays(times: tuple[int, ...], first_event: int, window: int) -> int:
    """The time of the first label that is no stray; FOREVER if all are.

    >>> _after_strays((0, *range(20 * DAY, 21 * DAY, DAY // 24)), first_event=0, window=30 * DAY) // DAY
    20
    """
    gaps = [later - earlier for earlier, later in pairwise(times)]
    long_time = max(window, _LONG_TIME)
    start = times[0]
    for place, gap in enumerate(gaps[: FIRST_LABELS_KEPT - _FOLLOWING_GAPS - 1]):
        following = gaps[place + 1 : place + 1 + _FOLLOWING_GAPS]
        if len(following) == _FOLLOWING_GAPS:
            follows_strays = gap > max(min(window, DAY), _UNUSUAL_SILENCE * fmean(following))
        else:
            follows_strays = gap > long_time and (times[place] == start or times[place] < first_event - long_time)
        if follows_strays:
            start = times[place + 1]
    return FOREVER if times[-1] < first_event - long_time and len(times) < FIRST_LABELS_KEPT else start
