"""Turns chunks into a batch, and accounts for every record that does not get there."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import msgspec
import numpy as np

from streamsample.config.sources import Events, SourceSettings
from streamsample.core import fields, times
from streamsample.core.batch import MAX_ID_LENGTH, Batch, Chunk, ChunkGroup, compound
from streamsample.core.offsets import broker_offset
from streamsample.core.rows import DeadLetter
from streamsample.core.values import Ints, Mask, Record, is_blank, shown
from streamsample.decoding.outcomes import ACCEPTED, DEAD, FILTERED, OUTCOMES, TOMBSTONE, DecodingState
from streamsample.decoding.parsing import MAX_BYTES, BatchParser, is_framed, parse, parse_or_empty
from streamsample.errors import RecordError

NO_TIME = np.iinfo(np.int64).min
MAX_EXPLODED_BYTES = 16 * MAX_BYTES
_BYTES_PER_EVENT = 1500  # so that a batch of tiny events is bounded too
MAX_QUOTED_BYTES = 100_000


@dataclass(frozen=True, slots=True)
class Decoded:
    batch: Batch
    counts: Counter[str]
    dead: list[DeadLetter]
    watermark_times: Ints  # per record: the time that it moves the clock to, or NO_TIME
    first_labels: tuple[int, ...] | None = None  # of a batch of labels: their earliest distinct times


class OversizedError(Exception):
    """A bundle explodes to more than one batch should hold."""

    def __init__(self, fitting: int) -> None:
        self.fitting = fitting


class Decoder:
    """Decodes events. `used` names the fields that later steps will ask of the batch; None keeps them all."""

    def __init__(self, name: str, reading: SourceSettings, used: Iterable[str] | None = None) -> None:
        self.name = name
        self.settings = reading
        self._day_first: bool | None = None
        self.unframe: Callable[[bytes], bytes] | None = None  # with a schema registry
        self.dropped: set[str] = set()  # the fields of `drop` that some record has had
        self._spared = [f for f in reading.fields() if any(fields.is_within(f, gone) for gone in reading.drop)]
        self._rewrites = bool(reading.drop or reading.explode)
        features = (reading.features, reading.categorical) if isinstance(reading, Events) else ()
        self._parser = BatchParser(None if used is None or self._rewrites else {*used, *reading.fields()}, *features)

    def detect_day_order(self, rows: Iterable[bytes]) -> None:
        """A file's own dates may show whether 03/04 puts the day first."""
        if (field := self.settings.time) and self._day_first is None and not self.settings.time_format:
            self._day_first = times.find_day_order(fields.lookup(parse_or_empty(row), field) for row in rows)

    def decode_in_parts(self, chunk: Chunk) -> Iterator[Decoded]:
        """So that memory is bounded, however far the records explode."""
        start, size = chunk.start, len(chunk.values)
        while start < chunk.stop:
            part = chunk.between(start, chunk.stop).first(size)
            try:
                yield self.decode(part, bounded=True)
                start = part.stop
            except OversizedError as error:
                size = error.fitting

    def decode(self, *chunks: Chunk, bounded: bool = False) -> Decoded:
        draft = self._parse(bundle := ChunkGroup(chunks), bounded)
        wanted = fields.matching(draft.records, self.settings.where)
        draft.note(~wanted, FILTERED)
        moments, faults = self._times(draft)
        wanted = self._interpret(draft, wanted)
        for event, reason in faults.items():
            if wanted[event]:
                draft.reject(event, reason)
        ids = self._ids(draft, wanted)
        draft.note(wanted, ACCEPTED)
        draft.outcomes[list(draft.reasons)] = DEAD

        watermark_times = np.full(len(bundle.values), NO_TIME)
        np.maximum.at(watermark_times, draft.origins, moments)
        watermark_times[list(draft.reasons)] = NO_TIME
        batch = Batch(ids, moments, draft.meanings or draft.records, draft.payloads)
        batch = batch.keep(wanted & (draft.outcomes[draft.origins] == ACCEPTED))
        tally = np.bincount(draft.outcomes, minlength=len(OUTCOMES)).tolist()
        return Decoded(
            batch,
            +Counter(dict(zip(OUTCOMES, tally, strict=True))),
            [self._dead_letter(bundle, index, reason) for index, reason in sorted(draft.reasons.items())],
            self._capped(watermark_times, bundle),
            self._first_labels(batch),
        )

    def _capped(self, watermark_times: Ints, bundle: ChunkGroup) -> Ints:
        """No record counts as later than its arrival, so that a producer's fast clock closes no window.

        A Kafka timestamp is the producer's to set. Where most lie well before the records' own times, they do not tell
        the arrival, and the time of reading does.
        """
        is_ahead = (watermark_times > bundle.arrivals + self.settings.max_ahead)[watermark_times != NO_TIME]
        arrivals = bundle.read_at if 2 * is_ahead.sum() > len(is_ahead) else bundle.arrivals
        return watermark_times.clip(max=arrivals)

    def _first_labels(self, batch: Batch) -> tuple[int, ...] | None:
        """None, unless the source is one of labels."""
        return None

    def _interpret(self, draft: DecodingState, wanted: Mask) -> Mask:
        """Which of the wanted events go on."""
        return wanted

    def _parse(self, bundle: ChunkGroup, bounded: bool) -> DecodingState:
        draft = DecodingState(bundle)
        values = cast(Sequence[bytes], self._unframed(draft) if self.unframe else bundle.values)
        parsed = self._parser.parse(values)
        if parsed is not None and not self.settings.explode:
            draft.records = parsed
            draft.payloads = list(map(msgspec.json.encode, self._scrub(parsed))) if self.settings.drop else values
            return draft
        records, payloads, origins, size = [], [], [], 0
        for index, value in enumerate(values):
            if bounded and size > MAX_EXPLODED_BYTES:
                raise OversizedError(index)
            if not value:
                draft.outcomes[index] = TOMBSTONE
                continue
            try:
                whole = (parsed[index], value) if parsed else parse(value)
                for event, payload in self._rewrite(whole[0]) if self._rewrites else [whole]:
                    records.append(event)
                    payloads.append(payload)
                    origins.append(index)
                    size += len(payload) + _BYTES_PER_EVENT
            except RecordError as error:
                draft.reasons[index] = str(error)
        draft.records, draft.payloads, draft.origins = records, payloads, np.array(origins, np.int64)
        return draft

    def _unframed(self, draft: DecodingState) -> list[bytes | None]:
        values = list(draft.bundle.values)
        for index, value in enumerate(values):
            try:
                values[index] = self._as_json(value) if value else None
            except RecordError as error:
                values[index], draft.reasons[index] = None, str(error)
        return values

    def _as_json(self, value: bytes) -> bytes:
        return self.unframe(value) if self.unframe and is_framed(value) and len(value) <= MAX_BYTES else value

    def _scrub(self, records: Sequence[Record]) -> Sequence[Record]:
        """Feedback inherits the events' `drop`, so it may read a field from within what goes. That alone stays."""
        spared = {field: fields.column(records, field) for field in self._spared}
        self.dropped.update([field for field in self.settings.drop if fields.remove(records, field)])
        for field, values in spared.items():
            for record, value in zip(records, values, strict=True):
                record.update({} if value is None else {field: value})
        return records

    def _rewrite(self, record: Record) -> list[tuple[Record, bytes]]:
        self._scrub([record])
        field = self.settings.explode
        if not field or not self._may_be_wanted(record, field):
            return [(record, msgspec.json.encode(record))]
        found = fields.holder(record, field)
        if not found or not isinstance(elements := found[0][found[1]], list):
            raise RecordError(f'"{field}" is not a list, so it cannot be exploded')
        payloads, size = [], 0
        for element in elements:
            found[0][found[1]] = element
            payloads.append(msgspec.json.encode(record))
            if (size := size + len(payloads[-1])) > MAX_EXPLODED_BYTES:
                raise RecordError(f'exploding "{field}" gives more than {MAX_EXPLODED_BYTES:,} bytes')
        return [(msgspec.json.decode(payload), payload) for payload in payloads]

    def _may_be_wanted(self, record: Record, exploded: str) -> bool:
        """Records of another kind on a shared topic need not have the list at all."""
        outer = {f: values for f, values in self.settings.where.items() if not fields.is_within(f, exploded)}
        return not outer or bool(fields.matching([record], outer)[0])

    def _times(self, draft: DecodingState) -> tuple[Ints, dict[int, str]]:
        """Each event's time, and what is wrong with those that have none."""
        field, bundle = self.settings.time, draft.bundle
        if field is None:
            stamps = bundle.arrivals if bundle.rows is None else bundle.rows * times.SECOND
            return stamps[draft.origins], {}
        values = fields.column(draft.records, field)
        moments, faults = self._instants(values)
        read_at = bundle.read_at[draft.origins]
        for event in np.flatnonzero(moments > read_at + self.settings.max_ahead).tolist():
            ahead = times.span(int(moments[event] - read_at[event]))
            faults[event] = f"is {ahead} ahead of the record's arrival, more than max_ahead allows"
            moments[event] = NO_TIME
        missing = f'the time field "{field}" is missing or empty'
        return moments, {
            event: missing if is_blank(values[event]) else f"{field} = {shown(values[event])} {fault}"
            for event, fault in faults.items()
        }

    def _instants(self, values: list[Any]) -> tuple[Ints, dict[int, str]]:
        time_format = self.settings.time_format
        if not time_format and (quick := times.epoch_column(values)) is not None:
            return quick, {}
        moments, faults = [], {}
        for event, value in enumerate(values):
            moment = NO_TIME
            if value is None:
                faults[event] = "is missing"
            else:
                try:
                    moment = times.instant(value, time_format, self._day_first)
                except RecordError as error:
                    faults[event] = str(error)
            moments.append(moment)
        return np.array(moments, np.int64), faults

    def _ids(self, draft: DecodingState, wanted: Mask) -> list[str]:
        names = self.settings.id
        if not names:
            ids = list(map(draft.bundle.default_ids().__getitem__, draft.origins.tolist()))
            if not self.settings.explode:
                return ids
            return [f"{record}|{place}" for record, place in zip(ids, draft.places().tolist(), strict=True)]
        found = compound(draft.records, names)
        if not all(found) or max(map(len, cast(list[str], found)), default=0) > MAX_ID_LENGTH:
            for event in np.flatnonzero(wanted).tolist():
                if (spelled := found[event]) is None:
                    absent = next(n for n in names if fields.lookup(draft.records[event], n) in (None, ""))
                    draft.reject(event, f'the id field "{absent}" is missing or empty')
                elif len(spelled) > MAX_ID_LENGTH:
                    draft.reject(event, f"the id has {len(spelled):,} characters; the limit is {MAX_ID_LENGTH:,}")
        return cast(list[str], found)

    def _dead_letter(self, bundle: ChunkGroup, index: int, reason: str) -> DeadLetter:
        partition, offset = bundle.places[index]
        place, arrival = f"{self.name}:{partition}:{offset}", times.iso(bundle.arrivals.item(index))
        letter = DeadLetter(place, self.name, partition, broker_offset(offset), arrival, reason)
        return self.quote(letter, bundle.values[index])

    def quote(self, letter: DeadLetter, value: bytes | None) -> DeadLetter:
        """The letter with as much of the record as may be kept."""
        letter = msgspec.structs.replace(letter, record=None, record_base64=msgspec.UNSET)
        if value and self.settings.drop:
            try:
                value = msgspec.json.encode(self._scrub([parse(self._as_json(value))[0]])[0])
            except RecordError:
                value = None  # what cannot be parsed cannot be scrubbed
        if value and len(value) <= MAX_QUOTED_BYTES:
            try:
                letter.record = value.decode()
            except UnicodeDecodeError:
                letter.record_base64 = value
        return letter
