"""Applies the journal to a task's queue in Redis.

Picks and answers are written to the journal first, and reach Redis only from there. So the journal's order decides
between writers, and whatever Redis loses is read back from the journal.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from streamsample.config.pipeline import Config
from streamsample.core import times
from streamsample.core.rows import decode_rows
from streamsample.errors import StaleCommitError
from streamsample.joining.matching import Change
from streamsample.labelling.fold import JournalFold, entries_of_task
from streamsample.labelling.journal import AnnotatedItem, JournalEntry, Pick
from streamsample.labelling.rounds import Schedule
from streamsample.services.session import Session
from streamsample.store import outbox
from streamsample.store.queues import Progress, QueueStore
from streamsample.store.shards import Commit
from streamsample.store.unpublished_answers import UnpublishedAnswers


def schedule_of(config: Config, task: str) -> Schedule:
    return Schedule.of(config.queue(task), config.events.is_row_ordered())


class JournalFollower:
    """Any number of processes may follow at once. Each commit depends on the journal offset that it began from."""

    def __init__(self, session: Session, task: str) -> None:
        self._session = session
        self._task = task
        self.settings = session.config.queue(task)
        self.schedule = schedule_of(session.config, task)
        # How long to remember that an event has a label. That may be known a whole round before it becomes an item.
        self.label_lifetime = self.schedule.length + self.settings.expire
        self._unpublished = UnpublishedAnswers(session.store, task)
        self.queue = QueueStore(session.store, task, self.settings)
        self.queue.migrate_annotator_names()
        self.queue.apply_overlap()

    def refresh(self) -> None:
        """Follows the journal to its end, and removes the items that have expired."""
        self.follow()
        self.queue.expire(self._session.clock())

    def follow(self) -> None:
        """Applies the journal's entries that Redis has not had yet."""
        while True:
            progress = self.queue.progress()
            lines, offset, is_at_end = self._session.output.journal_after(progress.journal_offset)
            if offset == progress.journal_offset:
                return
            entries = list(entries_of_task(self._task, decode_rows(lines, JournalEntry)))
            with suppress(StaleCommitError):
                self._apply(entries, progress, offset)
                if is_at_end:
                    return

    def _apply(self, entries: Sequence[Pick | AnnotatedItem], progress: Progress, offset: int) -> None:
        """Queues the new picks, records the new votes and writes their rows, in one commit."""
        stored_answers = self.queue.answers({entry.id for entry in entries})
        answered_items = self.queue.items({entry.id for entry in entries if isinstance(entry, AnnotatedItem)})
        probabilities = {item_id: item.probability for item_id, item in answered_items.items()}
        last_pick = (progress.serving, progress.last_rank)  # its round's start, and its rank
        fold = JournalFold(self._task, last_pick, stored_answers, probabilities)
        added = fold.add(entries)
        changed = {item_id: answer for item_id, answer in fold.answers.items() if answer != stored_answers.get(item_id)}

        before = _before_first_entries(entries) | stored_answers
        rows = []
        changes = []
        for item_id, answer in changed.items():
            change = Change(times.from_iso(answer.item.time), before[item_id].row(), answer.row())
            if (change.before or change.after) and (row := answer.row_or_withdrawal()):
                rows.append(row)
                changes.append(change)

        commit = Commit(self.queue.shard)
        self.queue.serve(commit, added.picks, self.settings.expire)
        self.queue.save_answers(commit, changed)
        self.queue.apply_votes(commit, added.votes, self.label_lifetime)
        outbox.send(commit, "labelled", rows)
        self._unpublished.add(commit, offset, changes)
        round_start, rank = fold.last_pick
        reached = replace(_after_rounds(entries, progress), serving=round_start, last_rank=rank, journal_offset=offset)
        self.queue.advance(commit, progress, reached)
        commit.apply()


def _before_first_entries(entries: Sequence[Pick | AnnotatedItem]) -> dict[str, AnnotatedItem]:
    """Returns each answered item as it was before these entries. An expired one has votes that Redis has forgotten."""
    return {
        entry.id: replace(entry, votes=entry.votes[:-1])
        for entry in reversed(entries)
        if isinstance(entry, AnnotatedItem)
    }


def _after_rounds(entries: Sequence[Pick | AnnotatedItem], progress: Progress) -> Progress:
    """Returns the progress with the entries' rounds marked as sealed and, where their last pick has come, as served."""
    for pick in entries:
        if not isinstance(pick, Pick):
            continue
        closed = pick.round
        if closed.end > progress.open_from:  # Redis never sealed this round, so it has lost it, and its checkpoints
            progress = replace(
                progress, open_from=closed.end, restored_until=closed.newest, restored_at=closed.closed_at
            )
        if pick.rank + 1 == closed.size and closed.end > progress.served_until:
            progress = replace(progress, served_until=closed.end)
    return progress
