"""A task's labelling queue, in the home shard. `lua/queue.lua` and `lua/claims.lua` describe the keys.

Events compete as *candidates* in the reservoir of their round. When the round closes, its picks become *items*. An
item is assigned to `overlap` annotators, and closes once they have all voted.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec

from streamsample.config.queues import Queue
from streamsample.core.rows import QueueRow, Vote
from streamsample.core.times import from_iso
from streamsample.core.values import pages
from streamsample.core.watermarks import NEVER
from streamsample.labelling.journal import AnnotatedItem, Pick
from streamsample.labelling.names import name_key
from streamsample.labelling.votes import opinions
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.outbox import outbox_key
from streamsample.store.reservoirs import Reservoirs
from streamsample.store.shards import Arg, Commit, Store

_PAGE_SIZE = 1000
_ASSIGNMENTS = "seats"  # the stored name of the assignments
# In the order in which `next_queue` in lua/queue.lua takes them.
_QUEUE_KEYS = ("items", "open", "closed", "expiry", "counts", _ASSIGNMENTS, "fresh", "started", "turns")
_decode_item = msgspec.json.Decoder(QueueRow).decode
_decode_answer = msgspec.json.Decoder(AnnotatedItem).decode


class Progress(msgspec.Struct, frozen=True):
    """How far a queue has come through its rounds and its journal. Each field is stored under its name.

    A round closes in two steps. It is sealed, so that no more candidates enter it. Then it is served: its picks are
    read back from the journal, and become items.
    """

    open_from: int = NEVER  # rounds that start before this are sealed
    served_until: int = NEVER  # rounds that start before this are served in full
    serving: int = NEVER  # the start of the round that was served last, in full or not
    last_rank: int = -1  # the rank of the last pick that was served in that round
    restored_until: int = NEVER  # events up to this time were offered to rounds that came back from the journal
    restored_at: int = NEVER  # the wall time at which the last of those rounds closed
    journal_offset: int = 0  # the next entry to read
    unordered_since: int = NEVER  # events from this time on have been coming in no order
    unordered_at: int = NEVER  # the wall time at which the last of those events came


class Tally(NamedTuple):
    """Totals over the events that were offered to one round. Each field is stored under its name."""

    events: int
    weight_sum: float
    confidence_sum: float  # of the production model
    confidence_count: int
    late: int  # the events that came after their own round had closed


class Claimed(NamedTuple):
    """The items that an annotator holds, and the size of the queue."""

    items: list[QueueRow]
    open: int
    done: int  # the items that annotators have closed


class QueueStore:
    """Reads and changes one task's queue. A method that takes a commit only adds to it; the others act at once."""

    def __init__(self, store: Store, task: str, settings: Queue) -> None:
        self.shard = store.home
        self.checkpoint = Checkpoint(stages.queue(task), store.home)
        self.candidates = Reservoirs(store.home, self.checkpoint.stage)  # one window per round
        self._client = store.client
        self._overlap = settings.overlap
        # Every Lua step of a queue starts with the queue's keys and `overlap`. Those about claims take more of both.
        self._queue_keys = [self._key(part) for part in _QUEUE_KEYS]
        self._claim_keys = [*self._queue_keys, self._key("holdings"), self._key("leases")]
        self._claim_args = [settings.overlap, settings.lease // 1000]

    def _key(self, part: str) -> str:
        return self.shard.key(self.checkpoint.stage, part)

    # Progress

    def progress(self) -> Progress:
        names = Progress.__struct_fields__
        values = self._client.hmget(self._key("state"), names)
        return Progress(**{name: int(value) for name, value in zip(names, values, strict=True) if value})

    def expect(self, commit: Commit, progress: Progress, *fields: str) -> None:
        """Makes the commit depend on these fields still being as they are in `progress`."""
        initial = Progress()
        for field in fields:
            value = getattr(progress, field)
            is_unset = value == getattr(initial, field)
            commit.expect(self._key("state"), field, None if is_unset else value)

    def advance(self, commit: Commit, old: Progress, new: Progress) -> None:
        """Stores the fields that differ, and makes the commit depend on their old values.

        So if two processes read the same journal entries, only one of their commits is applied.
        """
        changed = {name: value for name, value in msgspec.structs.asdict(new).items() if value != getattr(old, name)}
        self.expect(commit, old, *changed)
        commit.put(self._key("state"), changed)

    def note_disorder(self, commit: Commit, since: int, now: int) -> None:
        """Records that events from the time `since` on are coming in no order."""
        commit.put(self._key("state"), {"unordered_since": since, "unordered_at": now})

    # Rounds, each named by its start

    def add_to_tally(self, commit: Commit, start: int, tally: Tally) -> None:
        for name, increment in tally._asdict().items():
            commit.call("HINCRBYFLOAT", self._key("tallies"), f"{start}:{name}", increment)

    def tally(self, start: int) -> Tally:
        stored = self._client.hmget(self._key("tallies"), [f"{start}:{name}" for name in Tally._fields])
        events, weight_sum, confidence_sum, confidence_count, late = (float(value or 0) for value in stored)
        return Tally(round(events), weight_sum, confidence_sum, round(confidence_count), round(late))

    def drop_rounds(self, starts: Collection[int], before: int) -> None:
        """Deletes the candidates of rounds that start before `before`, and the tallies of those among `starts`."""
        commit = Commit(self.shard)
        names = (*Tally._fields, "flagged")
        fields = [f"{start}:{name}" for start in starts if start < before for name in names]
        commit.call("HDEL", self._key("tallies"), *fields)
        self.candidates.drop_windows(commit, before)
        commit.apply()

    # Opening and closing items

    def flag(self, commit: Commit, start: int, limit: int, expires: int, items: Sequence[QueueRow]) -> None:
        """Opens items without waiting for their round to close, up to `limit` of them per round."""
        keys = [*self._queue_keys, outbox_key(self.shard), self._key("tallies")]
        args: list[Arg] = [self._overlap, f"{start}:flagged", limit, expires, len(items)]
        for item in items:
            args += (item.id, msgspec.json.encode(item))
        commit.step("flag", keys, args, work=10 * len(items))

    def serve(self, commit: Commit, picks: Sequence[Pick], lifetime: int) -> None:
        """Opens the picks of closed rounds as items, and sends them to the output."""
        args: list[Arg] = [self._overlap, len(picks)]
        for pick in picks:
            args += (pick.id, msgspec.json.encode(pick.item), pick.place, pick.round.closed_at + lifetime)
        commit.step("serve", [*self._queue_keys, outbox_key(self.shard)], args)

    def close_observed(self, ids: Collection[str], expires: int) -> None:
        """Closes the items and candidates that have got a label from feedback."""
        self.shard.run("close_observed", self._queue_keys, [self._overlap, expires, len(ids), *ids])

    def expire(self, now: int) -> None:
        """Deletes the items that have expired, with their answers."""
        keys = [*self._queue_keys, self._key("answers")]
        while self.shard.run("expire_items", keys, [self._overlap, now, _PAGE_SIZE]) == _PAGE_SIZE:
            pass

    # Assignments

    def claim(self, annotator: str, count: int = 1, whole: bool = False) -> Claimed:
        """Renews an annotator's lease, assigns them items until they hold `count`, and returns those.

        With `whole`, the new items are assigned to nobody else, whatever `overlap` is.
        """
        args: list[Arg] = [*self._claim_args, name_key(annotator), count, int(whole)]
        while True:
            is_cut_short, rows, open_count, done_count = self.shard.run("claim", self._claim_keys, args)
            if not is_cut_short:
                return Claimed(list(map(_decode_item, rows)), open_count, done_count)

    def release(self, annotator: str) -> None:
        """Gives back the items that an annotator holds."""
        self.shard.run("release", self._claim_keys, [*self._claim_args, name_key(annotator)])

    def apply_votes(self, commit: Commit, votes: Sequence[tuple[AnnotatedItem, Vote]], lifetime: int) -> None:
        """Applies votes to their items' assignments, which may close or reopen the items.

        Each vote comes with its item's answer as of that vote.
        """
        for answer, vote in votes:
            expires = from_iso(vote.time) + lifetime
            args: list[Arg]
            if vote.action == "reopen":
                args = [self._overlap, answer.id, msgspec.json.encode(answer.item), expires]
                commit.step("reopen", [*self._queue_keys, outbox_key(self.shard)], args)
            else:
                is_undo = vote.action == "undo"
                outcome = "answered" if opinions(answer.votes) else "skipped"
                args = [*self._claim_args, answer.id, name_key(vote.annotator), int(is_undo), outcome, expires]
                commit.step("vote", self._claim_keys, args)

    def migrate_annotator_names(self) -> None:
        """Migrates assignments that are stored under a name as it was spelled to its `name_key`, once per queue."""
        if self._client.hexists(self._key("state"), "names"):
            return
        for name in map(bytes.decode, self._client.hkeys(self._key("holdings"))):
            if name != name_key(name):
                self.shard.run("release", self._claim_keys, [*self._claim_args, name])
        renames = (
            (item_id, name, name_key(name))
            for item_id, assignments in self._scan_assignments()
            for name in msgspec.msgpack.decode(assignments)
            if name != name_key(name)
        )
        for page in pages(renames, _PAGE_SIZE):
            args: list[Any] = [self._overlap, len(page), *chain.from_iterable(page)]
            self.shard.run("rename_annotators", self._queue_keys, args)
        self.shard.set_field(self._key("state"), "names", "folded")

    def apply_overlap(self) -> None:
        """Applies a changed `overlap` to the assigned items. A lower one closes those that now have enough votes."""
        stored_overlap = int(self._client.hget(self._key("state"), "overlap") or 0)
        if stored_overlap == self._overlap:
            return
        item_ids = (item_id for item_id, _ in self._scan_assignments())
        for page in pages(item_ids, _PAGE_SIZE):
            self.shard.run("apply_overlap", self._queue_keys, [self._overlap, len(page), *page])
        self.shard.set_field(self._key("state"), "overlap", self._overlap)

    def _scan_assignments(self) -> Iterator[tuple[bytes, bytes]]:
        yield from self._client.hscan_iter(self._key(_ASSIGNMENTS), count=_PAGE_SIZE)

    # Items and answers

    def depth(self) -> tuple[int, int]:
        """Returns how many items are open, and how many of those are fully assigned."""
        open_count, unassigned, partly_assigned = self.shard.read(
            ("ZCARD", self._key("open")), ("ZCARD", self._key("fresh")), ("ZCARD", self._key("started"))
        )
        return open_count, open_count - unassigned - partly_assigned

    def outcome(self, item_id: str) -> str | None:
        """Returns how an item was closed, or None if it was not."""
        outcome = self._client.hget(self._key("closed"), item_id)
        return outcome.decode() if outcome else None

    def closed_ids(self, ids: Iterable[str]) -> set[str]:
        """Returns the ids of those items and candidates that need no more answers."""
        return {item_id for item_id, _ in self._fetch("closed", ids)}

    def open_items(self, limit: int | None = None) -> list[QueueRow]:
        """Returns the open items, in serving order."""
        last_rank = -1 if limit is None else limit
        ids = self._client.zrange(self._key("open"), 0, last_rank)[:limit]
        return list(self.items(item_id.decode() for item_id in ids).values())

    def items(self, ids: Iterable[str]) -> dict[str, QueueRow]:
        """Returns the items with these ids, whether open or closed. Unknown and expired ones are left out."""
        return {item_id: _decode_item(row) for item_id, row in self._fetch("items", ids)}

    def answers(self, ids: Iterable[str]) -> dict[str, AnnotatedItem]:
        """Returns the answers of those items that have a vote."""
        return {item_id: _decode_answer(answer) for item_id, answer in self._fetch("answers", ids)}

    def answers_so_far(self, ids: Collection[str]) -> dict[str, AnnotatedItem]:
        """Returns the answers of these items. An item with no vote yet gets an empty answer."""
        answers = {}
        for page in pages(ids, _PAGE_SIZE):
            stored_answers, stored_items = self.shard.read(
                ("HMGET", self._key("answers"), *page), ("HMGET", self._key("items"), *page)
            )
            for item_id, answer, item in zip(page, stored_answers, stored_items, strict=True):
                if answer:
                    answers[item_id] = _decode_answer(answer)
                elif item:
                    answers[item_id] = AnnotatedItem(item_id, _decode_item(item), [])
        return answers

    def save_answers(self, commit: Commit, answers: Mapping[str, AnnotatedItem]) -> None:
        """Stores answers, by their items' ids."""
        commit.put(self._key("answers"), {item_id: msgspec.json.encode(answer) for item_id, answer in answers.items()})

    def _fetch(self, part: str, ids: Iterable[str]) -> Iterator[tuple[str, Any]]:
        """Yields each of the ids that one of the queue's hashes has, with its value."""
        for page in pages(ids, _PAGE_SIZE):
            for item_id, value in zip(page, self._client.hmget(self._key(part), page), strict=True):
                if value:
                    yield item_id, value
