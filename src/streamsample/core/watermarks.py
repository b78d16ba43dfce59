"""Clocks are event time: they move only with what has been read."""

from collections.abc import Collection

from msgspec import Struct, field
from msgspec.structs import replace

from streamsample.core.values import Ints

NEVER, FOREVER = -(2**62), 2**62
FIRST_LABELS_KEPT = 32  # enough to tell the start of a source from stray labels before it


class Position(Struct, omit_defaults=True, frozen=True):
    """How far one stage has read one partition."""

    offset: int | None = None  # the next to read
    # Its newest time or, when confirmed to have no lag, its source's.
    watermark: int = field(default=NEVER, name="clock")
    earliest: int | None = None
    lag: int | None = None
    confirmed: int = NEVER  # the wall time up to which everything written has been read
    lost: int = 0  # offsets that were deleted unread
    # Records up to these times may have been deleted unread. FOREVER until the next record shows the time.
    trimmed_until: int = NEVER  # before reading began
    lost_until: int = NEVER  # since then, in the latest gap
    lost_from: int = NEVER  # the clock when that gap began
    past_gaps: tuple[tuple[int, int], ...] = ()  # the gaps before it, each as (lost_from, lost_until)
    first_labels: tuple[int, ...] | None = None  # the earliest distinct times of labels; None if they are not kept

    def arrived_at(self, offset: int) -> "Position":
        """Reading goes on from `offset`. If that is past this position, the records between were deleted."""
        if self.offset is None:
            return replace(self, offset=offset, trimmed_until=FOREVER if offset else NEVER)
        if offset > self.offset:
            return replace(self.with_gap(), offset=offset, lost=self.lost + offset - self.offset)
        return self

    def with_gap(self) -> "Position":
        """Notes that records were lost, from this position's clock until the next record's time."""
        if self.lost_until == FOREVER:
            return self
        return replace(self, past_gaps=self.gaps(), lost_from=self.watermark, lost_until=FOREVER)

    def gaps(self) -> tuple[tuple[int, int], ...]:
        """The first and last time of each stretch of records that was lost after reading began."""
        return self.past_gaps if self.lost_until == NEVER else (*self.past_gaps, (self.lost_from, self.lost_until))

    def having_seen(self, times: Ints, first_labels: tuple[int, ...] | None = None) -> "Position":
        """The position after records with these times. `first_labels` are the earliest labels of their batch."""
        if not len(times):
            return self
        kept = self.first_labels
        if first_labels is not None and (kept is not None or self.earliest is None):  # only if kept from the start
            kept = tuple(sorted({*(kept or ()), *first_labels})[:FIRST_LABELS_KEPT])
        return replace(
            self.with_gaps_ended(int(times[0])),
            watermark=int(times.max(initial=self.watermark)),
            earliest=int(times.min(initial=times[0] if self.earliest is None else self.earliest)),
            first_labels=kept,
        )

    def with_gaps_ended(self, time: int) -> "Position":
        gaps = {gap: time for gap in ("trimmed_until", "lost_until") if getattr(self, gap) == FOREVER}
        return replace(self, **gaps)


def source_watermark(partitions: Collection[Position]) -> int:
    return min((partition.watermark for partition in partitions), default=NEVER)


def newest(partitions: Collection[Position]) -> int:
    return max((partition.watermark for partition in partitions), default=NEVER)


def earliest(partitions: Collection[Position]) -> int | None:
    return min((partition.earliest for partition in partitions if partition.earliest is not None), default=None)


def complete_since(partitions: Collection[Position]) -> int:
    """The time from which the source still had every record when reading began."""
    first = earliest(partitions)
    return FOREVER if first is None else max(first, *(partition.trimmed_until for partition in partitions))


def confirmed(partitions: Collection[Position]) -> int:
    return min((partition.confirmed for partition in partitions), default=NEVER)
