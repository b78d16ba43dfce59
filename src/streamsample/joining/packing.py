"""Decides which events and labels are held, and packs them into blocks and index entries for each shard."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from streamsample.config.feedback import Feedback
from streamsample.config.tasks import Task
from streamsample.core.batch import Batch, composite_keys
from streamsample.core.hashing import salt, uniforms
from streamsample.core.values import Floats, Hashes, Ints, digests, take_values, to_floats
from streamsample.decoding.feedback import DIGEST_KEY, LABEL_KEY
from streamsample.joining.blocks import MAX_ROWS, Block, Codec
from streamsample.joining.index import Entries, concatenated, make_entries
from streamsample.joining.rules import Rules
from streamsample.joining.timers import Timer

_BLOCK_BYTES = 10_000  # of payloads. Blocks are small because each label costs the unpacking of one
_EXAMPLE_KEYS = 3
# With `on`, one of these is added to a key's hash, so that each side has index keys of its own.
_EVENT_SIDE = np.uint64(1)
_LABEL_SIDE = np.uint64(2)

_Columns = Sequence[Sequence[Any]]  # those of a block's body


@dataclass(frozen=True, slots=True)
class BlockBatch:
    """One batch's blocks for one shard. Addresses count from its first block, as the blocks have no numbers yet."""

    size: int  # in records
    blocks: list[Block]
    timer: Timer  # the first timer of each block
    due_times: list[int]  # of that timer, per block
    entries: Entries  # to add to the index
    lookups: Entries  # the keys that the records look for in the index


@dataclass(slots=True)
class Packed:
    """What packing made of one batch."""

    counts: Counter[str]  # the records that are not held, by reason
    block_batches: dict[int, BlockBatch] = field(default_factory=dict)  # by shard number
    example_keys: Sequence[str] = ()  # to show the user, if the two sides' keys seldom match


class Packer:
    """Packs the events and labels of one task. Records with the same join key go to the same shard."""

    def __init__(self, name: str, task: Task, feedback: Feedback, seed: int, shards: int = 1) -> None:
        self.name = name
        self.rules = Rules(task, feedback)
        self.codec = Codec()
        self._task = task
        self._feedback = feedback
        self._shard_count = shards
        self._salt = salt(seed, f"hold/{name}")

    def events(self, batch: Batch) -> Packed:
        """Packs the events that pass the task's `where`, have a join key, and are picked by `hold`."""
        wanted = batch.where(self._task.where)
        keys: Sequence[str]
        ids: Sequence[str]
        if self._feedback.on:
            optional_keys = composite_keys(wanted.records, self._feedback.on)
            keyed = wanted.keep(np.array(list(map(bool, optional_keys)), np.bool_))
            keys = [key for key in optional_keys if key]
            key_hashes = digests(keys)
            ids = keyed.ids
        else:
            keyed = wanted
            keys = keyed.ids
            key_hashes = keyed.digests
            ids = []  # they are the keys, and are not stored twice
        probabilities = self.hold_probabilities(keyed)
        held_rows = np.flatnonzero(self._hold_draws(key_hashes) < probabilities)
        counts = Counter(
            filtered=len(batch) - len(wanted), no_key=len(wanted) - len(keyed), not_held=len(keyed) - len(held_rows)
        )
        columns = (keys, keyed.payloads, probabilities.tolist(), ids)
        block_batches = self._pack_by_shard(keyed, key_hashes, held_rows, columns, has_events=True)
        return Packed(+counts, block_batches, keys[:_EXAMPLE_KEYS])

    def labels(self, batch: Batch) -> Packed:
        """Packs the labels whose events may be held."""
        # With `hold_by`, only the event can tell whether it was held, so every label is.
        probability = 1.0 if self._feedback.hold_by else self._feedback.hold
        held_rows = np.flatnonzero(self._hold_draws(batch.digests) < probability)
        counts = Counter(not_held=len(batch) - len(held_rows))
        columns = (batch.ids, batch.payloads, batch.column(LABEL_KEY), batch.column(DIGEST_KEY))
        block_batches = self._pack_by_shard(batch, batch.digests, held_rows, columns, has_events=False)
        return Packed(+counts, block_batches, batch.ids[:_EXAMPLE_KEYS])

    def hold_probabilities(self, batch: Batch) -> Floats:
        """Returns each event's probability of being held: `hold`, or its `hold_by` field if that is higher."""
        lowest: Floats = np.full(len(batch), self._feedback.hold)
        if not self._feedback.hold_by:
            return lowest
        from_field: Floats = np.minimum(to_floats(batch.column(self._feedback.hold_by)), 1)
        return np.fmax(lowest, from_field)

    def surely_held(self, keys: Sequence[str]) -> list[bool]:
        """Returns whether an event with each key would have been held, whatever its fields."""
        return cast(list[bool], (self._hold_draws(digests(keys)) < self._feedback.hold).tolist())

    def _hold_draws(self, key_hashes: Hashes) -> Floats:
        """Returns a uniform number per key. It depends on the key alone, so both sides make the same choice."""
        if self._feedback.hold == 1:
            return np.zeros(len(key_hashes))
        return uniforms(key_hashes, self._salt)

    def _pack_by_shard(
        self, batch: Batch, key_hashes: Hashes, held_rows: Ints, columns: _Columns, has_events: bool
    ) -> dict[int, BlockBatch]:
        held_rows = held_rows[np.argsort(batch.times[held_rows], kind="stable")]
        # The top bits choose the shard, since the index uses the bottom ones.
        shard_numbers = (key_hashes[held_rows] >> np.uint64(48)) % np.uint64(self._shard_count)
        block_batches = {}
        for shard_number in np.flatnonzero(np.bincount(shard_numbers.astype(np.int64))).tolist():
            rows = held_rows[shard_numbers == shard_number]
            shard_columns = [take_values(column, rows) if column else column for column in columns]
            block_batches[shard_number] = self._pack(
                batch.times[rows], key_hashes[rows], batch.digests[rows], shard_columns, has_events
            )
        return block_batches

    def _pack(
        self, times: Ints, key_hashes: Hashes, id_hashes: Hashes, columns: _Columns, has_events: bool
    ) -> BlockBatch:
        """Packs the records of one shard, which are in time order."""
        rules = self.rules
        count = len(times)
        payloads = columns[1]
        rows_per_block = max(1, min(MAX_ROWS, _BLOCK_BYTES * count // sum(map(len, payloads))))
        block_numbers, rows = np.divmod(np.arange(count), rows_per_block)
        addresses = block_numbers * MAX_ROWS + rows

        # A record stays in the index for as long as its block is held, which the block's last record decides.
        last_times = times.take((block_numbers + 1) * rows_per_block - 1, mode="clip")
        needed_until = last_times + rules.held_for
        timer: Timer
        if has_events:
            timer = "closing"
            delay = rules.closes_after
        else:
            timer = "retiring"
            delay = rules.early + rules.unmatched_after
            longest_early = np.maximum.reduceat(rules.early_for_each(times), np.arange(0, count, rows_per_block))
            needed_until += longest_early[block_numbers]

        def entries_under(*hash_columns: Hashes) -> Entries:
            return concatenated(make_entries(hashes, addresses, needed_until) for hashes in hash_columns)

        # A record looks for the other side, and for its own: an event for duplicates of its id, and a label for
        # the labels that it must be combined with. Events that only share a key need not find each other.
        if not self._feedback.on:
            entries = entries_under(key_hashes)
            lookups = entries
        elif has_events:
            entries = entries_under(id_hashes, key_hashes + _EVENT_SIDE)
            lookups = entries_under(id_hashes, key_hashes + _LABEL_SIDE)
        else:
            entries = entries_under(key_hashes + _LABEL_SIDE)
            lookups = entries_under(key_hashes + _LABEL_SIDE, key_hashes + _EVENT_SIDE)

        blocks = self.codec.pack(has_events, times, columns, rows_per_block)
        due_times = (times[::rows_per_block] + delay).tolist()
        return BlockBatch(count, blocks, timer, due_times, entries, lookups)
