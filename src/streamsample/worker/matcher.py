"""Runs a task's match steps on the events and labels that are held in Redis, one short commit at a time."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from streamsample.config.pipeline import Config
from streamsample.core.rows import FEEDBACK
from streamsample.core.watermarks import NEVER, Position, confirmed, source_watermark
from streamsample.errors import StaleCommitError
from streamsample.joining.coverage import label_coverage
from streamsample.joining.matching import MatchStep
from streamsample.joining.packing import Packer
from streamsample.joining.timers import Watermarks
from streamsample.services.publishing import LabelPublisher
from streamsample.store import outbox, stages
from streamsample.store.joins import JoinShard, StepInput
from streamsample.store.shard_assignment import ShardAssignment
from streamsample.store.shards import Commit, Store
from streamsample.worker.queue_manager import QueueManager

# While a task's index is no larger than this, any worker matches any shard, and so has a copy of the whole index.
# Past it, each shard is assigned to one worker.
SHARED_INDEX_BYTES = 32_000_000
_MAX_UNMATCHED_PER_STEP = 4000
_PAUSE_S = 0.02  # to wait for another worker, on a shard that is behind


class Matcher:
    """Matches one task's events and labels. Each worker has one per task, and leases keep them from colliding."""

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
        self._publisher = publisher
        self._queue_manager = queue_manager
        self._assignment = ShardAssignment(store, task)
        self._generation = store.generation(stages.task(task))
        self._complete_until = complete_until
        self._started_at = store.clock()

    def step(self) -> bool:
        """Runs at most one match step per shard.

        Returns whether more is waiting than one step takes, for this worker or for another.
        """
        are_behind = [self._step_shard(number, shard) for number, shard in enumerate(self.shards)]
        return any(are_behind)

    def is_idle(self) -> bool:
        """Returns whether no shard has records to match or timers that are due."""
        return not any(shard.backlog(self._watermarks).has_work for shard in self.shards)

    def _step_shard(self, shard_number: int, shard: JoinShard) -> bool:
        """Runs a match step on the shard, if it has work and is this worker's. Returns whether it is behind."""
        backlog = shard.backlog(self._watermarks)
        is_index_large = backlog.index_bytes * len(self.shards) > SHARED_INDEX_BYTES
        is_assigned = is_index_large and self._assignment.is_ours(shard_number)
        # A shard's last worker goes on with it until the assigned one has copied the index and run a step.
        ran_last_step = backlog.last_worker == self._assignment.worker_id
        # `--complete-until` is not stored, so a worker that was given it must process every shard.
        may_match = not is_index_large or is_assigned or ran_last_step or self._complete_until is not None

        if not may_match:
            shard.index.drop_copy()
        elif is_index_large and not shard.index.copy_more():
            return True  # a large index is copied a part at a time, and before the lease is taken

        is_taking_over = is_assigned and not ran_last_step
        lease = None
        if may_match and (backlog.has_work or is_taking_over):
            lease = shard.lease(self._watermarks)
        if lease:
            self._match(shard, lease.commit, shard.read_step_input(lease))
        elif backlog.is_behind:
            time.sleep(_PAUSE_S)
        return backlog.is_behind

    def _watermarks(self, events: Collection[Position], labels: Collection[Position]) -> Watermarks:
        """Returns the join's watermarks, from the position in each partition of both sides."""
        label_watermark = source_watermark(labels)
        labels_read_until = confirmed(labels)  # a wall time, up to which every label written has been read
        if self._feedback.max_silence:
            label_watermark = max(label_watermark, labels_read_until - self._feedback.max_silence)
        # `--complete-until` is a claim about the source. It holds for Redis once the source has been read to its end.
        complete_until = NEVER
        if self._complete_until is not None and labels_read_until >= self._started_at:
            complete_until = self._complete_until
        coverage = label_coverage(self.packer.rules, events, labels)
        return Watermarks(source_watermark(events), label_watermark, coverage, complete_until)

    def _match(self, shard: JoinShard, commit: Commit, step_input: StepInput) -> None:
        """Runs one match step, and commits its result."""
        # 1. Read the blocks that have candidates for a match, or a timer that is due.
        due_blocks = [block_number for _, block_number in step_input.due_timers]
        blocks, block_states = shard.load_blocks(step_input.candidates, due_blocks)

        # 2. Match, and then fire the timers.
        step = MatchStep(self.packer, blocks, block_states, step_input.watermarks, step_input.labels_dropped_until)
        step.match(step_input.candidates)
        for timer, block_number in step_input.due_timers:
            if len(step.unmatched) >= _MAX_UNMATCHED_PER_STEP:
                step_input = replace(step_input, is_complete=False)
                break
            if block_number in blocks:  # if not, the lease was lost, and the commit will fail
                step.fire_timer(timer, block_number)
        step.finish()

        # 3. Close the queue items that now have a label. The queue may be in another shard, so this cannot be part
        # of the commit. It goes first because it is safe to repeat, and would be lost in a crash if it went after.
        if self._queue_manager and step.labelled_events:
            self._queue_manager.close_observed(step.labelled_events)

        # 4. Commit the new state together with the rows, and with what samples and models take from them.
        shard.save_step(commit, step_input, step, self._assignment.worker_id)
        if step_input.watermarks.complete_until != NEVER:
            shard.labels.note(commit, {"complete_until": step_input.watermarks.complete_until})
        if self._generation:
            for row in step.rows:
                row.generation = self._generation
        outbox.send(commit, "labelled", step.rows)
        outbox.send(commit, "unmatched", step.unmatched)
        self._publisher.publish(commit, FEEDBACK, step.changes)
        with suppress(StaleCommitError):  # nothing has changed, so a later step does this work again
            commit.apply()
