"""Takes annotators' votes, wherever they come from. A vote is in the journal before anyone is told so."""

import threading
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NamedTuple

from streamsample.core import times
from streamsample.core.rows import LabelledRow, QueueRow, Vote, decoded, lines
from streamsample.labelling.journal import Answer, JournalEntry
from streamsample.services.results import open_queue, written
from streamsample.services.session import Session

ItemVote = tuple[str, Vote]  # an item's id, and a vote on it


class Result(NamedTuple):
    """What became of a vote."""

    status: Literal["recorded", "already_known", "no_such_item", "would_replace"]
    # With "would_replace", the annotator's earlier vote. Otherwise another's, if that gives the label instead.
    prevailing: Vote | None = None


class _Request(NamedTuple):
    item_id: str
    vote: Vote
    may_replace: bool


class AnnotationWriter:
    """Threads may share it. The clerks of one session share its `lock`."""

    def __init__(self, session: Session, task: str, lock: "threading.Lock | None" = None) -> None:
        self._session, self._task, self._lock = session, task, lock or threading.Lock()
        self.queue_manager = open_queue(session, task)
        self._excluded = session.config.tasks[task].exclude
        self._waiting: deque[tuple[_Request, Future[Result]]] = deque()

    def record(self, ballots: Sequence[ItemVote]) -> list[Result]:
        """Records votes. It finds expired items too, by reading the output: a late answer has been paid for."""
        requests = [_Request(item_id, vote, may_replace=True) for item_id, vote in ballots]
        with self._lock:
            return self._record(requests, finds_expired=True)

    def record_one(self, ballot: ItemVote, may_replace: bool = True) -> Result:
        """Records a vote; with `may_replace`, even over a different one of its annotator's.

        Votes that arrive while the journal is being written share its next write.
        """
        pending: Future[Result] = Future()
        self._waiting.append((_Request(*ballot, may_replace), pending))
        with self._lock:
            if not pending.done():
                requests, futures = zip(*(self._waiting.popleft() for _ in range(len(self._waiting))), strict=True)
                try:
                    for future, result in zip(futures, self._record(requests, finds_expired=False), strict=True):
                        future.set_result(result)
                except Exception as error:
                    for future in futures:
                        future.set_exception(error)
        return pending.result()

    def recall(self, item_id: str) -> Answer | None:
        """Returns an item's votes as the journal has them, after any write that is under way. None if it expired."""
        with self._lock:
            self.queue_manager.follow_journal()
            return self._known({item_id}, finds_expired=False).get(item_id)

    def look_up(self, ids: set[str]) -> dict[str, Answer]:
        """Returns the items that the queue has or once had, with their votes."""
        with self._lock:
            return self._known(ids, finds_expired=True)

    def ask_again(self, rows: Sequence[LabelledRow], most: int) -> int:
        """Puts labelled events in the queue, each once at most. Returns how many."""
        vote, ids = (
            Vote("reopen", None, None, "audit", now := times.iso(self._session.clock())),
            {row.id for row in rows},
        )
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
            self.queue_manager.follow_journal()
            self.queue_manager.queue.expire(self._session.clock())

    def _record(self, requests: Sequence[_Request], finds_expired: bool) -> list[Result]:
        known = self._known({request.item_id for request in requests}, finds_expired)
        overlap = self.queue_manager.settings.overlap
        entries = []
        results = []
        for item_id, given, may_replace in requests:
            if not (answer := known.get(item_id)):
                results.append(Result("no_such_item"))
                continue
            vote = answer.interpreted(given, overlap)
            # As given too, so that a repeated vote is known whichever way it was interpreted the first time.
            is_news = answer.is_news(given) and answer.is_news(vote)
            if is_news and not may_replace and (earlier := answer.last_word(vote.annotator)):
                results.append(Result("would_replace", earlier))
                continue
            if is_news:
                known[item_id] = answer.with_vote(vote, overlap)
                entries.append(known[item_id])
            prevailing = known[item_id].prevailing_over(vote.annotator, self._excluded)
            results.append(Result("recorded" if is_news else "already_known", prevailing))
        self._write(entries)
        return results

    def _write(self, entries: Sequence[Answer]) -> None:
        if entries:
            self._session.output.write("journal", lines(entries))
            self.queue_manager.follow_journal()

    def _known(self, ids: set[str], finds_expired: bool) -> dict[str, Answer]:
        known = self.queue_manager.queue.answers_so_far(ids)
        return known | self._from_output(ids - known.keys()) if finds_expired and ids - known.keys() else known

    def _from_output(self, ids: Collection[str]) -> dict[str, Answer]:
        items = decoded(written(self._session, "queue"), QueueRow)
        found = {item.id: Answer(item.id, item, []) for item in items if item.task == self._task and item.id in ids}
        for entry in decoded(self._session.output.read("journal"), JournalEntry):
            if isinstance(entry, Answer) and entry.item.task == self._task and entry.id in ids:
                found[entry.id] = entry.after(found.get(entry.id))
        return found
