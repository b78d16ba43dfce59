"""The worker's part in a task's queue: closing rounds, and passing answers on to samples and models."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import compress

import msgspec
import numpy as np
from msgspec.structs import replace

from streamsample.core import times, watermarks
from streamsample.core.rows import QueueRow, encode_rows
from streamsample.core.watermarks import Position
from streamsample.errors import StaleCommitError
from streamsample.labelling.journal import Pick, Round
from streamsample.services.publishing import LabelPublisher
from streamsample.services.queue.follower import JournalFollower
from streamsample.services.session import Session
from streamsample.store.shards import Commit
from streamsample.store.topics import with_current_lag

_ROUNDS_PER_STEP = 100
_WAIT_FOR_UNORDERED = 30 * times.SECOND
_decode_item = msgspec.json.Decoder(QueueRow).decode


class QueueManager:
    def __init__(self, session: Session, task: str, publisher: LabelPublisher) -> None:
        self.task = task
        self._session = session
        self._publisher = publisher
        self._follower = JournalFollower(session, task)
        self.queue = self._follower.queue
        self.schedule = self._follower.schedule

    def refresh_and_publish(self) -> None:
        """Applies the journal's new entries to the queue, and publishes the answers among them."""
        self._follower.refresh()
        self._publisher.publish_answers()

    def close_rounds(self, is_ending: bool = False) -> bool:
        """Turns the best candidates of each round that is over into items. Returns whether there was such a round.

        While events come in no order of time, their rounds wait for the rest, unless the run `is_ending`.
        """
        positions = self.queue.checkpoint.read()
        starts = self._finished_rounds(positions, is_ending)
        if not starts:
            return False
        self._follower.follow()
        progress = self.queue.progress()
        with suppress(StaleCommitError):
            # 1. Seal the rounds, so that no more candidates enter them.
            commit = Commit(self.queue.shard)
            open_from = max(self.schedule.end(starts[-1]), progress.open_from)
            self.queue.advance(commit, progress, replace(progress, open_from=open_from))
            commit.apply()
            # 2. Write their picks to the journal. If another worker has served the rounds meanwhile, it was deleting
            #    the candidates while they were read here, so these picks would be wrong.
            newest = watermarks.newest(positions.values())
            picks = [pick for start in starts if start >= progress.served_until for pick in self._draw(start, newest)]
            if picks and self.queue.progress().served_until == progress.served_until:
                self._session.output.write("journal", encode_rows(picks))
            # 3. Serve the picks that the journal has, which may be another worker's, and delete the candidates.
            self._follower.follow()
            self.queue.drop_rounds(starts, self.queue.progress().served_until)
        self._publisher.publish_answers()
        return True

    def close_observed(self, events: Sequence[tuple[str, int]]) -> None:
        """Closes the items and candidates of events, given by id and time, that have got a label from the join."""
        ids = [event_id for event_id, _ in events]
        starts = self.schedule.starts(np.array([time for _, time in events]), watermarks.NEVER).tolist()
        places = {((start, 0), event_id) for start, event_id in zip(starts, ids, strict=True)}
        for first_open in self.queue.candidates.cells(limit=1):  # it has the events that came after their rounds
            places |= {(first_open, event_id) for (start, _), event_id in places if start < first_open[0]}
        # Candidates are looked up before items, so that one that becomes an item meanwhile is not missed.
        listed = list(places)
        queued = {event_id for _, event_id in compress(listed, self.queue.candidates.holds(listed))}
        queued |= self.queue.items(ids).keys()
        if queued:
            self.queue.close_observed(queued, self._session.clock() + self._follower.label_lifetime)

    def _finished_rounds(self, positions: Mapping[int, Position], is_ending: bool) -> list[int]:
        """Returns the starts of the rounds to close now, in order."""
        cells = self.queue.candidates.cells(limit=_ROUNDS_PER_STEP)
        starts = [start for start, _ in cells if self._is_over(start, positions)]
        if starts and not is_ending:
            progress = self.queue.progress()
            if self._session.clock() < progress.unordered_at + _WAIT_FOR_UNORDERED:
                return [start for start in starts if self.schedule.end(start) <= progress.unordered_since]
        return starts

    def _is_over(self, start: int, positions: Mapping[int, Position]) -> bool:
        end = self.schedule.end(start)
        has_no_lag = all(position.lag == 0 for position in positions.values())
        if self.schedule.by_arrival:
            return has_no_lag and start <= self._session.clock()
        if end <= watermarks.source_watermark(positions.values()):
            return True
        is_file = self._session.config.events.path is not None
        no_more_events = has_no_lag if is_file else self._is_topic_read_until(end, positions)
        newest = watermarks.newest(positions.values())
        if not no_more_events or start <= newest:
            return no_more_events
        # The round has only late events, and closing it spends the budget of events that are yet to come. That is
        # worth it for a full round of them, for one period at most, and never ahead of the wall clock.
        may_spend_early = start <= newest + self.schedule.budget.period and end <= self._session.clock()
        return may_spend_early and self.queue.tally(start).late >= self.schedule.size(start)

    def _is_topic_read_until(self, end: int, positions: Mapping[int, Position]) -> bool:
        """Tells whether all that was written before a time has been read, and no partition has more from before it.

        Old events may be poured in at any time, so a partition that lags holds its rounds open, whoever saw the lag.
        """
        if watermarks.confirmed(positions.values()) < end:
            return False
        current = with_current_lag(self._session.store, self._session.config.events.topic or "", positions)
        return all(position.lag == 0 or position.watermark >= end for position in current.values())

    def _draw(self, start: int, newest: int) -> Iterator[Pick]:
        """Returns a round's picks: its candidates with the lowest priority keys."""
        _, candidates = next(self.queue.candidates.read([(start, 0)]))
        drawn = candidates.trimmed(self.schedule.size(start))
        closed = Round(
            start=start,
            end=self.schedule.end(start),
            size=len(drawn.entries),
            threshold=drawn.threshold if math.isfinite(drawn.threshold) else None,
            closed_at=self._session.clock(),
            newest=newest,
            **self.queue.tally(start)._asdict(),
        )
        for rank, entry in enumerate(drawn.entries):
            item = replace(_decode_item(entry.body), reason="round", probability=drawn.probability(entry))
            yield Pick(entry.id, closed, rank, entry.key, entry.log_weight, item)
