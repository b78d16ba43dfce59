"""A task's waiting events and labels in one shard. lua/join.lua has the layout."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from streamsample.joining.blocks import AGENDAS, Agenda, Block, Marks, Parcel, decode_marks
from streamsample.joining.clocks import FOREVER, NEVER, Clocks, Position, newest
from streamsample.joining.intake import KEY_BYTES, Intake
from streamsample.joining.settlement import Settlement
from streamsample.records.times import SECOND
from streamsample.records.values import pages
from streamsample.store.positions import Track, decode_positions
from streamsample.store.shards import Arg, Command, Commit, Shard, pairs

_BYTES_PER_LISTING, _BYTES_PER_BLOCK = 70, 250  # what Redis spends besides the data
_NUMBER_BYTES = 5
_WAKES_PER_STEP, _DUE_PER_STEP = 256, 64
_PAGE = 500

ClockRule = Callable[[Collection[Position], Collection[Position]], Clocks]


@dataclass(frozen=True, slots=True)
class Work:
    clocks: Clocks
    forgotten: int
    wakes: list[list[int]]
    due: list[tuple[Agenda, int]]
    is_partial: bool


class JoinShard:
    def __init__(self, shard: Shard, intake: Intake) -> None:
        self.shard, self._intake = shard, intake
        self.events = Track(f"held-events:{intake.name}", shard)
        self.labels = Track(f"held-labels:{intake.name}", shard)
        self._state, self._blocks, self._index, self._wakes, self._marks = (
            self._key(part) for part in ("state", "blocks", "index", "wakes", "marks")
        )

    def _key(self, part: str) -> str:
        return self.shard.key("join", self._intake.name, part)

    def hold(self, commit: Commit, parcels: Sequence[Parcel]) -> None:
        args: list[Arg] = [len(parcels)]
        for p in parcels:
            args += (p.data, p.due, p.listed_under, b"" if p.looks_for == p.listed_under else p.looks_for)
            args.append(int(p.wakes_itself))
        keys = [self._state, self._blocks, self._index, self._wakes, self._key(parcels[0].agenda)]
        listings = sum(len(parcel.listed_under) for parcel in parcels) // KEY_BYTES
        commit.step("hold", keys, args, 2 * listings + sum(10 + len(parcel.data) // 200 for parcel in parcels))
        commit.call("HINCRBY", self._state, "bytes_taken_in", stored_bytes(parcels))
        if parcels[0].agenda == "closing":  # when the traffic began: not by the oldest event, which may be a straggler
            began = parcels[min(len(parcels) - 1, 1 + len(parcels) // 20)].due - self._intake.rules.closes_after
            commit.call("HSETNX", self._state, "began", began)

    def bytes_a_microsecond(self) -> float:
        """What it has taken in, by the events' clock."""
        taken_in, began = self.shard.client.hmget(self._state, ["bytes_taken_in", "began"])
        span = newest(self.events.read().values()) - int(began or FOREVER)
        return int(taken_in) / span if span >= SECOND else 0.0

    def work(self, clock_rule: ClockRule) -> Work | None:
        """What there is to settle. It is read at one instant, so every label behind the clocks is among the wakes."""
        return self._work(clock_rule, self.shard.read(*self._questions()))

    def claim(self, clock_rule: ClockRule) -> tuple[Commit, Work | None] | None:
        """None if another worker is settling this shard."""
        leased = self.shard.lease(self._state, *self._questions())
        return leased and (leased[0], self._work(clock_rule, leased[1]))

    def _questions(self) -> list[Command]:
        return [
            ("HGETALL", self.events.key),
            ("HGETALL", self.labels.key),
            ("HMGET", self._state, "forgotten"),
            ("LRANGE", self._wakes, 0, _WAKES_PER_STEP),
            *(("ZRANGE", self._key(agenda), 0, _DUE_PER_STEP, "WITHSCORES") for agenda in AGENDAS),
        ]

    def _work(self, clock_rule: ClockRule, replies: list[Any]) -> Work | None:
        events, labels, [forgotten], wakes, *agendas = replies
        label_positions = decode_positions(labels).values()
        clocks = clock_rule(decode_positions(events).values(), label_positions)
        readings = clocks.readings(self._intake.rules.grace)
        due = [
            (agenda, int.from_bytes(number))
            for agenda, listed in zip(AGENDAS, agendas, strict=True)
            for number, time in pairs(listed)
            if float(time) <= readings[agenda]
        ]
        if not wakes and not due:
            return None
        is_partial = len(wakes) > _WAKES_PER_STEP or len(due) > _DUE_PER_STEP
        # No window closes while a label for it may be among the wakes left over.
        due = due[:_DUE_PER_STEP] if len(wakes) <= _WAKES_PER_STEP else []
        lost = max((position.lost_until for position in label_positions), default=NEVER)
        return Work(
            clocks, max(lost, int(forgotten or NEVER)), list(map(_numbers, wakes[:_WAKES_PER_STEP])), due, is_partial
        )

    def load(self, numbers: Iterable[int]) -> tuple[dict[int, Block], dict[int, Marks]]:
        blocks: dict[int, Block] = {}
        marks: dict[int, Marks] = {}
        client, unpack = self.shard.client, self._intake.codec.unpack
        for page in pages(sorted(set(numbers)), _PAGE):
            fields = list(map(_pack, page))
            blocks |= {n: unpack(v) for n, v in zip(page, client.hmget(self._blocks, fields), strict=True) if v}
            marks |= {n: decode_marks(v) for n, v in zip(page, client.hmget(self._marks, fields), strict=True) if v}
        return blocks, marks

    def look_up(self, event_id: str) -> tuple[dict[int, Block], dict[int, Marks]]:
        """The blocks listed under an id."""
        return self.load(_numbers(self.shard.client.hget(self._index, self._intake.id_keys([event_id])) or b""))

    def record(self, commit: Commit, work: Work, settled: Settlement) -> None:
        if work.wakes:
            commit.call("LTRIM", self._wakes, len(work.wakes), -1)
        commit.put(self._marks, {_pack(n): msgspec.msgpack.encode(marks) for n, marks in settled.marks.items()})
        retired = list(map(_pack, settled.retired))
        for agenda in AGENDAS:
            dues = {_pack(number): due for (own, number), due in settled.dues.items() if own == agenda}
            key = self._key(agenda)
            commit.call("ZADD", key, *(x for number, due in dues.items() if due is not None for x in (due, number)))
            commit.call("ZREM", key, *retired, *(number for number, due in dues.items() if due is None))
        if leaving := settled.unlistings():
            args: list[Arg] = [part for number, keys in leaving.items() for part in (_pack(number), keys)]
            commit.step("unlist", [self._index], [len(leaving), *args])
        if retired:
            commit.call("HDEL", self._blocks, *retired)
            commit.call("HDEL", self._marks, *retired)
            commit.put(self._state, {"forgotten": max(settled.forgotten, work.forgotten)})
        commit.count(self.events.stage, settled.event_counts)
        commit.count(self.labels.stage, settled.label_counts)


def stored_bytes(parcels: Sequence[Parcel]) -> int:
    return sum(len(p.data) + _BYTES_PER_BLOCK + len(p.listed_under) // KEY_BYTES * _BYTES_PER_LISTING for p in parcels)


def _pack(number: int) -> bytes:
    return number.to_bytes(_NUMBER_BYTES)


def _numbers(packed: bytes) -> list[int]:
    return [int.from_bytes(packed[at : at + _NUMBER_BYTES]) for at in range(0, len(packed), _NUMBER_BYTES)]
