"""Runs a task's queue. Closed rounds and answers are written to the journal, and reach Redis only from there.

So the first journal entry wins, whoever wrote it, and whatever Redis loses is read back from the journal.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import msgspec
import numpy as np
from msgspec.structs import replace

from streamsample.config.pipeline import Config
from streamsample.core import times, watermarks
from streamsample.core.rows import ANSWER, QueueRow, Vote, decoded, lines, withdrawn
from streamsample.core.watermarks import Position
from streamsample.errors import StaleCommitError
from streamsample.joining.matching import Change
from streamsample.labelling.journal import Answer, JournalEntry, Pick, Round
from streamsample.labelling.rounds import Schedule
from streamsample.labelling.votes import standing
from streamsample.services.publishing import LabelPublisher
from streamsample.store import outbox
from streamsample.store.queues import Progress, QueueStore
from streamsample.store.shards import Commit, Store
from streamsample.transport.base import Output

_ROUNDS_PER_STEP = 100
_WAIT_FOR_UNORDERED = 30 * times.SECOND
_decode_item = msgspec.json.Decoder(QueueRow).decode


class QueueManager:
    def __init__(self, config: Config, task: str, store: Store, output: Output, publisher: LabelPublisher) -> None:
        settings = config.queue(task)
        self.task, self.settings = task, settings
        self.schedule = Schedule.of(settings, config.events.is_row_ordered())
        self.queue = QueueStore(store, task, settings)
        self._output, self._publisher = output, publisher
        self._lifetime = self.schedule.length + settings.expire  # of a label's trace, which may precede its item
        self.queue.fold_names()
        self.queue.fit_overlap()
        self._events_end = config.events.path is not None

    def close_rounds(self, is_ending: bool = False) -> bool:
        """Seal, journal and serve the rounds that are over. Returns whether there were any.

        While events come in no order of time, their rounds wait for the rest, unless the run `is_ending`.
        """
        positions = self.queue.checkpoint.read().values()
        starts = [start for start, _ in self.queue.candidates.cells(limit=_ROUNDS_PER_STEP)]
        over = [start for start in starts if self._is_over(start, positions)]
        if (
            over
            and not is_ending
            and self.queue.shard.store.clock() < (progress := self.queue.progress()).unordered_at + _WAIT_FOR_UNORDERED
        ):
            over = [start for start in over if self.schedule.end(start) <= progress.unordered_since]
        if not over:
            return False
        self.follow_journal()
        progress, end, newest = self.queue.progress(), self.schedule.end(over[-1]), watermarks.newest(positions)
        with suppress(StaleCommitError):
            commit = Commit(self.queue.shard)
            self.queue.advance(commit, progress, replace(progress, open_from=max(end, progress.open_from)))
            commit.apply()
            picks = [pick for start in over if start >= progress.served_until for pick in self._draw(start, newest)]
            # If these rounds have been served meanwhile, their candidates were going as they were read.
            if picks and self.queue.progress().served_until == progress.served_until:
                self._output.write("journal", lines(picks))
            self.follow_journal()
            self.queue.drop_rounds(over, self.queue.progress().served_until)
        return True

    def follow_journal(self) -> None:
        while True:
            progress = self.queue.progress()
            rows, offset, is_all = self._output.journal_after(progress.journal_offset)
            if offset == progress.journal_offset:
                return
            entries = [
                entry
                for entry in decoded(rows, JournalEntry)
                if isinstance(entry, Pick | Answer) and entry.item.task == self.task
            ]
            commit = Commit(self.queue.shard)
            picks, served = _first_picks(entries, progress)
            self.queue.serve(commit, picks, self.settings.expire)
            self._record_answers(commit, picks, [entry for entry in entries if isinstance(entry, Answer)])
            self.queue.advance(commit, progress, replace(served, journal_offset=offset))
            with suppress(StaleCommitError):
                commit.apply()
                if is_all:
                    return

    def close_observed(self, events: Sequence[tuple[str, int]]) -> None:
        """A natural label answers its item, or keeps its event from becoming one."""
        ids = [event_id for event_id, _ in events]
        moments = np.array([time for _, time in events])
        own = self.schedule.starts(moments, watermarks.NEVER).tolist()
        places = {((start, 0), event_id) for start, event_id in zip(own, ids, strict=True)}
        for cell in self.queue.candidates.cells(limit=1):  # where the latecomers to earlier rounds are
            places |= {(cell, event_id) for start, event_id in zip(own, ids, strict=True) if start < cell[0]}
        # Candidates first: they become items, never the other way round.
        listed = list(places)
        found = {place[1] for place, held in zip(listed, self.queue.candidates.holds(listed), strict=True) if held}
        if found := found | self.queue.items(ids).keys():
            self.queue.close_observed(found, self.queue.shard.store.clock() + self._lifetime)

    def _is_over(self, start: int, positions: Collection[Position]) -> bool:
        end = self.schedule.end(start)
        is_read = all(position.lag == 0 for position in positions)
        if self.schedule.by_arrival:
            return is_read and start <= self.queue.shard.store.clock()
        if end <= watermarks.source_watermark(positions):
            return True
        nothing_follows = is_read if self._events_end else end <= watermarks.confirmed(positions)
        newest = watermarks.newest(positions)
        if not nothing_follows or start <= newest:
            return nothing_follows
        # The round has only late events, and closing it spends the budget of events that are yet to come. That is
        # worth it for a full round of them, for one period at most, and never ahead of the wall clock.
        may_borrow = start <= newest + self.schedule.budget.period and end <= self.queue.shard.store.clock()
        return may_borrow and self.queue.tally(start).late >= self.schedule.size(start)

    def _draw(self, start: int, newest: int) -> Iterator[Pick]:
        _, candidates = next(self.queue.candidates.read([(start, 0)]))
        drawn, tally = candidates.trimmed(self.schedule.size(start)), self.queue.tally(start)
        threshold = drawn.threshold if math.isfinite(drawn.threshold) else None
        end, size = self.schedule.end(start), len(drawn.entries)
        closed = Round(
            start, end, size, threshold, closed_at=self.queue.shard.store.clock(), newest=newest, **tally._asdict()
        )
        for rank, entry in enumerate(drawn.entries):
            item = replace(_decode_item(entry.body), reason="round", probability=drawn.probability(entry))
            yield Pick(entry.id, closed, rank, entry.key, entry.log_weight, item)

    def _record_answers(self, commit: Commit, picks: Sequence[Pick], given: Sequence[Answer]) -> None:
        before = self.queue.answers({pick.id for pick in picks} | {answer.id for answer in given})
        after: dict[str, Answer] = {}
        votes: list[tuple[Answer, Vote]] = []
        for answer in given:
            known = after.get(answer.id) or before.get(answer.id)
            if known is None:  # the item may have had earlier votes, and have expired since
                known = before[answer.id] = replace(answer, votes=answer.votes[:-1])
                votes += ((known, vote) for vote in standing(known.votes))
            if (merged := answer.after(known)) is not known:
                after[answer.id] = merged
                votes.append((merged, merged.votes[-1]))
        # A flagged item gets its probability when its round picks it, which may be after it was answered.
        flagged = [item_id for item_id, answer in after.items() if answer.item.probability is None]
        items = self.queue.items(flagged) | {pick.id: pick.item for pick in picks}
        for item_id, answer in (before | after).items():
            if answer.item.probability is None and item_id in items and items[item_id].probability:
                after[item_id] = replace(answer, item=items[item_id])
        changes, rows = [], []
        for item_id, answer in after.items():
            old, new = before[item_id].row(), answer.row()
            if row := new or (old and replace(withdrawn(old), revision=len(answer.votes), votes=answer.votes)):
                rows.append(row)
                changes.append(Change(times.from_iso(row.time), old, new))
        self.queue.keep_answers(commit, after)
        self.queue.seat(commit, votes, self._lifetime)
        outbox.send(commit, "labelled", rows)
        self._publisher.publish(commit, ANSWER, changes)


def _first_picks(entries: Sequence[Pick | Answer], progress: Progress) -> tuple[list[Pick], Progress]:
    """The picks that fill a place no earlier entry has filled, and the progress after them."""
    picks = []
    for pick in (entry for entry in entries if isinstance(entry, Pick)):
        drawn = pick.round
        if (drawn.start, pick.rank) > (progress.serving, progress.last_rank):
            picks.append(pick)
            progress = replace(progress, serving=drawn.start, last_rank=pick.rank)
        if drawn.end > progress.open_from:  # Redis never sealed this round, so it has lost it, and its positions
            progress = replace(progress, open_from=drawn.end, restored_until=drawn.newest, restored_at=drawn.closed_at)
        if pick.rank + 1 == drawn.size and drawn.end > progress.served_until:
            progress = replace(progress, served_until=drawn.end)
    return picks, progress
