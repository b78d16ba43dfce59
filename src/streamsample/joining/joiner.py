"""A join in memory."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from streamsample.config.base import read_instant
from streamsample.config.sources import Reading
from streamsample.config.tasks import Task
from streamsample.joining.blocks import AGENDAS, Agenda, Block, Marks
from streamsample.joining.clocks import NEVER, Position
from streamsample.joining.coverage import label_coverage
from streamsample.joining.index import NO_LISTINGS, Index, Listings, shifted
from streamsample.joining.intake import Intake, Packed
from streamsample.joining.progress import Clocks
from streamsample.joining.rules import WAITING
from streamsample.joining.settlement import Settlement
from streamsample.records.decoder import NO_TIME, Decoded, Decoder
from streamsample.records.feedback import FeedbackDecoder
from streamsample.records.in_memory import in_memory
from streamsample.records.rows import as_dicts
from streamsample.records.values import Record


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
        **options: Any,
    ) -> None:
        task = Task.parse({**options, "feedback": feedback})
        assert task.feedback
        reading = Reading.parse(events)
        task.feedback.fit(reading, "feedback")
        self._intake = Intake(name, task, task.feedback, seed)
        self._decode_events = in_memory(Decoder("events", reading, task.fields()))
        self._decode_labels = in_memory(FeedbackDecoder("feedback", task, task.feedback))
        self._events = self._labels = Position()
        self._complete_until = NEVER
        self._forgotten, self._stored = NEVER, 0
        self._blocks: dict[int, Block] = {}
        self._marks: dict[int, Marks] = {}
        self._index = Index()
        self._agendas: dict[Agenda, list[tuple[int, int]]] = {agenda: [] for agenda in AGENDAS}
        self._counts: dict[str, Counter[str]] = {"events": Counter(), "labels": Counter()}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many events and labels are in each state."""
        return {side: dict(+counts) for side, counts in self._counts.items()}

    def add_events(self, records: Iterable[Record]) -> list[Record]:
        decoded = self._decode_events(records)
        self._events = _advanced(self._events, decoded)
        return self._hold(self._intake.events(decoded.batch), self._counts["events"])

    def add_labels(self, records: Iterable[Record]) -> list[Record]:
        decoded = self._decode_labels(records)
        self._labels = _advanced(self._labels, decoded)
        return self._hold(self._intake.labels(decoded.batch), self._counts["labels"])

    def complete_until(self, time: object) -> list[Record]:
        """Declare that every label up to this time has been added, which closes the windows that end by then."""
        self._complete_until = read_instant("time", time) or self._complete_until
        return self._settle()

    def _hold(self, packed: Packed, counts: Counter[str]) -> list[Record]:
        counts.update(packed.counts)
        if not (parcel := packed.parcels.get(0)):
            return self._settle()
        counts[WAITING] += parcel.size
        first, self._stored = self._stored, self._stored + len(parcel.blocks)
        self._blocks.update(enumerate(parcel.blocks, first))
        for number, due in enumerate(parcel.dues, first):
            heapq.heappush(self._agendas[parcel.agenda], (due, number))
        return self._settle(shifted(parcel.listed, first), shifted(parcel.sought, first))

    def _settle(self, listed: Listings = NO_LISTINGS, sought: Listings = NO_LISTINGS) -> list[Record]:
        coverage = label_coverage(self._intake.rules, [self._events], [self._labels])
        clocks = Clocks(self._events.clock, self._labels.clock, coverage, self._complete_until)
        step = Settlement(self._intake, self._blocks, self._marks, clocks, self._forgotten)
        step.wake(self._index.meetings(listed, sought))
        self._index.add(step.worth_listing(listed))
        readings = clocks.readings(self._intake.rules.grace)
        for agenda, reading in readings.items():
            heap = self._agendas[agenda]
            while heap and heap[0][0] <= reading:
                if (number := heapq.heappop(heap)[1]) in self._blocks:
                    step.visit(agenda, number)
        step.finish()
        self._marks |= step.marks
        self._forgotten = step.forgotten
        self._counts["events"].update(step.event_counts)
        self._counts["labels"].update(step.label_counts)
        for (agenda, number), due in step.dues.items():
            if due is not None:
                heapq.heappush(self._agendas[agenda], (due, number))
        self._index.expire(readings["retiring"])
        for number in step.retired:
            del self._blocks[number], self._marks[number]
        return as_dicts(step.rows)


def _advanced(position: Position, decoded: Decoded) -> Position:
    return position.having_seen(decoded.clock_times[decoded.clock_times != NO_TIME], decoded.first_labels)
