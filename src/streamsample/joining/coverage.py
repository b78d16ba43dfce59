"""Works out which events' windows the label source covers.

A window is covered if every label that could fall in it was there to be read. It is not if the label source started
after the event, or if retention deleted labels before they were read. Only in a covered window does the lack of a
label mean anything.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from statistics import fmean

from streamsample.core import watermarks
from streamsample.core.times import DAY
from streamsample.core.watermarks import FIRST_LABELS_KEPT, FOREVER, NEVER, Position
from streamsample.joining.rules import Rules

Span = tuple[int, int]  # a first and a last event time, both included

# A stray is a label from well before the source really started, such as a test record. The labels before a silence
# are strays if it is `_UNUSUAL_SILENCE` times as long as the mean of the `_FOLLOWING_GAPS` gaps after it. A steady
# source shows such a silence by chance in about one of 3,000 starts.
_UNUSUAL_SILENCE = 20
_FOLLOWING_GAPS = 10
# Until that many gaps have followed, the silence must be this long, and must come after a lone label or after labels
# that are this far before the first event.
_LONG_SILENCE = 7 * DAY


@dataclass(frozen=True, slots=True)
class Coverage:
    """The event times whose windows are covered: all from `since` on, except those in `gaps`."""

    since: int = FOREVER
    gaps: tuple[Span, ...] = ()  # the events whose labels may have been deleted unread

    def is_in_gap(self, time: int) -> bool:
        return any(first <= time <= last for first, last in self.gaps)

    def covers(self, first: int, last: int) -> bool:
        """Returns whether every event from the first time to the last is covered."""
        if first < self.since:
            return False
        return not any(gap_first <= last and first <= gap_last for gap_first, gap_last in self.gaps)

    def spans(self) -> list[Span]:
        """Returns the covered event times, in order."""
        spans = []
        start = self.since
        for gap_first, gap_last in sorted(self.gaps):
            spans.append((start, gap_first - 1))
            start = max(start, gap_last + 1)
        spans.append((start, FOREVER - 1))
        return clipped(spans)


def clipped(spans: Iterable[Span], since: int = NEVER, until: int = FOREVER) -> list[Span]:
    """Returns the parts of the spans that lie between two times, both included. Empty spans are left out."""
    parts = ((max(first, since), min(last, until)) for first, last in spans)
    return [(first, last) for first, last in parts if first <= last]


def label_coverage(rules: Rules, events: Collection[Position], labels: Collection[Position]) -> Coverage:
    """Returns the coverage of a label source, from the positions in each partition of both sides."""
    since = rules.since
    if since is None:
        since = NEVER if rules.has_labels_in_events else _start_of_labels(rules, events, labels)
        for partition in labels:  # retention may have deleted its oldest labels before reading began
            since = max(since, partition.trimmed_until + rules.clock_skew + 1)
    # Labels that were lost affect every event whose window was open at the time.
    gaps = {
        (first_lost - rules.closes_after, last_lost + rules.clock_skew)
        for partition in labels
        for first_lost, last_lost in partition.gaps()
    }
    return Coverage(min(since, FOREVER), tuple(sorted(gaps)))


def _start_of_labels(rules: Rules, events: Collection[Position], labels: Collection[Position]) -> int:
    """Returns the time at which the source began to give labels, or FOREVER if it has not."""
    label_times = sorted(set(chain.from_iterable(map(_first_label_times, labels))))
    if not label_times:
        return FOREVER
    first_event = watermarks.earliest(events) or label_times[0]
    first_label = _first_after_strays(tuple(label_times[:FIRST_LABELS_KEPT]), first_event, rules.window)
    # Even the quickest label takes a while, so a first label soon after the first event means that both sides began
    # together. A task with a default gets no such allowance: each label that it missed would become a wrong default.
    if rules.default is None and first_label - first_event <= rules.window // 4:
        return min(first_label, first_event)
    return first_label


def _first_label_times(partition: Position) -> tuple[int, ...]:
    if partition.first_labels is None and partition.earliest is not None:
        return (partition.earliest,)
    return partition.first_labels or ()


@lru_cache(maxsize=256)
def _first_after_strays(label_times: tuple[int, ...], first_event: int, window: int) -> int:
    """Returns the time of the first label that is not a stray, or FOREVER if all are.

    >>> _first_after_strays((0, *range(20 * DAY, 21 * DAY, DAY // 24)), first_event=0, window=30 * DAY) // DAY
    20
    """
    gaps = [later - earlier for earlier, later in pairwise(label_times)]
    long_silence = max(window, _LONG_SILENCE)
    long_before_events = first_event - long_silence
    start = label_times[0]
    for index, gap in enumerate(gaps[: FIRST_LABELS_KEPT - _FOLLOWING_GAPS - 1]):
        following_gaps = gaps[index + 1 : index + 1 + _FOLLOWING_GAPS]
        if len(following_gaps) == _FOLLOWING_GAPS:
            follows_strays = gap > max(min(window, DAY), _UNUSUAL_SILENCE * fmean(following_gaps))
        else:
            follows_lone_label = label_times[index] == start
            follows_strays = gap > long_silence and (follows_lone_label or label_times[index] < long_before_events)
        if follows_strays:
            start = label_times[index + 1]
    if label_times[-1] < long_before_events and len(label_times) < FIRST_LABELS_KEPT:
        return FOREVER
    return start
