"""A join in memory."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from streamsample.config.base import read_instant
from streamsample.config.sources import SourceSettings
from streamsample.config.tasks import Task
from streamsample.core.rows import as_dicts
from streamsample.core.times import Clock, system_clock
from streamsample.core.values import Record
from streamsample.core.watermarks import NEVER, Position
from streamsample.decoding.decoder import NO_TIME, Decoded, Decoder
from streamsample.decoding.feedback import FeedbackDecoder
from streamsample.decoding.in_memory import in_memory
from streamsample.joining.blocks import TIMERS, Block, BlockState, Timer
from streamsample.joining.coverage import label_coverage
from streamsample.joining.index import NO_LISTINGS, Index, Listings, shifted
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import Packed, Packer
from streamsample.joining.rules import WAITING
from streamsample.joining.timers import Watermarks


class Joiner:
    """Gives the labelled rows that `streamsample run` would, with no server.

    `events` and `feedback` take the keys of [events] and [tasks.NAME.feedback]; the other options are those of
    [tasks.NAME]. Each call returns the rows that it caused.

    >>> joiner = Joiner(
    ...     classes=[False, True],
    ...     events={"id": "id", "time": "ts"},
    ...     feedback={"id": "ad", "time": "ts", "window": "1h", "default": False, "since": "2026-05-01"},
    ... )
    >>> joiner.add_events([{"id": 1, "ts": "2026-05-01T09:00"}, {"id": 2, "ts": "2026-05-01T09:01"}])
    []
    >>> [(row["id"], row["label"]) for row in joiner.add_labels([{"ad": "2", "ts": "2026-05-01T09:05"}])]
    [('2', True)]
    >>> [(row["id"], row["state"]) for row in joiner.complete_until("2026-05-02")]
    [('1', 'defaulted')]
    """

    def __init__(
        self,
        name: str = "task",
        *,
        events: Mapping[str, Any],
        feedback: Mapping[str, Any],
        seed: int = 0,
        clock: Clock = system_clock,
        **options: Any,
    ) -> None:
        task = Task.parse({**options, "feedback": feedback})
        assert task.feedback
        reading = SourceSettings.parse(events)
        task.feedback.fit(reading, "feedback")
        self._packer = Packer(name, task, task.feedback, seed)
        self._decode_events = in_memory(Decoder("events", reading, task.fields()), clock)
        self._decode_labels = in_memory(FeedbackDecoder("feedback", task, task.feedback), clock)
        self._clock = clock
        self._events = self._labels = Position()
        self._complete_until = NEVER
        self._forgotten, self._stored = NEVER, 0
        self._blocks: dict[int, Block] = {}
        self._marks: dict[int, BlockState] = {}
        self._index = Index()
        self._timers: dict[Timer, list[tuple[int, int]]] = {timer: [] for timer in TIMERS}
        self._counts: dict[str, Counter[str]] = {"events": Counter(), "labels": Counter()}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many events and labels are in each state."""
        return {side: dict(+counts) for side, counts in self._counts.items()}

    def add_events(self, records: Iterable[Record]) -> list[Record]:
        decoded = self._decode_events(records)
        self._events = _advanced(self._events, decoded)
        return self._hold(self._packer.events(decoded.batch), self._counts["events"])

    def add_labels(self, records: Iterable[Record]) -> list[Record]:
        decoded = self._decode_labels(records)
        self._labels = _advanced(self._labels, decoded)
        return self._hold(self._packer.labels(decoded.batch), self._counts["labels"])

    def complete_until(self, time: object) -> list[Record]:
        """Declare that every label up to this time has been added, which closes the windows that end by then."""
        self._complete_until = read_instant("time", time, self._clock) or self._complete_until
        return self._settle()

    def _hold(self, packed: Packed, counts: Counter[str]) -> list[Record]:
        counts.update(packed.counts)
        if not (block_batch := packed.block_batches.get(0)):
            return self._settle()
        counts[WAITING] += block_batch.size
        first, self._stored = self._stored, self._stored + len(block_batch.blocks)
        self._blocks.update(enumerate(block_batch.blocks, first))
        for number, due in enumerate(block_batch.dues, first):
            heapq.heappush(self._timers[block_batch.timer], (due, number))
        return self._settle(shifted(block_batch.listed, first), shifted(block_batch.sought, first))

    def _settle(self, listed: Listings = NO_LISTINGS, sought: Listings = NO_LISTINGS) -> list[Record]:
        coverage = label_coverage(self._packer.rules, [self._events], [self._labels])
        clocks = Watermarks(self._events.watermark, self._labels.watermark, coverage, self._complete_until)
        step = MatchStep(self._packer, self._blocks, self._marks, clocks, self._forgotten)
        step.wake(self._index.meetings(listed, sought))
        self._index.add(step.worth_listing(listed))
        readings = clocks.by_timer(self._packer.rules.grace)
        for timer, reading in readings.items():
            heap = self._timers[timer]
            while heap and heap[0][0] <= reading:
                if (number := heapq.heappop(heap)[1]) in self._blocks:
                    step.visit(timer, number)
        step.finish()
        self._marks |= step.marks
        self._forgotten = step.forgotten
        self._counts["events"].update(step.event_counts)
        self._counts["labels"].update(step.label_counts)
        for (timer, number), due in step.dues.items():
            if due is not None:
                heapq.heappush(self._timers[timer], (due, number))
        self._index.expire(readings["retiring"])
        for number in step.retired:
            del self._blocks[number], self._marks[number]
        return as_dicts(step.rows)


def _advanced(position: Position, decoded: Decoded) -> Position:
    return position.having_seen(decoded.watermark_times[decoded.watermark_times != NO_TIME], decoded.first_labels)
