"""A task's labelling queue, in the home shard. lua/queue.lua and lua/claims.lua have the layout."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from streamsample.config.queues import Queue
from streamsample.core.rows import QueueRow, Vote
from streamsample.core.times import from_iso
from streamsample.core.values import pages
from streamsample.core.watermarks import NEVER
from streamsample.labelling.journal import Answer, Pick
from streamsample.labelling.names import name_key
from streamsample.labelling.votes import opinions
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.outbox import outbox_key
from streamsample.store.reservoirs import Reservoirs
from streamsample.store.shards import Arg, Commit, Store

_PAGE = 1000
_PARTS = ("items", "open", "closed", "expiry", "counts", "seats", "fresh", "started", "turns")
_decode_item = msgspec.json.Decoder(QueueRow).decode
_decode_answer = msgspec.json.Decoder(Answer).decode


class Progress(msgspec.Struct, frozen=True):
    """Two small steps apart: a round is sealed, so that nothing more enters it, and then served."""

    open_from: int = NEVER  # rounds that start before this are sealed
    served_until: int = NEVER  # rounds that start before this are served whole
    serving: int = NEVER  # the start of the round served last, whole or not
    last_rank: int = -1  # in that round
    restored_until: int = NEVER  # events up to this time were offered to rounds that came back from the journal
    restored_at: int = NEVER  # the wall time at which the last of those closed
    journal_offset: int = 0
    unordered_since: int = NEVER  # events from this time on have been coming in no order
    unordered_at: int = NEVER  # the wall time at which the last of them came


class Tally(NamedTuple):
    events: int
    weight_sum: float
    confidence_sum: float
    confidence_count: int
    late: int


class Claimed(NamedTuple):
    items: list[QueueRow]
    open: int
    done: int  # items that people have closed


class QueueStore:
    def __init__(self, store: Store, task: str, settings: Queue) -> None:
        self.shard, self._client = store.home, store.client
        self.checkpoint = Checkpoint(stages.queue(task), store.home)
        self.candidates = Reservoirs(store.home, self.checkpoint.stage)
        self._keys = [self._key(part) for part in _PARTS]
        self._claim_keys = [*self._keys, self._key("holdings"), self._key("leases")]
        self._overlap, self._claim_args = settings.overlap, [settings.overlap, settings.lease // 1000]

    def _key(self, part: str) -> str:
        return self.shard.key(self.checkpoint.stage, part)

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

    def note_disorder(self, commit: Commit, since: int, now: int) -> None:
        commit.put(self._key("state"), {"unordered_since": since, "unordered_at": now})

    def add_to_tally(self, commit: Commit, start: int, tally: Tally) -> None:
        for name in Tally._fields:
            commit.call("HINCRBYFLOAT", self._key("tallies"), f"{start}:{name}", getattr(tally, name))

    def tally(self, start: int) -> Tally:
        stored = self._client.hmget(self._key("tallies"), [f"{start}:{name}" for name in Tally._fields])
        events, weight, confidence, count, late = (float(value or 0) for value in stored)
        return Tally(round(events), weight, confidence, round(count), round(late))

    def drop_rounds(self, starts: Collection[int], before: int) -> None:
        commit = Commit(self.shard)
        fields = (f"{start}:{name}" for start in starts if start < before for name in (*Tally._fields, "flagged"))
        commit.call("HDEL", self._key("tallies"), *fields)
        self.candidates.drop_windows(commit, before)
        commit.apply()

    def flag(self, commit: Commit, start: int, limit: int, expires: int, items: Sequence[QueueRow]) -> None:
        keys = [*self._keys, outbox_key(self.shard), self._key("tallies")]
        rows: list[Arg] = [part for item in items for part in (item.id, msgspec.json.encode(item))]
        args: list[Arg] = [self._overlap, f"{start}:flagged", limit, expires, len(items), *rows]
        commit.step("flag", keys, args, 10 * len(items))

    def serve(self, commit: Commit, picks: Sequence[Pick], lifetime: int) -> None:
        args: list[Arg] = [self._overlap, len(picks)]
        for pick in picks:
            args += (pick.id, msgspec.json.encode(pick.item), pick.place, pick.round.closed_at + lifetime)
        commit.step("serve", [*self._keys, outbox_key(self.shard)], args)

    def close_observed(self, ids: Collection[str], expires: int) -> None:
        self.shard.run("close_observed", self._keys, [self._overlap, expires, len(ids), *ids])

    def claim(self, annotator: str, count: int = 1, whole: bool = False) -> Claimed:
        """What the annotator holds, topped up to `count`, on a new lease. `whole` items go to nobody else."""
        while True:
            args: list[Arg] = [*self._claim_args, name_key(annotator), count, int(whole)]
            is_cut_short, rows, *depth = self.shard.run("claim", self._claim_keys, args)
            if not is_cut_short:
                return Claimed(list(map(_decode_item, rows)), *depth)

    def release(self, annotator: str) -> None:
        self.shard.run("release", self._claim_keys, [*self._claim_args, name_key(annotator)])

    def seat(self, commit: Commit, votes: Sequence[tuple[Answer, Vote]], lifetime: int) -> None:
        """Each vote, with its item's answer as of then, takes or frees a seat."""
        for answer, vote in votes:
            expires, outcome = from_iso(vote.time) + lifetime, "answered" if opinions(answer.votes) else "skipped"
            if vote.action == "reopen":
                args: list[Arg] = [self._overlap, answer.id, msgspec.json.encode(answer.item), expires]
                commit.step("reopen", [*self._keys, outbox_key(self.shard)], args)
            else:
                args = [
                    *self._claim_args,
                    answer.id,
                    name_key(vote.annotator),
                    int(vote.action == "undo"),
                    outcome,
                    expires,
                ]
                commit.step("vote", self._claim_keys, args)

    def fold_names(self) -> None:
        """Moves the seats that are stored under a name as it was spelled to its `name_key`, once per queue."""
        if self._client.hexists(self._key("state"), "names"):
            return
        for stored in self._client.hkeys(self._key("holdings")):
            if (name := stored.decode()) != name_key(name):
                self.shard.run("release", self._claim_keys, [*self._claim_args, name])
        moves = (
            (item_id, name, name_key(name))
            for item_id, seats in self._client.hscan_iter(self._key("seats"), count=_PAGE)
            for name in msgspec.msgpack.decode(seats)
            if name != name_key(name)
        )
        for page in pages(moves, _PAGE):
            parts = [part for move in page for part in move]
            self.shard.run("rename_seats", self._keys, [self._overlap, len(page), *parts])
        self.shard.set_field(self._key("state"), "names", "folded")

    def fit_overlap(self) -> None:
        """Closes the items that a lower `overlap` than before leaves with answers enough."""
        if int(self._client.hget(self._key("state"), "overlap") or 0) != self._overlap:
            for page in pages(
                (item_id for item_id, _ in self._client.hscan_iter(self._key("seats"), count=_PAGE)), _PAGE
            ):
                self.shard.run("reseat", self._keys, [self._overlap, len(page), *page])
            self.shard.set_field(self._key("state"), "overlap", self._overlap)

    def expire(self, now: int) -> None:
        while self.shard.run("expire_items", [*self._keys, self._key("answers")], [self._overlap, now, _PAGE]) == _PAGE:
            pass

    def depth(self) -> tuple[int, int]:
        """How many items are open, and how many of those have no free seat."""
        every, fresh, started = self.shard.read(*(("ZCARD", self._key(part)) for part in ("open", "fresh", "started")))
        return every, every - fresh - started

    def outcome(self, item_id: str) -> str | None:
        """How it was closed."""
        return next((outcome.decode() for _, outcome in self._fetch("closed", [item_id])), None)

    def are_closed(self, ids: Iterable[str]) -> set[str]:
        """Those of the items and candidates that need no more answers."""
        return {item_id for item_id, _ in self._fetch("closed", ids)}

    def open_items(self, limit: int | None = None) -> list[QueueRow]:
        ids = self._client.zrange(self._key("open"), 0, -1 if limit is None else limit)[:limit]
        return list(self.items(item_id.decode() for item_id in ids).values())

    def items(self, ids: Iterable[str]) -> dict[str, QueueRow]:
        return {item_id: _decode_item(row) for item_id, row in self._fetch("items", ids)}

    def answers(self, ids: Iterable[str]) -> dict[str, Answer]:
        return {item_id: _decode_answer(answer) for item_id, answer in self._fetch("answers", ids)}

    def answers_so_far(self, ids: Collection[str]) -> dict[str, Answer]:
        """Also for the items that have no vote yet."""
        found = {}
        for page in pages(ids, _PAGE):
            replies = self.shard.read(*(("HMGET", self._key(part), *page) for part in ("answers", "items")))
            for item_id, answer, item in zip(page, *replies, strict=True):
                if answer or item:
                    found[item_id] = _decode_answer(answer) if answer else Answer(item_id, _decode_item(item), [])
        return found

    def keep_answers(self, commit: Commit, answers: Mapping[str, Answer]) -> None:
        commit.put(self._key("answers"), {id_: msgspec.json.encode(answer) for id_, answer in answers.items()})

    def _fetch(self, part: str, ids: Iterable[str]) -> Iterator[tuple[str, Any]]:
        for page in pages(ids, _PAGE):
            yield from ((i, v) for i, v in zip(page, self._client.hmget(self._key(part), page), strict=True) if v)
