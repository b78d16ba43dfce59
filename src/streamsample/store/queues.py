"""A task's labelling queue, in the home shard. lua/queue.lua has the layout."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from streamsample.joining.clocks import NEVER
from streamsample.labelling.journal import Answer, Pick
from streamsample.records.rows import QueueRow
from streamsample.store.outbox import outbox_key
from streamsample.store.positions import Track
from streamsample.store.reservoirs import Reservoirs
from streamsample.store.shards import Arg, Commit, Store

_PAGE = 1000
_decode_item = msgspec.json.Decoder(QueueRow).decode
_decode_answer = msgspec.json.Decoder(Answer).decode


class Progress(msgspec.Struct, frozen=True):
    """Two small steps apart: a round is sealed, so that nothing more enters it, and then served."""

    open_from: int = NEVER  # rounds that start before this are sealed
    served_until: int = NEVER  # rounds that start before this are served whole
    serving: int = NEVER  # the start of the round served last, whole or not
    last_rank: int = -1  # in that round
    journal_offset: int = 0


class Tally(NamedTuple):
    events: int
    confidence_sum: float
    confidence_count: int


class QueueStore:
    def __init__(self, store: Store, task: str) -> None:
        self.shard, self._client = store.home, store.client
        self.track = Track(f"queue:{task}", store.home)
        self.candidates = Reservoirs(store.home, self.track.stage)
        self._keys = [self._key(part) for part in ("items", "open", "closed", "expiry", "counts")]

    def _key(self, part: str) -> str:
        return self.shard.key(self.track.stage, part)

    def progress(self) -> Progress:
        stored = self._client.hmget(self._key("state"), Progress.__struct_fields__)
        return Progress(**{name: int(v) for name, v in zip(Progress.__struct_fields__, stored, strict=True) if v})

    def expect(self, commit: Commit, progress: Progress, *fields: str) -> None:
        for field in fields:
            value = getattr(progress, field)
            commit.expect(self._key("state"), field, None if value == getattr(Progress(), field) else value)

    def advance(self, commit: Commit, old: Progress, new: Progress) -> None:
        changed = {f: getattr(new, f) for f in Progress.__struct_fields__ if getattr(new, f) != getattr(old, f)}
        self.expect(commit, old, *changed)
        commit.put(self._key("state"), changed)

    def add_to_tally(self, commit: Commit, start: int, tally: Tally) -> None:
        for name in Tally._fields:
            commit.call("HINCRBYFLOAT", self._key("tallies"), f"{start}:{name}", getattr(tally, name))

    def tally(self, start: int) -> Tally:
        stored = self._client.hmget(self._key("tallies"), [f"{start}:{name}" for name in Tally._fields])
        events, total, count = (float(value or 0) for value in stored)
        return Tally(round(events), total, round(count))

    def drop_rounds(self, starts: Collection[int], before: int) -> None:
        commit = Commit(self.shard)
        fields = (f"{start}:{name}" for start in starts if start < before for name in (*Tally._fields, "flagged"))
        commit.call("HDEL", self._key("tallies"), *fields)
        self.candidates.drop_windows(commit, before)
        commit.apply()

    def flag(self, commit: Commit, start: int, limit: int, expires: int, items: Sequence[QueueRow]) -> None:
        keys = [*self._keys, outbox_key(self.shard), self._key("tallies")]
        rows: list[Arg] = [part for item in items for part in (item.id, msgspec.json.encode(item))]
        commit.step("flag", keys, [f"{start}:flagged", limit, expires, len(items), *rows], 10 * len(items))

    def serve(self, commit: Commit, picks: Sequence[Pick], lifetime: int) -> None:
        """An item's place is how far through its round it is, which interleaves the open rounds."""
        args: list[Arg] = [len(picks)]
        for pick in picks:
            place = (pick.rank + 0.5) / pick.round.size
            args += (pick.id, msgspec.json.encode(pick.item), place, pick.round.closed_at + lifetime)
        commit.step("serve", [*self._keys, outbox_key(self.shard)], args)

    def close(self, commit: Commit, ids: Collection[str], outcome: str, expires: int) -> None:
        commit.step("close_items", self._keys, [outcome, expires, len(ids), *ids])

    def expire(self, now: int) -> None:
        while self.shard.run("expire_items", [*self._keys, self._key("answers")], [now, _PAGE]) == _PAGE:
            pass

    def open_count(self) -> int:
        return int(self._client.zcard(self._key("open")))

    def is_open(self, item_id: str) -> bool:
        return self._client.zscore(self._key("open"), item_id) is not None

    def open_items(self) -> Iterator[QueueRow]:
        ids = [item_id.decode() for item_id in self._client.zrange(self._key("open"), 0, -1)]
        return iter(self.items(ids).values())

    def items(self, ids: Iterable[str]) -> dict[str, QueueRow]:
        return {item_id: _decode_item(row) for item_id, row in self._fetch("items", ids)}

    def answers(self, ids: Iterable[str]) -> dict[str, Answer]:
        return {item_id: _decode_answer(answer) for item_id, answer in self._fetch("answers", ids)}

    def keep_answers(self, commit: Commit, answers: Mapping[str, Answer]) -> None:
        commit.put(self._key("answers"), {id_: msgspec.json.encode(answer) for id_, answer in answers.items()})

    def _fetch(self, part: str, ids: Iterable[str]) -> Iterator[tuple[str, Any]]:
        listed = list(ids)
        for start in range(0, len(listed), _PAGE):
            page = listed[start : start + _PAGE]
            yield from ((i, v) for i, v in zip(page, self._client.hmget(self._key(part), page), strict=True) if v)
