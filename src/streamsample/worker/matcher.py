"""Turns a task's stored events and labels into rows, one short commit at a time."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from streamsample.config.pipeline import Config
from streamsample.core import watermarks
from streamsample.core.rows import FEEDBACK
from streamsample.core.watermarks import NEVER, Position
from streamsample.errors import StaleCommitError
from streamsample.joining.coverage import label_coverage
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import Packer
from streamsample.joining.timers import Watermarks
from streamsample.services.publishing import LabelPublisher
from streamsample.store import outbox, stages
from streamsample.store.joins import JoinShard, Work
from streamsample.store.shard_assignment import ShardAssignment
from streamsample.store.shards import Commit, Store
from streamsample.worker.queue_manager import QueueManager

SHARED_INDEX_BYTES = 32_000_000  # up to this size, any worker settles any shard, and so has the whole index
_UNMATCHED_PER_STEP = 4000
_PAUSE_S = 0.02  # while another worker settles


class Matcher:
    def __init__(
        self,
        config: Config,
        task: str,
        store: Store,
        publisher: LabelPublisher,
        queue_manager: QueueManager | None = None,
        complete_until: int | None = None,
    ) -> None:
        self._feedback = config.feedbacks()[task]
        self.packer = Packer(task, config.tasks[task], self._feedback, config.seed, len(store.shards))
        self.shards = [JoinShard(shard, self.packer) for shard in store.shards]
        self._publisher, self._queue_manager, self._rota = publisher, queue_manager, ShardAssignment(store, task)
        self._generation = store.generation(stages.task(task))
        self._complete_until, self._started = complete_until, store.clock()

    def step(self) -> bool:
        """Returns whether more is waiting than one step takes, for this worker or for another."""
        return sum(self._step(number, shard) for number, shard in enumerate(self.shards)) > 0

    def _step(self, number: int, shard: JoinShard) -> bool:
        backlog = shard.backlog(self._clocks)
        is_large = backlog.index_bytes * len(self.shards) > SHARED_INDEX_BYTES
        is_dealt, was_ours = is_large and self._rota.is_ours(number), backlog.matched_by == self._rota.name
        # Whoever has a large index goes on until the next has copied it. Only this worker knows its declaration.
        is_ours = not is_large or is_dealt or was_ours or self._complete_until is not None
        if not is_ours:
            shard.index.forget()
        elif is_large and not shard.index.follow():
            return True
        takes_over = is_dealt and not was_ours
        if is_ours and (backlog.has_work or takes_over) and (claimed := shard.claim(self._clocks)):
            self._settle(shard, *claimed)
        elif backlog.is_behind:
            time.sleep(_PAUSE_S)
        return backlog.is_behind

    def is_idle(self) -> bool:
        return not any(shard.backlog(self._clocks).has_work for shard in self.shards)

    def _clocks(self, events: Collection[Position], labels: Collection[Position]) -> Watermarks:
        feedback, confirmed = self._feedback, watermarks.confirmed(labels)
        label_clock = watermarks.source_watermark(labels)
        if feedback.max_silence:
            label_clock = max(label_clock, confirmed - feedback.max_silence)
        # The declaration is about the source; it holds for the store once the source has been read to its end.
        declared = self._complete_until if confirmed >= self._started else None
        coverage = label_coverage(self.packer.rules, events, labels)
        return Watermarks(
            watermarks.source_watermark(events), label_clock, coverage, NEVER if declared is None else declared
        )

    def _settle(self, shard: JoinShard, commit: Commit, work: Work) -> None:
        blocks, marks = shard.load(work.places, [number for _, number in work.due])
        settled = MatchStep(self.packer, blocks, marks, work.clocks, work.forgotten)
        settled.wake(work.places)
        for timer, number in work.due:
            if len(settled.unmatched) >= _UNMATCHED_PER_STEP:
                work = replace(work, is_all=False)
                break
            if number in blocks:  # if not, the lease was lost and the commit will fail
                settled.visit(timer, number)
        settled.finish()
        if self._queue_manager and settled.observed:
            self._queue_manager.close_observed(settled.observed)  # in another shard, so first: it is safe to repeat
        shard.record(commit, work, settled, self._rota.name)
        if work.clocks.complete != NEVER:
            shard.labels.note(commit, {"complete_until": work.clocks.complete})
        for row in settled.rows if self._generation else ():
            row.generation = self._generation
        outbox.send(commit, "labelled", settled.rows)
        outbox.send(commit, "unmatched", settled.unmatched)
        self._publisher.publish(commit, FEEDBACK, settled.changes)
        with suppress(StaleCommitError):
            commit.apply()
