"""How far each partition has been read, as an offset and as a watermark.

A watermark is in event time: it moves only with the records that have been read, never with the wall clock. The
functions at the end combine the positions of a source's partitions.
"""

from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from streamsample.core.values import Ints

NEVER = -(2**62)  # a time before all others
FOREVER = 2**62  # a time after all others
FIRST_LABELS_KEPT = 32  # enough to tell the start of a source from stray labels before it


class Position(Struct, omit_defaults=True, frozen=True):
    """How far one stage has read one partition, and which records it has missed. It is stored in Redis as JSON.

    A *gap* is a stretch of records that were deleted before they were read. Its end in event time is not known until
    the next record is read, and is FOREVER until then.
    """

    offset: int | None = None  # the next to read
    # The partition's newest event time or, once it is confirmed to have no lag, the newest of its whole source.
    watermark: int = field(default=NEVER, name="clock")
    earliest: int | None = None  # the oldest event time that has been read
    lag: int | None = None  # in records; None until it has been measured
    confirmed: int = NEVER  # everything that was written before this wall time has been read
    lost: int = 0  # how many offsets were deleted unread
    trimmed_until: int = NEVER  # the end of the gap that retention had made before reading began
    lost_until: int = NEVER  # the end of the latest gap since reading began
    lost_from: int = NEVER  # the watermark when that gap began
    past_gaps: tuple[tuple[int, int], ...] = ()  # the gaps before it, each as (lost_from, lost_until)
    first_labels: tuple[int, ...] | None = None  # the earliest distinct times of labels; None if they are not kept

    def arrived_at(self, offset: int) -> "Position":
        """Returns the position once reading resumes at `offset`. Any offsets that this skips are noted as a gap."""
        if self.offset is None:
            return replace(self, offset=offset, trimmed_until=FOREVER if offset else NEVER)
        if offset > self.offset:
            return replace(self.with_gap(), offset=offset, lost=self.lost + offset - self.offset)
        return self

    def with_gap(self) -> "Position":
        """Returns the position with a gap that starts at its watermark, unless a gap is already open."""
        if self.lost_until == FOREVER:
            return self
        return replace(self, past_gaps=self.gaps(), lost_from=self.watermark, lost_until=FOREVER)

    def gaps(self) -> tuple[tuple[int, int], ...]:
        """Returns the start and end, in event time, of each gap since reading began."""
        if self.lost_until == NEVER:
            return self.past_gaps
        return (*self.past_gaps, (self.lost_from, self.lost_until))

    def having_seen(self, times: Ints, first_labels: tuple[int, ...] | None = None) -> "Position":
        """Returns the position after records with these event times. The offset is left as it is.

        `first_labels` are the earliest label times of the records' batch, if they are labels.
        """
        if not len(times):
            return self
        merged_labels = self.first_labels
        is_kept_from_start = self.first_labels is not None or self.earliest is None
        if first_labels is not None and is_kept_from_start:
            merged_labels = tuple(sorted({*(self.first_labels or ()), *first_labels})[:FIRST_LABELS_KEPT])
        return replace(
            self.with_gaps_ended(int(times[0])),
            watermark=int(times.max(initial=self.watermark)),
            earliest=int(times.min(initial=times[0] if self.earliest is None else self.earliest)),
            first_labels=merged_labels,
        )

    def with_gaps_ended(self, time: int) -> "Position":
        """Returns the position with its open gaps ending at this event time."""
        return replace(
            self,
            trimmed_until=time if self.trimmed_until == FOREVER else self.trimmed_until,
            lost_until=time if self.lost_until == FOREVER else self.lost_until,
        )


def source_watermark(partitions: Collection[Position]) -> int:
    """Returns the watermark of a source, which is the lowest of its partitions' watermarks."""
    return min((partition.watermark for partition in partitions), default=NEVER)


def newest(partitions: Collection[Position]) -> int:
    """Returns the newest event time that has been read from any partition."""
    return max((partition.watermark for partition in partitions), default=NEVER)


def earliest(partitions: Collection[Position]) -> int | None:
    """Returns the oldest event time that has been read from any partition, or None if nothing has been read."""
    return min((partition.earliest for partition in partitions if partition.earliest is not None), default=None)


def complete_since(partitions: Collection[Position]) -> int:
    """Returns the event time from which the source still had every record when reading began."""
    first = earliest(partitions)
    return FOREVER if first is None else max(first, *(partition.trimmed_until for partition in partitions))


def confirmed(partitions: Collection[Position]) -> int:
    """Returns the latest wall time such that everything written before it, to any partition, has been read."""
    return min((partition.confirmed for partition in partitions), default=NEVER)
