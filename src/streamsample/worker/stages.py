"""The stages that a batch goes through. Each has its own checkpoints, so a new one starts from the oldest record."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from streamsample.core.batch import Batch
from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.joining.packing import Packed
from streamsample.joining.rules import WAITING
from streamsample.services.samples import StoredSample
from streamsample.store import outbox, stages, time_series
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.joins import JoinShard
from streamsample.store.shards import TAKEN, Commit, Store

Commits = Mapping[Checkpoint, Commit]


class Stage(Protocol):
    @property
    def checkpoints(self) -> Sequence[Checkpoint]:
        """One for each shard in which the stage keeps state."""

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        """Adds the batch's effects to the commits, and stores nothing itself.

        `commits` leaves out the checkpoints that have had this batch, and has at least one of the stage's.
        """


class CountingStage:
    """Counts each record of a source under one outcome, and sends the dead letters to the output."""

    def __init__(self, store: Store, decoder: Decoder, fields: Iterable[str] = ()) -> None:
        """It notes which of the `fields` have ever had a value, so that `status` can point out a misspelt name."""
        self.checkpoints = [Checkpoint(decoder.name, store.home)]
        self._decoder = decoder
        watched = {*fields, *decoder.settings.drop}
        self._unseen = set(watched)
        store.on_invalidation(lambda: self._unseen.update(watched))

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        [checkpoint] = self.checkpoints
        commit = commits[checkpoint]
        commit.count(checkpoint.stage, decoded.counts)
        if checkpoint.stage == stages.EVENTS:
            time_series.count_traffic(commit, checkpoint, decoded.batch.times)
        if decoded.dead:
            outbox.send(commit, "dead", decoded.dead)
            checkpoint.note(commit, {"dead": decoded.dead[-1].reason})
        seen = {field for field in self._unseen if any(value is not None for value in decoded.batch.column(field))}
        seen |= self._unseen & self._decoder.dropped
        if seen:
            checkpoint.note(commit, {f"seen:{field}": 1 for field in seen})
            commit.afterwards(lambda: self._unseen.difference_update(seen))


class SamplingStage:
    """Offers events to one sample."""

    def __init__(self, sample: StoredSample) -> None:
        self.checkpoints = [Checkpoint(sample.stage, sample.shards[0])]
        self._sample = sample

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        self._sample.offer(commits[self.checkpoints[0]], decoded.batch)


class JoinBufferStage:
    """Stores one side of a join, events or labels. The matcher (matcher.py) then brings the two sides together."""

    def __init__(self, shards: Mapping[Checkpoint, JoinShard], pack: Callable[[Batch], Packed]) -> None:
        self.checkpoints = list(shards)
        self._shards = shards
        self._pack = pack

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        packed = self._pack(decoded.batch)
        for number, checkpoint in enumerate(self.checkpoints):
            if checkpoint not in commits:
                continue
            commit = commits[checkpoint]
            if block_batch := packed.block_batches.get(number):
                self._shards[checkpoint].hold(commit, block_batch)
                commit.count(checkpoint.stage, {WAITING: block_batch.size})
            if number == 0:  # the home shard counts the records that no shard stores
                commit.count(checkpoint.stage, packed.counts)
                if packed.example_keys:
                    checkpoint.note(commit, {"examples": ", ".join(key[:60] for key in packed.example_keys)})


@dataclass(frozen=True, slots=True)
class SourceReader:
    """A decoder of a stream, and the stages that its batches go through. Several may share a topic."""

    stream: str
    decoder: Decoder
    stages: Sequence[Stage]  # the counting stage first
    breaker: CircuitBreaker | None = None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [checkpoint for stage in self.stages for checkpoint in stage.checkpoints]

    def plan(self, decoded: Decoded, record_count: int, commits: Commits) -> None:
        """Adds to the commits what each stage makes of the batch, unless it has had the batch before."""
        dead_ids = [letter.id for letter in decoded.dead]
        for stage in self.stages:
            behind = [checkpoint for checkpoint in stage.checkpoints if checkpoint in commits]
            if not behind:
                continue
            stage.plan(decoded, commits)
            taken = record_count if isinstance(stage, CountingStage) else len(decoded.batch)
            for checkpoint in behind:
                commits[checkpoint].count(checkpoint.stage, {TAKEN: taken})
                checkpoint.add_pending_letters(commits[checkpoint], dead_ids)
