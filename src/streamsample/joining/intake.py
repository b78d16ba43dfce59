"""Decides which events and labels wait, and packs them for their shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

import numpy as np

from streamsample.config.tasks import Feedback, Task
from streamsample.joining.blocks import Block, Codec, EventBlock, LabelBlock, Parcel
from streamsample.joining.rules import Rules
from streamsample.records.batch import Batch, compound
from streamsample.records.feedback import DIGEST_KEY, LABEL_KEY
from streamsample.records.values import Floats, Ints, numbers
from streamsample.sampling.hashing import hashes, salt, uniforms

KEY_BYTES = 6  # a collision only wakes blocks needlessly: settling compares the keys themselves
BLOCK_BYTES = 8192  # one label costs the unpacking of one block
BLOCK_ROWS = 64
_BY_ID, _EVENTS_BY_KEY, _LABELS_BY_KEY = range(3)

T = TypeVar("T")


@dataclass(slots=True)
class Packed:
    counts: Counter[str]  # of the records that were not packed
    parcels: dict[int, list[Parcel]] = field(default_factory=dict)  # by shard
    held: Counter[int] = field(default_factory=Counter)  # by shard
    example_keys: list[str] = field(default_factory=list)
    traffic: Ints | None = None  # the times of all the task's events, held or not


class Intake:
    def __init__(self, name: str, task: Task, feedback: Feedback, seed: int, shards: int = 1) -> None:
        self.name, self.rules, self.codec = name, Rules(task, feedback), Codec()
        self._task, self._feedback, self._shards = task, feedback, shards
        self._salt = salt(seed, f"hold/{name}")

    def events(self, batch: Batch) -> Packed:
        wanted = batch.where(self._task.where)
        keyed, keys = wanted, wanted.ids
        if self._feedback.on:
            found = compound(wanted.records, self._feedback.on)
            keyed, keys = (
                wanted.keep(np.array(list(map(bool, found)), np.bool_)),
                [key for key in found if key],
            )
        probabilities = np.full(len(keyed), self._feedback.hold)
        if self._feedback.hold_by:
            probabilities = np.fmax(probabilities, np.minimum(numbers(keyed.column(self._feedback.hold_by)), 1))
        held = np.flatnonzero(self._draws(keys) < probabilities)
        counts = Counter(filtered=len(batch) - len(wanted), no_key=len(wanted) - len(keyed))
        packed = Packed(counts + Counter(not_held=len(keyed) - len(held)), example_keys=keys[:3], traffic=wanted.times)
        for shard, rows in self._by_shard(keyed, keys, held):
            ids = _take(keyed.ids, rows) if self._feedback.on else None
            times, payloads = keyed.times[rows].tolist(), _take(keyed.payloads, rows)
            self._cut(
                packed,
                shard,
                EventBlock(_take(keys, rows), times, payloads, probabilities[rows].tolist(), ids),
            )
        return packed

    def labels(self, batch: Batch) -> Packed:
        # With hold_by, only the event can tell whether it was held.
        bar = 1.0 if self._feedback.hold_by else self._feedback.hold
        held = np.flatnonzero(self._draws(batch.ids) < bar)
        packed = Packed(+Counter(not_held=len(batch) - len(held)), example_keys=batch.ids[:3])
        values, digests = batch.column(LABEL_KEY), batch.column(DIGEST_KEY)
        for shard, rows in self._by_shard(batch, batch.ids, held):
            times, payloads = batch.times[rows].tolist(), _take(batch.payloads, rows)
            whole = LabelBlock(_take(batch.ids, rows), times, payloads, _take(values, rows), _take(digests, rows))
            self._cut(packed, shard, whole)
        return packed

    def surely_held(self, keys: Sequence[str]) -> list[bool]:
        """Whether an event with each key would have been held, whatever its fields."""
        return cast(list[bool], (self._draws(keys) < self._feedback.hold).tolist())

    def index_keys(self, block: Block) -> bytes:
        """The keys that the index lists the block under."""
        return _distinct(self._listings(block)[0], 0, len(block.keys))

    def id_keys(self, ids: Sequence[str]) -> bytes:
        return b"".join(_index_keys(ids, _BY_ID))

    def _draws(self, keys: Sequence[str]) -> Floats:
        return np.zeros(len(keys)) if self._feedback.hold == 1 else uniforms(keys, self._salt)

    def _by_shard(self, batch: Batch, keys: list[str], rows: np.ndarray) -> Iterator[tuple[int, list[int]]]:
        rows = rows[np.argsort(batch.times[rows], kind="stable")]
        homes = hashes(keys, 0)[rows] % np.uint64(self._shards) if self._shards > 1 else np.zeros_like(rows)
        for shard in np.unique(homes).tolist():
            yield shard, rows[homes == shard].tolist()

    def _listings(self, block: Block) -> tuple[list[list[bytes]], list[list[bytes]]]:
        """Per row, the index keys to be listed under and those to look for."""
        if not self._feedback.on:
            by_id = [_index_keys(block.keys, _BY_ID)]
            return by_id, by_id
        # Many events may share a key. Listed apart from its labels, they do not wake each other.
        events, labels = _index_keys(block.keys, _EVENTS_BY_KEY), _index_keys(block.keys, _LABELS_BY_KEY)
        if isinstance(block, LabelBlock):
            return [labels], [labels, events]
        ids = _index_keys(block.ids, _BY_ID)
        return [ids, events], [ids, labels]

    def _cut(self, packed: Packed, shard: int, whole: Block) -> None:
        count, rules = len(whole.keys), self.rules
        listed, sought = self._listings(whole)
        step = max(1, min(BLOCK_ROWS, BLOCK_BYTES * count // sum(map(len, whole.payloads))))
        packed.held[shard] = count
        parcels = packed.parcels[shard] = []
        for start in range(0, count, step):
            part = slice(start, start + step)
            listed_under = _distinct(listed, start, start + step)
            looks_for = listed_under if sought is listed else _distinct(sought, start, start + step)
            shared = whole.keys[part], whole.times[part], whole.payloads[part]
            if isinstance(whole, EventBlock):
                events = EventBlock(*shared, whole.probabilities[part], whole.own_ids and whole.own_ids[part])
                repeats = len(set(events.ids)) < len(events.ids)
                due = whole.times[start] + rules.closes_after
                parcels.append(Parcel(self.codec.pack(events), "closing", due, listed_under, looks_for, repeats))
            else:
                data = self.codec.pack(LabelBlock(*shared, whole.values[part], whole.digests[part]))
                due = whole.times[start] + rules.unmatched_after
                parcels.append(Parcel(data, "retiring", due, listed_under, looks_for, False))


def _take(column: Sequence[T], rows: list[int]) -> list[T]:
    return [column[row] for row in rows]


def _index_keys(keys: Sequence[str], space: int) -> list[bytes]:
    digests = hashes(keys, space + 1).astype("<u8").view(np.uint8).reshape(-1, 8)[:, :KEY_BYTES]
    return cast(list[bytes], digests.copy().view(f"V{KEY_BYTES}").ravel().tolist())


def _distinct(columns: list[list[bytes]], start: int, stop: int) -> bytes:
    return b"".join({key for column in columns for key in column[start:stop]})
