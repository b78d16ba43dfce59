"""Records annotators' votes, whether they come from a file, the API or Label Studio.

A vote is appended to the journal before it is acknowledged. From there it goes, in this order, to the queue and the
output (follower.py), to samples and the training log (services/publishing.py), and to models (worker/training.py).
"""

import threading
from collections import deque
from collections.abc import Collection, Sequence
from concurrent.futures import Future
from typing import Literal, NamedTuple

from streamsample.core import times
from streamsample.core.rows import LabelledRow, QueueRow, Vote, decode_rows, encode_rows
from streamsample.labelling.fold import JournalFold, entries_of_task
from streamsample.labelling.journal import AnnotatedItem, JournalEntry
from streamsample.services.queue.follower import JournalFollower
from streamsample.services.results import written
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
    """Records the votes on one task's items. Threads may share it; the writers of one session must share a `lock`."""

    def __init__(self, session: Session, task: str, lock: "threading.Lock | None" = None) -> None:
        self._session = session
        self._task = task
        self._lock = lock or threading.Lock()
        self._follower = JournalFollower(session, task)
        self.queue = self._follower.queue
        self.settings = self._follower.settings
        self._waiting: deque[tuple[_Request, Future[Result]]] = deque()
        self._follower.refresh()

    def record(self, votes: Sequence[ItemVote]) -> list[Result]:
        """Records votes. Those on expired items count too, since the work has been done."""
        requests = [_Request(item_id, vote, may_replace=True) for item_id, vote in votes]
        with self._lock:
            return self._record(requests, with_expired=True)

    def record_one(self, vote: ItemVote, may_replace: bool = True) -> Result:
        """Records a vote; with `may_replace`, even over a different one of its annotator's.

        Votes that arrive while the journal is being written share its next write.
        """
        result: Future[Result] = Future()
        self._waiting.append((_Request(*vote, may_replace), result))
        with self._lock:
            if not result.done():
                self._record_waiting()
        return result.result()

    def recall(self, item_id: str) -> AnnotatedItem | None:
        """Returns an item's votes as the journal has them, after any write that is under way. None if it expired."""
        with self._lock:
            self._follower.follow()
            return self._answers({item_id}, with_expired=False).get(item_id)

    def look_up(self, ids: set[str]) -> dict[str, AnnotatedItem]:
        """Returns the items that the queue has or once had, with their votes."""
        with self._lock:
            return self._answers(ids, with_expired=True)

    def ask_again(self, rows: Sequence[LabelledRow], limit: int) -> int:
        """Puts up to `limit` labelled events in the queue, unless they were asked again before. Returns how many."""
        now = times.iso(self._session.clock())
        reopening = Vote("reopen", None, None, "audit", now)
        with self._lock:
            known = self._answers({row.id for row in rows}, with_expired=True)
            answers = [known.get(row.id) or AnnotatedItem(row.id, _audit_item(row, now), []) for row in rows]
            entries = [answer.with_vote(reopening) for answer in answers if answer.is_changed_by(reopening)][:limit]
            self._append(entries)
        return len(entries)

    def refresh_queue(self) -> None:
        """Applies what others have written to the journal, and expires old items."""
        with self._lock:
            self._follower.refresh()

    def _record_waiting(self) -> None:
        waiting = [self._waiting.popleft() for _ in range(len(self._waiting))]
        requests, futures = zip(*waiting, strict=True)
        try:
            results = self._record(requests, with_expired=False)
        except Exception as error:
            for future in futures:
                future.set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)

    def _record(self, requests: Sequence[_Request], with_expired: bool) -> list[Result]:
        answers = self._answers({request.item_id for request in requests}, with_expired)
        excluded = self._session.config.tasks[self._task].exclude
        entries = []
        results = []
        for item_id, submitted, may_replace in requests:
            answer = answers.get(item_id)
            if answer is None:
                results.append(Result("no_such_item"))
                continue
            vote = answer.interpreted(submitted, self.settings.overlap)
            # Both forms are checked, so that a repeated vote is known however it was interpreted the first time.
            is_new = answer.is_changed_by(submitted) and answer.is_changed_by(vote)
            earlier = answer.current_vote_of(vote.annotator)
            if is_new and earlier and not may_replace:
                results.append(Result("would_replace", earlier))
                continue
            if is_new:
                answer = answer.with_vote(vote, self.settings.overlap)
                answers[item_id] = answer
                entries.append(answer)
            prevailing = answer.prevailing_over(vote.annotator, excluded)
            results.append(Result("recorded" if is_new else "already_known", prevailing))
        self._append(entries)
        return results

    def _append(self, entries: Sequence[AnnotatedItem]) -> None:
        if entries:
            self._session.output.write("journal", encode_rows(entries))
            self._follower.follow()

    def _answers(self, ids: set[str], with_expired: bool) -> dict[str, AnnotatedItem]:
        """Returns the items with their votes so far. Finding expired ones takes a read of the whole output."""
        answers = self.queue.answers_so_far(ids)
        missing = ids - answers.keys()
        if with_expired and missing:
            answers |= self._answers_in_output(missing)
        return answers

    def _answers_in_output(self, ids: Collection[str]) -> dict[str, AnnotatedItem]:
        items = decode_rows(written(self._session, "queue"), QueueRow)
        unanswered = {
            item.id: AnnotatedItem(item.id, item, []) for item in items if item.task == self._task and item.id in ids
        }
        entries = entries_of_task(self._task, decode_rows(self._session.output.read("journal"), JournalEntry))
        fold = JournalFold(self._task)
        fold.add(entry for entry in entries if entry.id in ids)
        return unanswered | fold.answers


def _audit_item(row: LabelledRow, now: str) -> QueueRow:
    return QueueRow(
        id=row.id,
        time=row.time,
        task=row.task,
        probability=None,
        uncertainty=None,
        confidence=None,
        model_version="audit",
        reason="audit",
        window=now,
        event=row.event,
    )
