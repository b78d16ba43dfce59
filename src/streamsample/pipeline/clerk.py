"""Takes annotators' votes, wherever they come from. A vote is in the journal before anyone is told so."""

import threading
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, Literal

from streamsample.labelling.journal import Answer, JournalEntry
from streamsample.pipeline.results import open_desk, written
from streamsample.pipeline.session import Session
from streamsample.records import times
from streamsample.records.rows import LabelledRow, QueueRow, Vote, decoded, lines

Ballot = tuple[str, Vote]  # an item's id, and a vote on it
Fate = Literal["recorded", "already_known", "no_such_item"]


class Clerk:
    """Threads may share it. The clerks of one session share its `lock`."""

    def __init__(self, session: Session, task: str, lock: "threading.Lock | None" = None) -> None:
        self._session, self._task, self._lock = session, task, lock or threading.Lock()
        self.desk = open_desk(session, task)
        self._waiting: deque[tuple[Ballot, Future[Fate]]] = deque()

    def record(self, ballots: Sequence[Ballot]) -> list[Fate]:
        """Also finds the items that have expired, by reading the output: a late answer has been paid for too."""
        with self._lock:
            return self._record(ballots, finds_expired=True)

    def record_one(self, ballot: Ballot) -> Fate:
        """Votes that arrive while the journal is being written share its next write."""
        fate: Future[Fate] = Future()
        self._waiting.append((ballot, fate))
        with self._lock:
            if not fate.done():
                ballots, fates = zip(*(self._waiting.popleft() for _ in range(len(self._waiting))), strict=True)
                try:
                    for own, result in zip(fates, self._record(ballots, finds_expired=False), strict=True):
                        own.set_result(result)
                except Exception as error:
                    for own in fates:
                        own.set_exception(error)
        return fate.result()

    def ask_again(self, rows: Sequence[LabelledRow], most: int) -> int:
        """Puts labelled events in the queue, each once at most. Returns how many."""
        vote, ids = Vote("reopen", None, None, "audit", now := times.iso(times.now())), {row.id for row in rows}
        unscored: dict[str, Any] = dict.fromkeys(["probability", "uncertainty", "confidence"]) | {
            "model_version": "audit"
        }
        with self._lock:
            known, entries = self._known(ids, finds_expired=True), []
            for row in rows:
                item = QueueRow(
                    id=row.id, time=row.time, task=row.task, reason="audit", window=now, event=row.event, **unscored
                )
                if (answer := known.get(row.id) or Answer(row.id, item, [])).is_news(vote):
                    entries.append(answer.with_vote(vote))
            self._write(entries[:most])
        return len(entries[:most])

    def keep_up(self) -> None:
        """What a running worker does for the queue anyway."""
        with self._lock:
            self.desk.follow_journal()
            self.desk.queue.expire(times.now())

    def _record(self, ballots: Sequence[Ballot], finds_expired: bool) -> list[Fate]:
        known = self._known({item_id for item_id, _ in ballots}, finds_expired)
        entries, fates = [], list[Fate]()
        for item_id, vote in ballots:
            if item_id not in known:
                fates.append("no_such_item")
            elif known[item_id].is_news(vote):
                known[item_id] = known[item_id].with_vote(vote)
                entries.append(known[item_id])
                fates.append("recorded")
            else:
                fates.append("already_known")
        self._write(entries)
        return fates

    def _write(self, entries: Sequence[Answer]) -> None:
        if entries:
            self._session.output.write("journal", lines(entries))
            self.desk.follow_journal()

    def _known(self, ids: set[str], finds_expired: bool) -> dict[str, Answer]:
        known = self.desk.queue.answers_so_far(ids)
        return known | self._from_output(ids - known.keys()) if finds_expired and ids - known.keys() else known

    def _from_output(self, ids: Collection[str]) -> dict[str, Answer]:
        items = decoded(written(self._session, "queue"), QueueRow)
        found = {item.id: Answer(item.id, item, []) for item in items if item.task == self._task and item.id in ids}
        for entry in decoded(self._session.output.read("journal"), JournalEntry):
            if isinstance(entry, Answer) and entry.item.task == self._task and entry.id in ids:
                found[entry.id] = entry.after(found.get(entry.id))
        return found
