"""Turns chunks of raw records into a batch, and counts every record under exactly one outcome."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

import msgspec
import numpy as np

from streamsample.config.sources import Events, SourceSettings
from streamsample.core import fields, times
from streamsample.core.batch import MAX_ID_LENGTH, Batch, Chunk, ChunkGroup, composite_keys
from streamsample.core.offsets import broker_offset
from streamsample.core.rows import DeadLetter
from streamsample.core.values import Ints, Mask, Record
from streamsample.decoding.event_time import EventTimeReader
from streamsample.decoding.outcomes import ACCEPTED, DEAD, FILTERED, TOMBSTONE, DecodingState
from streamsample.decoding.parsing import MAX_BYTES, BatchParser, is_framed, parse
from streamsample.decoding.rewriting import MAX_EXPLODED_BYTES, Rewriter
from streamsample.errors import RecordError

MAX_QUOTED_BYTES = 100_000  # a dead letter leaves out a record that is larger
_EVENT_OVERHEAD_BYTES = 1500  # counted on top of each event's payload, so that a batch of tiny events is bounded too


@dataclass(frozen=True, slots=True)
class Decoded:
    """The result of decoding some chunks."""

    batch: Batch  # the accepted events or labels
    counts: Counter[str]  # the number of records with each outcome
    dead: list[DeadLetter]
    watermark_times: Ints  # per raw record: the time to which it advances the watermark, or NO_TIME
    first_labels: tuple[int, ...] | None = None  # for a batch of labels: their earliest distinct times


class OversizedError(Exception):
    """The records explode into more events than one batch should hold. Only the first `fitting` records fit."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class Decoder:
    """Decodes the records of one source as events. `FeedbackDecoder` extends it to labels.

    Args:
        name: The source's key in the config, such as "events".
        settings: The source's settings.
        used_fields: The fields that later steps will read from the batch. Only those are parsed; None parses all.
    """

    def __init__(self, name: str, settings: SourceSettings, used_fields: Iterable[str] | None = None) -> None:
        self.name = name
        self.settings = settings
        self.unframe: Callable[[bytes], bytes] | None = None  # with a schema registry: turns a record into JSON
        self._time_reader = EventTimeReader(settings)
        self._rewriter = Rewriter(settings)
        self._rewrites_records = bool(settings.drop or settings.explode)

        # A record that is rewritten must be parsed whole, since its payload is encoded again.
        parsed_fields = None if used_fields is None or self._rewrites_records else {*used_fields, *settings.fields()}
        if isinstance(settings, Events):
            self._parser = BatchParser(parsed_fields, settings.features, settings.categorical)
        else:
            self._parser = BatchParser(parsed_fields)

    @property
    def dropped(self) -> set[str]:
        """The fields of `drop` that some record has had."""
        return self._rewriter.dropped

    def detect_day_order(self, rows: Iterable[bytes]) -> None:
        """Learns from a file's rows whether a date such as 03/04/2024 puts the day first."""
        self._time_reader.detect_day_order(rows)

    def decode(self, *chunks: Chunk, bounded: bool = False) -> Decoded:
        """Decodes chunks of one stream into one batch. A bad record becomes a dead letter, and raises nothing.

        With `bounded`, it raises OversizedError rather than let `explode` make a batch of any size.
        """
        # 1. Parse the records into events, with `drop` and `explode` applied.
        state = self._parse(ChunkGroup(chunks), bounded)

        # 2. Apply `where`. An event that it filters out needs no valid label, time or id.
        wanted = fields.matching(state.events, self.settings.where)
        state.mark(~wanted, FILTERED)

        # 3. Read the labels, times and ids, and reject the records that have a bad one.
        wanted = self._read_labels(state, wanted)
        event_times, time_problems = self._time_reader.event_times(state)
        for event, reason in time_problems.items():
            if wanted[event]:
                state.reject(event, reason)
        ids = self._read_ids(state, wanted)

        # 4. Keep the wanted events of the records that were not rejected.
        state.mark(wanted, ACCEPTED)
        state.outcomes[list(state.dead_reasons)] = DEAD
        batch = Batch(ids, event_times, state.label_records or state.events, state.payloads)
        batch = batch.keep(wanted & (state.outcomes[state.record_of_event] == ACCEPTED))
        return Decoded(
            batch,
            state.counts(),
            [self._dead_letter(state.raw, index, reason) for index, reason in sorted(state.dead_reasons.items())],
            self._time_reader.watermark_times(state, event_times),
            self._first_label_times(batch),
        )

    def decode_in_parts(self, chunk: Chunk) -> Iterator[Decoded]:
        """Decodes a chunk into as many batches as it takes to bound their size, however far its records explode."""
        start = chunk.start
        part_size = len(chunk.values)
        while start < chunk.stop:
            part = chunk.between(start, chunk.stop).first(part_size)
            try:
                yield self.decode(part, bounded=True)
                start = part.stop
            except OversizedError as error:
                part_size = error.fitting

    def quote(self, letter: DeadLetter, value: bytes | None) -> DeadLetter:
        """Returns the dead letter with `value` as its record, less the dropped fields.

        The record is left out if it is too large, or if it may hold a dropped field but cannot be parsed.
        """
        letter = msgspec.structs.replace(letter, record=None, record_base64=msgspec.UNSET)
        if value and self.settings.drop:
            try:
                record, _ = parse(self._as_json(value))
            except RecordError:
                return letter
            self._rewriter.drop_fields([record])
            value = msgspec.json.encode(record)
        if value and len(value) <= MAX_QUOTED_BYTES:
            try:
                letter.record = value.decode()
            except UnicodeDecodeError:
                letter.record_base64 = value
        return letter

    def _read_labels(self, state: DecodingState, wanted: Mask) -> Mask:
        """A hook for `FeedbackDecoder`. Returns which events are still wanted."""
        return wanted

    def _first_label_times(self, batch: Batch) -> tuple[int, ...] | None:
        """A hook for `FeedbackDecoder`. Returns the value of `Decoded.first_labels`."""
        return None

    def _parse(self, raw: ChunkGroup, bounded: bool) -> DecodingState:
        state = DecodingState(raw)
        values = cast(Sequence[bytes], self._unframe_all(state) if self.unframe else raw.values)
        records = self._parser.parse(values)
        if records is None or self.settings.explode:
            self._parse_one_by_one(state, values, records, bounded)
            return state

        # The fast path: every record is sound, and is one event.
        state.events = records
        state.payloads = values
        if self.settings.drop:
            self._rewriter.drop_fields(records)
            state.payloads = list(map(msgspec.json.encode, records))
        return state

    def _parse_one_by_one(
        self, state: DecodingState, values: Sequence[bytes], records: Sequence[Record] | None, bounded: bool
    ) -> None:
        """Fills in the state's events on the slow path. `records` are the values, if they have been parsed already."""
        events = []
        payloads = []
        record_of_event = []
        total_bytes = 0
        for index, value in enumerate(values):
            if bounded and total_bytes > MAX_EXPLODED_BYTES:
                raise OversizedError(index)
            if not value:
                state.outcomes[index] = TOMBSTONE
                continue
            try:
                record, record_json = (records[index], value) if records else parse(value)
                record_events = self._rewriter.rewrite(record) if self._rewrites_records else [(record, record_json)]
            except RecordError as error:
                state.dead_reasons[index] = str(error)
                continue
            for event, payload in record_events:
                events.append(event)
                payloads.append(payload)
                record_of_event.append(index)
                total_bytes += len(payload) + _EVENT_OVERHEAD_BYTES
        state.events = events
        state.payloads = payloads
        state.record_of_event = np.array(record_of_event, np.int64)

    def _unframe_all(self, state: DecodingState) -> list[bytes | None]:
        """Returns each raw record as JSON. One that does not fit its schema is rejected, and gives None."""
        values = list(state.raw.values)
        for index, value in enumerate(values):
            try:
                values[index] = self._as_json(value) if value else None
            except RecordError as error:
                values[index] = None
                state.dead_reasons[index] = str(error)
        return values

    def _as_json(self, value: bytes) -> bytes:
        if self.unframe and is_framed(value) and len(value) <= MAX_BYTES:
            return self.unframe(value)
        return value

    def _read_ids(self, state: DecodingState, wanted: Mask) -> list[str]:
        """Returns each event's id, and rejects the wanted events whose id is missing or too long."""
        id_fields = self.settings.id
        if not id_fields:
            return self._default_ids(state)
        keys = composite_keys(state.events, id_fields)
        ids = cast(list[str], keys)  # the events that have None are either unwanted or rejected below
        if all(ids) and max(map(len, ids), default=0) <= MAX_ID_LENGTH:
            return ids
        for event in np.flatnonzero(wanted).tolist():
            key = keys[event]
            if key is None:
                absent = next(field for field in id_fields if fields.lookup(state.events[event], field) in (None, ""))
                state.reject(event, f'the id field "{absent}" is missing or empty')
            elif len(key) > MAX_ID_LENGTH:
                state.reject(event, f"the id has {len(key):,} characters; the limit is {MAX_ID_LENGTH:,}")
        return ids

    def _default_ids(self, state: DecodingState) -> list[str]:
        """Returns ids made from where each record is in its source and, with `explode`, each event in its record."""
        record_ids = list(map(state.raw.default_ids().__getitem__, state.record_of_event.tolist()))
        if not self.settings.explode:
            return record_ids
        element_indexes = state.element_indexes().tolist()
        return [f"{record_id}|{index}" for record_id, index in zip(record_ids, element_indexes, strict=True)]

    def _dead_letter(self, raw: ChunkGroup, index: int, reason: str) -> DeadLetter:
        partition, offset = raw.locations[index]
        letter = DeadLetter(
            id=f"{self.name}:{partition}:{offset}",
            source=self.name,
            partition=partition,
            offset=broker_offset(offset),
            arrival=times.iso(raw.arrivals.item(index)),
            reason=reason,
        )
        return self.quote(letter, raw.values[index])
