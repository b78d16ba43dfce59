"""`Joiner`: a whole join in memory, for use from Python."""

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
from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.decoding.event_time import NO_TIME
from streamsample.decoding.feedback import FeedbackDecoder
from streamsample.decoding.in_memory import dict_decoder
from streamsample.joining.blocks import Block, BlockState
from streamsample.joining.coverage import label_coverage
from streamsample.joining.edits import Edits
from streamsample.joining.index import NO_ENTRIES, Entries, Index, renumbered
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import Packed, Packer
from streamsample.joining.rules import WAITING
from streamsample.joining.timers import TIMERS, Timer, Watermarks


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
        event_settings = SourceSettings.parse(events)
        task.feedback.bind_to_events(event_settings, "feedback")
        self._packer = Packer(name, task, task.feedback, seed)
        self._decode_events = dict_decoder(Decoder("events", event_settings, task.fields()), clock)
        self._decode_labels = dict_decoder(FeedbackDecoder("feedback", task, task.feedback), clock)
        self._clock = clock

        self._event_position = Position()
        self._label_position = Position()
        self._complete_until = NEVER
        self._labels_dropped_until = NEVER
        self._next_block_number = 0
        self._blocks: dict[int, Block] = {}
        self._block_states: dict[int, BlockState] = {}
        self._index = Index()
        # Each is a heap of (due time, block number).
        self._timers: dict[Timer, list[tuple[int, int]]] = {timer: [] for timer in TIMERS}
        self._counts: dict[str, Counter[str]] = {"events": Counter(), "labels": Counter()}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """How many events and labels are in each state."""
        return {side: dict(+counts) for side, counts in self._counts.items()}

    @property
    def held_blocks(self) -> int:
        """How many blocks of events and labels are in memory. Each takes a few kilobytes."""
        return len(self._blocks)

    def add_events(self, records: Iterable[Record]) -> list[Record]:
        """Adds events, and returns the labelled rows that result."""
        decoded = self._decode_events(records)
        self._event_position = _position_after(self._event_position, decoded)
        return self._hold_and_match(self._packer.events(decoded.batch), self._counts["events"])

    def add_labels(self, records: Iterable[Record]) -> list[Record]:
        """Adds labels, and returns the labelled rows that result. These include the defaults of windows that close."""
        decoded = self._decode_labels(records)
        self._label_position = _position_after(self._label_position, decoded)
        return self._hold_and_match(self._packer.labels(decoded.batch), self._counts["labels"])

    def complete_until(self, time: object) -> list[Record]:
        """Declares that every label up to this time has been added, which closes the windows that end by then."""
        self._complete_until = read_instant("time", time, self._clock) or self._complete_until
        return self._match()

    def _hold_and_match(self, packed: Packed, counts: Counter[str]) -> list[Record]:
        counts.update(packed.counts)
        block_batch = packed.block_batches.get(0)  # there is only one shard
        if block_batch is None:
            return self._match()
        counts[WAITING] += block_batch.size
        first_number = self._next_block_number
        self._next_block_number += len(block_batch.blocks)
        self._blocks.update(enumerate(block_batch.blocks, first_number))
        for block_number, due_time in enumerate(block_batch.due_times, first_number):
            heapq.heappush(self._timers[block_batch.timer], (due_time, block_number))
        return self._match(renumbered(block_batch.entries, first_number), renumbered(block_batch.lookups, first_number))

    def _match(self, new_entries: Entries = NO_ENTRIES, lookups: Entries = NO_ENTRIES) -> list[Record]:
        """Runs one match step, and returns its rows."""
        rules = self._packer.rules
        coverage = label_coverage(rules, [self._event_position], [self._label_position])
        watermarks = Watermarks(
            self._event_position.watermark, self._label_position.watermark, coverage, self._complete_until
        )
        step = MatchStep(self._packer, self._blocks, self._block_states, watermarks, self._labels_dropped_until)
        step.match(self._index.candidates(new_entries, lookups))
        self._index.add(step.without_duplicates(new_entries))
        due_until = watermarks.due_until(rules.grace)
        for timer, heap in self._timers.items():
            while heap and heap[0][0] <= due_until[timer]:
                _, block_number = heapq.heappop(heap)
                if block_number in self._blocks:
                    step.fire_timer(timer, block_number)
        step.finish()
        self._save(step.edits)
        self._index.expire(due_until["retiring"])
        return as_dicts(step.rows)

    def _save(self, edits: Edits) -> None:
        self._block_states |= edits.block_states
        self._labels_dropped_until = edits.labels_dropped_until
        self._counts["events"].update(edits.event_counts)
        self._counts["labels"].update(edits.label_counts)
        for (timer, block_number), due_time in edits.timers.items():
            if due_time is not None:
                heapq.heappush(self._timers[timer], (due_time, block_number))
        for block_number in edits.retired_blocks:
            del self._blocks[block_number]
            del self._block_states[block_number]


def _position_after(position: Position, decoded: Decoded) -> Position:
    times = decoded.watermark_times[decoded.watermark_times != NO_TIME]
    return position.having_seen(times, decoded.first_labels)
