"""A task's waiting events and labels in one shard. lua/join.lua has the layout."""

import secrets
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from streamsample.core.times import SECOND
from streamsample.core.values import Ints, digests, pages
from streamsample.core.watermarks import FOREVER, NEVER, Position, newest
from streamsample.joining.blocks import ROWS, TIMERS, Block, BlockState, Timer, decode_block, decode_block_state
from streamsample.joining.index import LISTING, Listings, joined, places_under, shifted
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import BlockBatch, Packer
from streamsample.joining.timers import Watermarks
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint, decode_positions
from streamsample.store.join_index import PAGE_BYTES, StoredIndex
from streamsample.store.shards import Arg, Command, Commit, Shard

_BYTES_PER_BLOCK, _SLACK = 250, 1.1  # what Redis spends besides the data
_NUMBER_BYTES = 6
_ARRIVED_PER_STEP = 8000 * LISTING.itemsize
_PAGE = 500

WatermarkRule = Callable[[Collection[Position], Collection[Position]], Watermarks]


@dataclass(frozen=True, slots=True)
class Backlog:
    has_work: bool
    is_behind: bool  # by more than one step
    index_bytes: int
    matched_by: bytes | int  # the worker that did the last step, or 0


@dataclass(frozen=True, slots=True)
class Work:
    clocks: Watermarks
    forgotten: int
    arrivals: list[bytes]
    listed: Listings  # of those
    places: Ints  # of the records that they wake
    due: list[tuple[Timer, int]]
    is_all: bool


class JoinShard:
    def __init__(self, shard: Shard, packer: Packer) -> None:
        self.shard, self._packer = shard, packer
        self.events = Checkpoint(stages.join_events(packer.name), shard)
        self.labels = Checkpoint(stages.join_labels(packer.name), shard)
        self._state, self._blocks, self._arrivals, self._marks = map(
            self._key, ("state", "blocks", "arrivals", "marks")
        )
        self._timers = list(map(self._key, TIMERS))
        self.index = StoredIndex(shard, self._key("pages"), self._key("expiries"))
        self._due_per_step = 512 if packer.rules.default is None else 64  # a default makes a row of every event

    def _key(self, part: str) -> str:
        return self.shard.key("join", self._packer.name, part)

    def hold(self, commit: Commit, block_batch: BlockBatch) -> None:
        listed, sought = (
            block_batch.listed,
            None if block_batch.sought is block_batch.listed else block_batch.sought.tobytes(),
        )
        args: list[Arg] = [msgspec.msgpack.encode((listed.tobytes(), sought)), len(block_batch.blocks)]
        args += chain.from_iterable(zip(map(msgspec.msgpack.encode, block_batch.blocks), block_batch.dues, strict=True))
        keys, size = (
            [self._state, self._blocks, self._arrivals, self._key(block_batch.timer)],
            stored_bytes(block_batch),
        )
        commit.step("hold", keys, args, size // 300 + 3 * len(block_batch.blocks))
        commit.call("HINCRBY", self._state, "bytes_taken_in", size)
        if block_batch.timer == "closing":  # when the traffic began: not by the oldest event, which may be a straggler
            began = (
                block_batch.dues[min(len(block_batch.dues) - 1, 1 + len(block_batch.dues) // 20)]
                - self._packer.rules.closes_after
            )
            commit.call("HSETNX", self._state, "began", began)

    def bytes_a_microsecond(self) -> float:
        """What it has taken in, by the events' clock."""
        taken_in, began = self.shard.client.hmget(self._state, ["bytes_taken_in", "began"])
        span = newest(self.events.read().values()) - int(began or FOREVER)
        return int(taken_in) / span if span >= SECOND else 0.0

    def closed_until(self) -> int:
        """The time up to which no held event's window is still open."""
        for _, due in self.shard.client.zrange(self._key("closing"), 0, 0, withscores=True):
            return int(due) - self._packer.rules.closes_after - 1
        return FOREVER

    def backlog(self, clock_rule: WatermarkRule) -> Backlog:
        ranks = 0, self._due_per_step
        events, labels, arrived, matched_by, index_pages, *blocks = self.shard.read(
            *self._positions(),
            ("HGET", self._state, "arrived"),
            ("HGET", self._state, "settled_by"),
            ("ZCARD", self._key("pages")),
            *(("ZRANGE", timer, rank, rank, "WITHSCORES") for rank in ranks for timer in self._timers),
        )
        clocks = clock_rule(decode_positions(events).values(), decode_positions(labels).values())
        readings = [*clocks.by_timer(self._packer.rules.grace).values()] * len(ranks)
        is_due = [bool(block) and float(block[1]) <= reading for block, reading in zip(blocks, readings, strict=True)]
        is_behind = int(arrived) > _ARRIVED_PER_STEP or any(is_due[len(TIMERS) :])
        return Backlog(bool(int(arrived)) or any(is_due), is_behind, index_pages * PAGE_BYTES, matched_by)

    def claim(self, clock_rule: WatermarkRule) -> tuple[Commit, Work] | None:
        """None if another worker is settling this shard."""
        leased = self.shard.lease(
            self._state, *self._positions(), ("HMGET", self._state, "forgotten", "expired", "is_tidy")
        )
        return leased and (leased[0], self._work(clock_rule, *leased))

    def _positions(self) -> list[Command]:
        return [("HGETALL", self.events.key), ("HGETALL", self.labels.key)]

    def _work(self, clock_rule: WatermarkRule, commit: Commit, replies: list[Any]) -> Work:
        """The clocks were read first, so every label behind them is among the arrivals."""
        events, labels, [forgotten, expired, is_tidy] = replies
        clocks = clock_rule(decode_positions(events).values(), decode_positions(labels).values())
        limits = [_ARRIVED_PER_STEP, self._due_per_step, *clocks.by_timer(self._packer.rules.grace).values()]
        commit.expect(self._state, "reading", token := secrets.token_hex(8))  # lost if any of these arrivals is
        keys = [self._state, self._arrivals, *self._timers]
        arrivals, left_over, *timers = self.shard.run("unsettled", keys, [token, *limits])
        listed, sought = _listings(arrivals)
        places = self.index.current(int(expired or NEVER), is_tidy == b"1").meetings(listed, sought)
        # No window closes while a label for it may be among the arrivals left over, and nothing is let go while
        # a window is left to close.
        due = [(timer, int.from_bytes(number)) for timer, own in zip(TIMERS, timers, strict=True) for number in own]
        due, is_all = [] if left_over else due[: self._due_per_step], not left_over and len(due) < self._due_per_step
        return Work(clocks, int(forgotten or NEVER), arrivals, listed, places, due, is_all)

    def load(self, places: Ints, numbers: Iterable[int] = ()) -> tuple[dict[int, Block], dict[int, BlockState]]:
        """The blocks at these places or with these numbers, as far as they are still held."""
        blocks: dict[int, Block] = {}
        marks: dict[int, BlockState] = {}
        hmget = self.shard.client.hmget
        for page in pages({*np.unique(places // ROWS).tolist(), *numbers}, _PAGE):
            fields = list(map(_pack, page))
            blocks |= {n: decode_block(v) for n, v in zip(page, hmget(self._blocks, fields), strict=True) if v}
            marks |= {n: decode_block_state(v) for n, v in zip(page, hmget(self._marks, fields), strict=True) if v}
        return blocks, marks

    def look_up(self, event_id: str) -> Ints:
        """The places that may have a record with this id. It takes a pass over the index."""
        unsettled, _ = _listings(self.shard.client.lrange(self._arrivals, 0, -1))
        return places_under(digests([event_id]), chain([unsettled], self.index.scan()))

    def record(self, commit: Commit, work: Work, settled: MatchStep, by: bytes) -> None:
        commit.put(self._state, {"settled_by": by, "is_tidy": int(work.is_all)})
        if work.arrivals:
            commit.call("LTRIM", self._arrivals, len(work.arrivals), -1)
            commit.call("HINCRBY", self._state, "arrived", -sum(map(len, work.arrivals)))
            self.index.append(commit, settled.worth_listing(work.listed))
        if work.is_all:
            self.index.expire(commit, clock := work.clocks.by_timer(self._packer.rules.grace)["retiring"])
            commit.put(self._state, {"expired": clock})
        commit.put(self._marks, {_pack(n): msgspec.msgpack.encode(marks) for n, marks in settled.marks.items()})
        retired = list(map(_pack, settled.retired))
        for timer, key in zip(TIMERS, self._timers, strict=True):
            dues = {_pack(number): due for (own, number), due in settled.dues.items() if own == timer}
            commit.call("ZADD", key, *(x for number, due in dues.items() if due is not None for x in (due, number)))
            commit.call("ZREM", key, *{*retired, *(number for number, due in dues.items() if due is None)})
        if retired:
            commit.call("HDEL", self._blocks, *retired)
            commit.call("HDEL", self._marks, *retired)
            commit.put(self._state, {"forgotten": max(settled.forgotten, work.forgotten)})
        commit.count(self.events.stage, settled.event_counts)
        commit.count(self.labels.stage, settled.label_counts)


def stored_bytes(block_batch: BlockBatch) -> int:
    data = sum(len(block.stamps) + len(block.body) for block in block_batch.blocks)
    return round(_SLACK * data) + _BYTES_PER_BLOCK * len(block_batch.blocks) + block_batch.listed.nbytes


def _listings(arrivals: Iterable[bytes]) -> tuple[Listings, Listings]:
    """What they are to be listed under, and what they look for."""
    listed, sought = [], []
    for arrival in arrivals:
        first, (own, others) = int.from_bytes(arrival[:_NUMBER_BYTES]), msgspec.msgpack.decode(arrival[_NUMBER_BYTES:])
        listed.append(shifted(np.frombuffer(own, LISTING), first))
        sought.append(shifted(np.frombuffer(others, LISTING), first) if others else listed[-1])
    return joined(listed), joined(sought)


def _pack(number: int) -> bytes:
    return number.to_bytes(_NUMBER_BYTES)
