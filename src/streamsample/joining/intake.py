"""Decides which events and labels wait, and packs them for their shards."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from streamsample.config.tasks import Feedback, Task
from streamsample.joining.blocks import Block, Codec, EventBlock, LabelBlock, Parcel
from streamsample.joining.rules import Rules
from streamsample.records.batch import Batch, compound
from streamsample.records.feedback import DIGEST_KEY, LABEL_KEY
from streamsample.records.values import Floats, Hashes, Ints, digests, numbers
from streamsample.sampling.hashing import salt, uniforms

KEY_BYTES = 6  # a collision only wakes blocks needlessly: settling compares the keys themselves
BLOCK_BYTES = 8192  # one label costs the unpacking of one block
BLOCK_ROWS = 64
_BY_ID, _EVENTS_BY_KEY, _LABELS_BY_KEY = range(3)

IndexKeys = NDArray[np.uint8]  # a row of them per record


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
        probabilities = self.odds(keyed)
        hashed = digests(keys) if self._feedback.on else keyed.digests
        held = np.flatnonzero(self._draws(hashed) < probabilities)
        counts = Counter(filtered=len(batch) - len(wanted), no_key=len(wanted) - len(keyed))
        packed = Packed(counts + Counter(not_held=len(keyed) - len(held)), example_keys=keys[:3], traffic=wanted.times)
        for shard, rows in self._by_shard(keyed.times, hashed, held):
            take = _taker(rows, len(keys))
            ids = take(keyed.ids) if self._feedback.on else None
            whole = EventBlock(
                take(keys), keyed.times[rows].tolist(), take(keyed.payloads), probabilities[rows].tolist(), ids
            )
            self._cut(packed, shard, whole, hashed[rows], keyed.digests[rows])
        return packed

    def labels(self, batch: Batch) -> Packed:
        # With hold_by, only the event can tell whether it was held.
        bar = 1.0 if self._feedback.hold_by else self._feedback.hold
        held = np.flatnonzero(self._draws(batch.digests) < bar)
        packed = Packed(+Counter(not_held=len(batch) - len(held)), example_keys=batch.ids[:3])
        columns = batch.payloads, batch.column(LABEL_KEY), batch.column(DIGEST_KEY)
        for shard, rows in self._by_shard(batch.times, batch.digests, held):
            take = _taker(rows, len(batch))
            whole = LabelBlock(take(batch.ids), batch.times[rows].tolist(), *map(take, columns))
            self._cut(packed, shard, whole, batch.digests[rows], batch.digests[rows])
        return packed

    def odds(self, batch: Batch) -> Floats:
        """Each event's chance of being held."""
        least, field = np.full(len(batch), self._feedback.hold), self._feedback.hold_by
        return np.fmax(least, np.minimum(numbers(batch.column(field)), 1)) if field else least

    def surely_held(self, keys: Sequence[str]) -> list[bool]:
        """Whether an event with each key would have been held, whatever its fields."""
        return cast(list[bool], (self._draws(digests(keys)) < self._feedback.hold).tolist())

    def index_keys(self, block: Block) -> bytes:
        """The keys that the index lists the block under."""
        hashed = digests(block.keys)
        own = digests(block.own_ids) if isinstance(block, EventBlock) and block.own_ids else hashed
        return _distinct(self._listings(block, hashed, own)[0].tobytes())

    def id_keys(self, ids: Sequence[str]) -> bytes:
        return _index_keys((digests(ids), _BY_ID)).tobytes()

    def _draws(self, hashed: Hashes) -> Floats:
        return np.zeros(len(hashed)) if self._feedback.hold == 1 else uniforms(hashed, self._salt)

    def _by_shard(self, times: Ints, hashed: Hashes, rows: Ints) -> Iterator[tuple[int, Ints]]:
        rows = rows[np.argsort(times[rows], kind="stable")]
        homes = (hashed[rows] >> np.uint64(48)) % np.uint64(self._shards)  # the bits that no index key has
        for shard in np.unique(homes).tolist():
            yield shard, rows[homes == shard]

    def _listings(self, block: Block, keys: Hashes, ids: Hashes) -> tuple[IndexKeys, IndexKeys | None]:
        """Per row, the index keys to be listed under, and those to look for if they are others."""
        if not self._feedback.on:
            return _index_keys((keys, _BY_ID)), None
        # Many events may share a key. Listed apart from its labels, they do not wake each other.
        events, labels = (keys, _EVENTS_BY_KEY), (keys, _LABELS_BY_KEY)
        if isinstance(block, LabelBlock):
            return _index_keys(labels), _index_keys(labels, events)
        return _index_keys((ids, _BY_ID), events), _index_keys((ids, _BY_ID), labels)

    def _cut(self, packed: Packed, shard: int, whole: Block, keys: Hashes, ids: Hashes) -> None:
        count, rules = len(whole.keys), self.rules
        listed, sought = self._listings(whole, keys, ids)
        step = max(1, min(BLOCK_ROWS, BLOCK_BYTES * count // sum(map(len, whole.payloads))))
        has_repeats = sought is not None or not np.diff(np.sort(keys << np.uint64(64 - 8 * KEY_BYTES))).all()
        packed.held[shard] = count
        parcels = packed.parcels[shard] = []
        for start in range(0, count, step):
            part = slice(start, start + step)
            listed_under = _distinct(listed[part].tobytes()) if has_repeats else listed[part].tobytes()
            looks_for = listed_under if sought is None else _distinct(sought[part].tobytes())
            shared = whole.keys[part], whole.times[part], whole.payloads[part]
            if isinstance(whole, EventBlock):
                events = EventBlock(*shared, whole.probabilities[part], whole.own_ids and whole.own_ids[part])
                repeats = has_repeats and len(set(events.ids)) < len(events.ids)
                due = whole.times[start] + rules.closes_after
                parcels.append(Parcel(self.codec.pack(events), "closing", due, listed_under, looks_for, repeats))
            else:
                data = self.codec.pack(LabelBlock(*shared, whole.values[part], whole.digests[part]))
                due = whole.times[start] + rules.unmatched_after
                parcels.append(Parcel(data, "retiring", due, listed_under, looks_for, False))


def _taker(rows: Ints, count: int) -> Callable[[Sequence[Any]], list[Any]]:
    if np.array_equal(rows, np.arange(count)):
        return list
    places = rows.tolist()
    return lambda column: [column[row] for row in places]


def _index_keys(*spaces: tuple[Hashes, int]) -> IndexKeys:
    columns = [(hashed + np.uint64(space)).astype("<u8").view(np.uint8).reshape(-1, 8) for hashed, space in spaces]
    return np.hstack([column[:, :KEY_BYTES] for column in columns])


def _distinct(keys: bytes) -> bytes:
    return b"".join(set(np.frombuffer(keys, f"V{KEY_BYTES}").tolist()))
