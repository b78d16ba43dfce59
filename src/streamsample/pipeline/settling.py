"""Turns a task's stored events and labels into rows, one short commit at a time."""

import time
from collections.abc import Collection
from contextlib import suppress

from streamsample.config.pipeline import Config
from streamsample.errors import StaleCommitError
from streamsample.joining import clocks
from streamsample.joining.clocks import NEVER, Clocks, Position
from streamsample.joining.intake import Intake
from streamsample.joining.settlement import Settlement
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.teaching import Teacher
from streamsample.records import times
from streamsample.records.rows import FEEDBACK
from streamsample.store import outbox
from streamsample.store.joins import Backlog, JoinShard, Work
from streamsample.store.shards import Commit, Store

_LEASE_WAIT_S = 0.02  # for the worker that is settling


class Settler:
    def __init__(
        self,
        config: Config,
        task: str,
        store: Store,
        teacher: Teacher,
        desk: Desk | None = None,
        complete_until: int | None = None,
    ) -> None:
        self._feedback = config.feedbacks()[task]
        self.intake = Intake(task, config.tasks[task], self._feedback, config.seed, len(store.shards))
        self.shards = [JoinShard(shard, self.intake) for shard in store.shards]
        self._teacher, self._desk = teacher, desk
        self._generation = store.generation(f"task:{task}")
        self._complete_until, self._started = complete_until, times.now()

    def step(self) -> bool:
        """Returns whether more is waiting than one step takes, for this worker or for one that holds a lease."""
        behind = False
        for shard in self.shards:
            backlog = shard.backlog(self._clocks)
            if backlog and (claimed := shard.claim(self._clocks)):
                commit, work = claimed
                self._settle(shard, work, commit)
                with suppress(StaleCommitError):
                    commit.apply()
            elif backlog is Backlog.SEVERAL_STEPS:
                time.sleep(_LEASE_WAIT_S)
            behind |= backlog is Backlog.SEVERAL_STEPS
        return behind

    def is_idle(self) -> bool:
        return not any(shard.backlog(self._clocks) for shard in self.shards)

    def _clocks(self, events: Collection[Position], labels: Collection[Position]) -> Clocks:
        feedback, confirmed = self._feedback, clocks.confirmed(labels)
        label_clock = clocks.source_clock(labels)
        if feedback.max_silence:
            label_clock = max(label_clock, confirmed - feedback.max_silence)
        # The declaration is about the source; it holds for the store once the source has been read to its end.
        declared = self._complete_until if confirmed >= self._started else None
        rules, since = self.intake.rules, feedback.since
        if since is None:
            since = clocks.covered_since(labels, rules.early + rules.window)
        return Clocks(clocks.source_clock(events), label_clock, since, NEVER if declared is None else declared)

    def _settle(self, shard: JoinShard, work: Work, commit: Commit) -> None:
        blocks, marks = shard.load(work.places, [number for _, number in work.due])
        settled = Settlement(self.intake, blocks, marks, work.clocks, work.forgotten)
        settled.wake(work.places)
        for agenda, number in work.due:
            if number in blocks:  # if not, the lease was lost and the commit will fail
                settled.visit(agenda, number)
        settled.finish()
        if self._desk and settled.observed:
            self._desk.close_observed(settled.observed)  # in another shard, so first: it is safe to repeat
        shard.record(commit, work, settled)
        if work.clocks.complete != NEVER:
            shard.labels.note(commit, {"complete_until": work.clocks.complete})
        for row in settled.rows if self._generation else ():
            row.generation = self._generation
        outbox.send(commit, "labelled", settled.rows)
        outbox.send(commit, "unmatched", settled.unmatched)
        self._teacher.pass_on(commit, FEEDBACK, settled.changes)
