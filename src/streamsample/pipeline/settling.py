"""Turns a task's stored events and labels into rows, one short commit at a time."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from streamsample.config.pipeline import Config
from streamsample.errors import StaleCommitError
from streamsample.joining import clocks
from streamsample.joining.clocks import NEVER, Position
from streamsample.joining.coverage import label_coverage
from streamsample.joining.intake import Intake
from streamsample.joining.progress import Clocks
from streamsample.joining.settlement import Settlement
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.teaching import Teacher
from streamsample.records import times
from streamsample.records.rows import FEEDBACK
from streamsample.store import outbox
from streamsample.store.joins import JoinShard, Work
from streamsample.store.rota import Rota
from streamsample.store.shards import Commit, Store

SHARED_INDEX_BYTES = 32_000_000  # up to this size, any worker settles any shard, and so has the whole index
_UNMATCHED_PER_STEP = 4000
_PAUSE_S = 0.02  # while another worker settles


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
        self._teacher, self._desk, self._rota = teacher, desk, Rota(store, task)
        self._generation = store.generation(f"task:{task}")
        self._complete_until, self._started = complete_until, times.now()

    def step(self) -> bool:
        """Returns whether more is waiting than one step takes, for this worker or for another."""
        return sum(self._step(number, shard) for number, shard in enumerate(self.shards)) > 0

    def _step(self, number: int, shard: JoinShard) -> bool:
        outlook = shard.outlook(self._clocks)
        is_large = outlook.index_bytes * len(self.shards) > SHARED_INDEX_BYTES
        is_dealt, was_ours = is_large and self._rota.is_ours(number), outlook.settled_by == self._rota.name
        # Whoever has a large index goes on until the next has copied it. Only this worker knows its declaration.
        is_ours = not is_large or is_dealt or was_ours or self._complete_until is not None
        if not is_ours:
            shard.index.forget()
        elif is_large and not shard.index.follow():
            return True
        takes_over = is_dealt and not was_ours
        if is_ours and (outlook.has_work or takes_over) and (claimed := shard.claim(self._clocks)):
            self._settle(shard, *claimed)
        elif outlook.is_behind:
            time.sleep(_PAUSE_S)
        return outlook.is_behind

    def is_idle(self) -> bool:
        return not any(shard.outlook(self._clocks).has_work for shard in self.shards)

    def _clocks(self, events: Collection[Position], labels: Collection[Position]) -> Clocks:
        feedback, confirmed = self._feedback, clocks.confirmed(labels)
        label_clock = clocks.source_clock(labels)
        if feedback.max_silence:
            label_clock = max(label_clock, confirmed - feedback.max_silence)
        # The declaration is about the source; it holds for the store once the source has been read to its end.
        declared = self._complete_until if confirmed >= self._started else None
        coverage = label_coverage(self.intake.rules, events, labels)
        return Clocks(clocks.source_clock(events), label_clock, coverage, NEVER if declared is None else declared)

    def _settle(self, shard: JoinShard, commit: Commit, work: Work) -> None:
        blocks, marks = shard.load(work.places, [number for _, number in work.due])
        settled = Settlement(self.intake, blocks, marks, work.clocks, work.forgotten)
        settled.wake(work.places)
        for agenda, number in work.due:
            if len(settled.unmatched) >= _UNMATCHED_PER_STEP:
                work = replace(work, is_all=False)
                break
            if number in blocks:  # if not, the lease was lost and the commit will fail
                settled.visit(agenda, number)
        settled.finish()
        if self._desk and settled.observed:
            self._desk.close_observed(settled.observed)  # in another shard, so first: it is safe to repeat
        shard.record(commit, work, settled, self._rota.name)
        if work.clocks.complete != NEVER:
            shard.labels.note(commit, {"complete_until": work.clocks.complete})
        for row in settled.rows if self._generation else ():
            row.generation = self._generation
        outbox.send(commit, "labelled", settled.rows)
        outbox.send(commit, "unmatched", settled.unmatched)
        self._teacher.pass_on(commit, FEEDBACK, settled.changes)
        with suppress(StaleCommitError):
            commit.apply()
