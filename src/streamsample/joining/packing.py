"""Decides which events and labels wait, and packs them for their shards."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from streamsample.config.feedback import Feedback
from streamsample.config.tasks import Task
from streamsample.core.batch import Batch, compound
from streamsample.core.hashing import salt, uniforms
from streamsample.core.values import Floats, Hashes, Ints, digests, numbers, picked
from streamsample.decoding.feedback import DIGEST_KEY, LABEL_KEY
from streamsample.joining.blocks import ROWS, Block, Codec, Timer
from streamsample.joining.index import Listings, joined, listings
from streamsample.joining.rules import Rules

BLOCK_BYTES = 10_000  # one label costs the unpacking of one block
_EVENTS, _LABELS = np.uint64(1), np.uint64(2)  # added to a key that many events may share


@dataclass(frozen=True, slots=True)
class BlockBatch:
    """One batch's blocks for one shard. Places count from its first block."""

    size: int
    blocks: list[Block]
    timer: Timer
    dues: list[int]
    listed: Listings
    sought: Listings  # the keys that its records look for


@dataclass(slots=True)
class Packed:
    counts: Counter[str]  # of the records that were not packed
    block_batches: dict[int, BlockBatch] = field(default_factory=dict)  # by shard
    example_keys: Sequence[str] = ()


class Packer:
    def __init__(self, name: str, task: Task, feedback: Feedback, seed: int, shards: int = 1) -> None:
        self.name, self.rules, self.codec = name, Rules(task, feedback), Codec()
        self._task, self._feedback, self._shards = task, feedback, shards
        self._salt = salt(seed, f"hold/{name}")

    def events(self, batch: Batch) -> Packed:
        wanted, on = batch.where(self._task.where), self._feedback.on
        keyed, keys = wanted, wanted.ids
        if on:
            found = compound(wanted.records, on)
            keyed, keys = wanted.keep(np.array(list(map(bool, found)), np.bool_)), [key for key in found if key]
        probabilities, hashed = self.odds(keyed), digests(keys) if on else keyed.digests
        held = np.flatnonzero(self._draws(hashed) < probabilities)
        counts = Counter(filtered=len(batch) - len(wanted), no_key=len(wanted) - len(keyed))
        columns = keys, keyed.payloads, probabilities.tolist(), keyed.ids if on else []
        block_batches = self._parcels(True, keyed, hashed, held, columns)
        return Packed(counts + Counter(not_held=len(keyed) - len(held)), block_batches, keys[:3])

    def labels(self, batch: Batch) -> Packed:
        # With hold_by, only the event can tell whether it was held.
        bar = 1.0 if self._feedback.hold_by else self._feedback.hold
        held = np.flatnonzero(self._draws(batch.digests) < bar)
        columns = batch.ids, batch.payloads, batch.column(LABEL_KEY), batch.column(DIGEST_KEY)
        block_batches = self._parcels(False, batch, batch.digests, held, columns)
        return Packed(+Counter(not_held=len(batch) - len(held)), block_batches, batch.ids[:3])

    def odds(self, batch: Batch) -> Floats:
        """Each event's chance of being held."""
        least, field = np.full(len(batch), self._feedback.hold), self._feedback.hold_by
        return np.fmax(least, np.minimum(numbers(batch.column(field)), 1)) if field else least

    def surely_held(self, keys: Sequence[str]) -> list[bool]:
        """Whether an event with each key would have been held, whatever its fields."""
        return cast(list[bool], (self._draws(digests(keys)) < self._feedback.hold).tolist())

    def _draws(self, hashed: Hashes) -> Floats:
        return np.zeros(len(hashed)) if self._feedback.hold == 1 else uniforms(hashed, self._salt)

    def _parcels(
        self, has_events: bool, batch: Batch, keys: Hashes, held: Ints, columns: Sequence[Sequence[Any]]
    ) -> dict[int, BlockBatch]:
        held = held[np.argsort(batch.times[held], kind="stable")]
        homes = (keys[held] >> np.uint64(48)) % np.uint64(self._shards)  # bits that the index does not use
        block_batches = {}
        for shard in np.flatnonzero(np.bincount(homes.astype(np.int64))).tolist():
            rows = held[homes == shard]
            own = [column and picked(column, rows) for column in columns]
            block_batches[shard] = self._parcel(has_events, batch.times[rows], keys[rows], batch.digests[rows], own)
        return block_batches

    def _parcel(
        self, has_events: bool, times: Ints, keys: Hashes, ids: Hashes, columns: Sequence[Sequence[Any]]
    ) -> BlockBatch:
        rules, count = self.rules, len(times)
        step = max(1, min(ROWS, BLOCK_BYTES * count // sum(map(len, columns[1]))))
        blocks, rows = np.divmod(np.arange(count), step)
        ends = times.take(blocks * step + step - 1, mode="clip")
        until = ends + rules.held_for
        if not has_events:
            until += np.maximum.reduceat(rules.early_for(times), np.arange(0, count, step))[blocks]

        def under(*hashes: Hashes) -> Listings:
            return joined(listings(own, blocks * ROWS + rows, until) for own in hashes)

        # Listed apart from their labels, the events that share a key do not wake each other.
        if not self._feedback.on:
            listed = sought = under(keys)
        elif has_events:
            listed, sought = under(ids, keys + _EVENTS), under(ids, keys + _LABELS)
        else:
            listed, sought = under(keys + _LABELS), under(keys + _LABELS, keys + _EVENTS)
        dues = (times[::step] + (rules.closes_after if has_events else rules.early + rules.unmatched_after)).tolist()
        packed = self.codec.cut(has_events, times, columns, step)
        return BlockBatch(count, packed, "closing" if has_events else "retiring", dues, listed, sought)
