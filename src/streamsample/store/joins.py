"""The events and labels that a task's join holds in one shard. `lua/join.lua` describes the keys.

Records go through two commits. The consumer's commit stores a batch's blocks, and queues its index entries as an
*arrival* (`hold`). Later, some worker runs a match step on the arrivals and on the timers that are due, and commits
the result (`lease`, `read_step_input`, `load_blocks`, `save_step`). Redis does no work per record in either.
"""

import secrets
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import msgspec
import numpy as np

from streamsample.core.times import SECOND
from streamsample.core.values import Ints, digests, pages
from streamsample.core.watermarks import FOREVER, NEVER, Position, newest
from streamsample.joining.blocks import MAX_ROWS, Block, BlockState, decode_block, decode_block_state
from streamsample.joining.edits import Edits
from streamsample.joining.index import ENTRY, Entries, concatenated, renumbered, scan_for_keys
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import BlockBatch, Packer
from streamsample.joining.timers import TIMERS, Timer, Watermarks
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint, decode_positions
from streamsample.store.join_index import PAGE_BYTES, StoredIndex
from streamsample.store.shards import Arg, Command, Commit, Shard

# What Redis spends on a block besides its data.
_OVERHEAD_BYTES_PER_BLOCK = 250
_ALLOCATION_FACTOR = 1.1

_BLOCK_NUMBER_BYTES = 6
_ARRIVAL_BYTES_PER_STEP = 8000 * ENTRY.itemsize
_BLOCKS_PER_READ = 500

# Fields of the hash `state` whose stored names differ from the words in the code.
_LAST_WORKER = "settled_by"
_LABELS_DROPPED_UNTIL = "forgotten"
_LAST_STEP_WAS_COMPLETE = "is_tidy"
_READ_TOKEN = "reading"

# Gives the watermarks, from the positions of the events and of the labels.
WatermarkRule = Callable[[Collection[Position], Collection[Position]], Watermarks]


@dataclass(frozen=True, slots=True)
class Backlog:
    """What is waiting for a match step in one shard."""

    has_work: bool
    is_behind: bool  # there is more than one step takes
    index_bytes: int
    last_worker: bytes | None  # the id of the worker that ran the last step


@dataclass(frozen=True, slots=True)
class MatchLease:
    """The right to run the next match step, with what was stored at the instant that it was granted."""

    commit: Commit  # ends the lease, and fails if the lease has been lost
    watermarks: Watermarks
    labels_dropped_until: int
    index_expired_until: int
    last_step_was_complete: bool


@dataclass(frozen=True, slots=True)
class StepInput:
    """What one match step has to do."""

    watermarks: Watermarks
    labels_dropped_until: int
    arrivals: list[bytes]
    new_entries: Entries  # those of the arrivals
    candidates: Ints  # the addresses of the records that may match
    due_timers: list[tuple[Timer, int]]  # each with its block's number
    is_complete: bool  # whether these are all the arrivals, and all the timers that are due


class JoinShard:
    """One task's join in one shard."""

    def __init__(self, shard: Shard, packer: Packer) -> None:
        self.shard = shard
        self.events = Checkpoint(stages.join_events(packer.name), shard)
        self.labels = Checkpoint(stages.join_labels(packer.name), shard)
        self._rules = packer.rules

        def key(part: str) -> str:
            return shard.key("join", packer.name, part)

        self._state_key = key("state")
        self._blocks_key = key("blocks")
        self._block_states_key = key("marks")  # the stored name of the block states
        self._arrivals_key = key("arrivals")
        self._pages_key = key("pages")
        self._timer_keys = {timer: key(timer) for timer in TIMERS}
        self.index = StoredIndex(shard, self._pages_key, key("expiries"))
        # With a default, each closed window gives a row, so a step takes fewer blocks.
        self._timers_per_step = 512 if packer.rules.default is None else 64

    # Holding records

    def hold(self, commit: Commit, block_batch: BlockBatch) -> None:
        """Stores a batch's blocks with their first timers, and queues its index entries as an arrival."""
        lookups = None if block_batch.lookups is block_batch.entries else block_batch.lookups.tobytes()
        packed_entries = msgspec.msgpack.encode((block_batch.entries.tobytes(), lookups))
        args: list[Arg] = [packed_entries, len(block_batch.blocks)]
        for block, due_time in zip(block_batch.blocks, block_batch.due_times, strict=True):
            args += (msgspec.msgpack.encode(block), due_time)
        keys = [self._state_key, self._blocks_key, self._arrivals_key, self._timer_keys[block_batch.timer]]
        size = stored_bytes(block_batch)
        commit.step("hold", keys, args, work=size // 300 + 3 * len(block_batch.blocks))

        commit.call("HINCRBY", self._state_key, "bytes_taken_in", size)
        if block_batch.timer == "closing":
            # Note when the events began. The oldest may be a straggler, so take a block a little way into the batch.
            due_times = block_batch.due_times
            early_block = min(len(due_times) - 1, 1 + len(due_times) // 20)
            commit.call("HSETNX", self._state_key, "began", due_times[early_block] - self._rules.closes_after)

    # Looking at the state

    def bytes_per_microsecond(self) -> float:
        """Returns the bytes taken in per microsecond of event time, or 0 if it is too soon to say."""
        bytes_taken_in, began = self.shard.client.hmget(self._state_key, ["bytes_taken_in", "began"])
        elapsed = newest(self.events.read().values()) - int(began or FOREVER)
        return int(bytes_taken_in) / elapsed if elapsed >= SECOND else 0.0

    def closed_until(self) -> int:
        """Returns the event time up to which every held event's window has closed."""
        first_timers = self.shard.client.zrange(self._timer_keys["closing"], 0, 0, withscores=True)
        if not first_timers:
            return FOREVER
        _, due_time = first_timers[0]
        return int(due_time) - self._rules.closes_after - 1

    def find_addresses(self, event_id: str) -> Ints:
        """Returns the addresses that may have a record with this id. This takes a pass over the whole index."""
        not_yet_indexed, _ = _decode_arrivals(self.shard.client.lrange(self._arrivals_key, 0, -1))
        return scan_for_keys(digests([event_id]), chain([not_yet_indexed], self.index.scan()))

    def backlog(self, watermark_rule: WatermarkRule) -> Backlog:
        """Returns what is waiting for a match step, from one cheap read that takes no lease."""
        events, labels, arrival_bytes, last_worker, index_pages, *timers = self.shard.read(
            *self._position_reads(),
            ("HGET", self._state_key, "arrived"),
            ("HGET", self._state_key, _LAST_WORKER),
            ("ZCARD", self._pages_key),
            *self._timer_reads(rank=0),
            *self._timer_reads(rank=self._timers_per_step),  # the first that one step would not get to
        )
        watermarks = watermark_rule(decode_positions(events).values(), decode_positions(labels).values())
        due_until = watermarks.due_until(self._rules.grace)
        return Backlog(
            has_work=int(arrival_bytes) != 0 or _is_any_due(timers[: len(TIMERS)], due_until),
            is_behind=int(arrival_bytes) > _ARRIVAL_BYTES_PER_STEP or _is_any_due(timers[len(TIMERS) :], due_until),
            index_bytes=index_pages * PAGE_BYTES,
            last_worker=last_worker or None,
        )

    def _position_reads(self) -> list[Command]:
        return [("HGETALL", self.events.key), ("HGETALL", self.labels.key)]

    def _timer_reads(self, rank: int) -> list[Command]:
        return [("ZRANGE", key, rank, rank, "WITHSCORES") for key in self._timer_keys.values()]

    # A match step

    def lease(self, watermark_rule: WatermarkRule) -> MatchLease | None:
        """Takes the lease on the next match step. Returns None if another worker is matching this shard."""
        state_read = ("HMGET", self._state_key, _LABELS_DROPPED_UNTIL, "expired", _LAST_STEP_WAS_COMPLETE)
        granted = self.shard.lease(self._state_key, *self._position_reads(), state_read)
        if granted is None:
            return None
        commit, (events, labels, state) = granted
        labels_dropped_until, index_expired_until, last_step_was_complete = state
        return MatchLease(
            commit,
            watermark_rule(decode_positions(events).values(), decode_positions(labels).values()),
            int(labels_dropped_until or NEVER),
            int(index_expired_until or NEVER),
            last_step_was_complete == b"1",
        )

    def read_step_input(self, lease: MatchLease) -> StepInput:
        """Reads the oldest arrivals and the timers that are due, and looks the arrivals up in the index.

        The lease read the watermarks before this, so every label behind them is matched already or is an arrival.
        """
        # The read leaves a token. If Redis loses any of these arrivals, it loses the token too, and the commit fails.
        token = secrets.token_hex(8)
        lease.commit.expect(self._state_key, _READ_TOKEN, token)
        due_until = lease.watermarks.due_until(self._rules.grace)
        keys = [self._state_key, self._arrivals_key, *self._timer_keys.values()]
        args: list[Arg] = [token, _ARRIVAL_BYTES_PER_STEP, self._timers_per_step]
        args += (due_until[timer] for timer in TIMERS)
        arrivals, arrivals_left, *due_blocks = self.shard.run("read_step_input", keys, args)

        new_entries, lookups = _decode_arrivals(arrivals)
        index = self.index.synced_copy(lease.index_expired_until, may_expire=lease.last_step_was_complete)
        candidates = index.candidates(new_entries, lookups)

        # No timer fires while arrivals are left, since one of them may be a label for a window that would close.
        # Closing timers come first, so that no label is dropped while a window of its time has yet to close.
        due_timers: list[tuple[Timer, int]] = []
        if not arrivals_left:
            for timer, packed_numbers in zip(TIMERS, due_blocks, strict=True):
                due_timers += ((timer, int.from_bytes(number)) for number in packed_numbers)
        return StepInput(
            lease.watermarks,
            lease.labels_dropped_until,
            arrivals,
            new_entries,
            candidates,
            due_timers[: self._timers_per_step],
            is_complete=not arrivals_left and len(due_timers) < self._timers_per_step,
        )

    def load_blocks(
        self, addresses: Ints, block_numbers: Iterable[int] = ()
    ) -> tuple[dict[int, Block], dict[int, BlockState]]:
        """Returns the blocks that have these addresses or numbers, and their states, as far as they are still held."""
        blocks: dict[int, Block] = {}
        block_states: dict[int, BlockState] = {}
        wanted = {*np.unique(addresses // MAX_ROWS).tolist(), *block_numbers}
        for numbers in pages(wanted, _BLOCKS_PER_READ):
            fields = list(map(_pack_number, numbers))
            stored_blocks = self.shard.client.hmget(self._blocks_key, fields)
            stored_states = self.shard.client.hmget(self._block_states_key, fields)
            for number, block, state in zip(numbers, stored_blocks, stored_states, strict=True):
                if block:
                    blocks[number] = decode_block(block)
                if state:
                    block_states[number] = decode_block_state(state)
        return blocks, block_states

    def save_step(self, commit: Commit, step_input: StepInput, step: MatchStep, worker_id: bytes) -> None:
        """Adds to the lease's commit all that a finished step has changed in the join."""
        commit.put(self._state_key, {_LAST_WORKER: worker_id, _LAST_STEP_WAS_COMPLETE: int(step_input.is_complete)})
        if step_input.arrivals:
            commit.call("LTRIM", self._arrivals_key, len(step_input.arrivals), -1)
            commit.call("HINCRBY", self._state_key, "arrived", -sum(map(len, step_input.arrivals)))
            self.index.append(commit, step.without_duplicates(step_input.new_entries))
        if step_input.is_complete:  # otherwise a block that is still held could lose its entries
            watermark = step_input.watermarks.due_until(self._rules.grace)["retiring"]
            self.index.expire(commit, watermark)
            commit.put(self._state_key, {"expired": watermark})
        self._save_edits(commit, step.edits)

    def _save_edits(self, commit: Commit, edits: Edits) -> None:
        states = {_pack_number(number): msgspec.msgpack.encode(state) for number, state in edits.block_states.items()}
        commit.put(self._block_states_key, states)
        retired = list(map(_pack_number, edits.retired_blocks))

        timers_to_set: dict[Timer, list[Arg]] = {timer: [] for timer in TIMERS}
        timers_to_delete = {timer: set(retired) for timer in TIMERS}
        for (timer, number), due_time in edits.timers.items():
            if due_time is None:
                timers_to_delete[timer].add(_pack_number(number))
            else:
                timers_to_set[timer] += (due_time, _pack_number(number))
        for timer, key in self._timer_keys.items():
            commit.call("ZADD", key, *timers_to_set[timer])
            commit.call("ZREM", key, *timers_to_delete[timer])

        if retired:
            commit.call("HDEL", self._blocks_key, *retired)
            commit.call("HDEL", self._block_states_key, *retired)
            commit.put(self._state_key, {_LABELS_DROPPED_UNTIL: edits.labels_dropped_until})
        commit.count(self.events.stage, edits.event_counts)
        commit.count(self.labels.stage, edits.label_counts)


def stored_bytes(block_batch: BlockBatch) -> int:
    """Estimates the memory that Redis needs to hold a batch."""
    data_bytes = sum(len(block.packed_times) + len(block.body) for block in block_batch.blocks)
    overhead_bytes = _OVERHEAD_BYTES_PER_BLOCK * len(block_batch.blocks)
    return round(_ALLOCATION_FACTOR * data_bytes) + overhead_bytes + block_batch.entries.nbytes


def _is_any_due(replies: Sequence[list[bytes]], due_until: dict[Timer, int]) -> bool:
    """Takes a reply per kind of timer, which is either empty or one block's number and due time."""
    return any(reply and float(reply[1]) <= due_until[timer] for timer, reply in zip(TIMERS, replies, strict=True))


def _decode_arrivals(arrivals: Iterable[bytes]) -> tuple[Entries, Entries]:
    """Returns the arrivals' index entries, and the keys that they look for."""
    all_entries = []
    all_lookups = []
    for arrival in arrivals:
        first_block_number = int.from_bytes(arrival[:_BLOCK_NUMBER_BYTES])
        packed_entries, packed_lookups = msgspec.msgpack.decode(arrival[_BLOCK_NUMBER_BYTES:])
        entries = renumbered(np.frombuffer(packed_entries, ENTRY), first_block_number)
        all_entries.append(entries)
        if packed_lookups:
            all_lookups.append(renumbered(np.frombuffer(packed_lookups, ENTRY), first_block_number))
        else:  # the records look for their own keys
            all_lookups.append(entries)
    return concatenated(all_entries), concatenated(all_lookups)


def _pack_number(block_number: int) -> bytes:
    return block_number.to_bytes(_BLOCK_NUMBER_BYTES)
