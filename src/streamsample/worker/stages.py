"""What is done with each batch. A stage has its own positions, so a new one starts from the oldest record."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from streamsample.core.batch import Batch
from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.joining.packing import Packed
from streamsample.joining.rules import WAITING
from streamsample.services.samples import StoredSample
from streamsample.store import outbox, time_series
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.joins import JoinShard
from streamsample.store.shards import TAKEN, Commit, Store

Commits = Mapping[Checkpoint, Commit]


class Stage(Protocol):
    @property
    def checkpoints(self) -> Sequence[Checkpoint]: ...

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        """Add the batch's effects to the commits. Tracks that have had this batch are not among them."""


class CountingStage:
    """Counts each record of a source under one outcome, and sends on the dead letters."""

    def __init__(self, store: Store, decoder: Decoder, fields: Iterable[str] = ()) -> None:
        self.checkpoints = [Checkpoint(decoder.name, store.home)]
        self._decoder = decoder
        watched = {*fields, *decoder.settings.drop}
        self._unseen = set(watched)
        store.on_invalidation(lambda: self._unseen.update(watched))

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        checkpoint = self.checkpoints[0]
        commit = commits[checkpoint]
        commit.count(checkpoint.stage, decoded.counts)
        if checkpoint.stage == "events":
            time_series.count_traffic(commit, checkpoint, decoded.batch.times)
        outbox.send(commit, "dead", decoded.dead)
        if decoded.dead:
            checkpoint.note(commit, {"dead": decoded.dead[-1].reason})
        present = {field for field in self._unseen if any(v is not None for v in decoded.batch.column(field))}
        if seen := present | (self._unseen & self._decoder.dropped):
            checkpoint.note(commit, {f"seen:{field}": 1 for field in seen})
            commit.afterwards(lambda: self._unseen.difference_update(seen))


class SamplingStage:
    def __init__(self, sample: StoredSample) -> None:
        self.checkpoints = [Checkpoint(sample.owner, sample.shards[0])]
        self._sample = sample

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        self._sample.offer(commits[self.checkpoints[0]], decoded.batch)


class JoinBufferStage:
    """Puts one side of a join, events or labels, where it waits for the other."""

    def __init__(self, shards: Mapping[Checkpoint, JoinShard], pack: Callable[[Batch], Packed]) -> None:
        self.checkpoints = list(shards)
        self._shards, self._pack = shards, pack

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        packed = self._pack(decoded.batch)
        for number, checkpoint in enumerate(self.checkpoints):
            if (commit := commits.get(checkpoint)) is None:
                continue
            if block_batch := packed.block_batches.get(number):
                self._shards[checkpoint].hold(commit, block_batch)
                commit.count(checkpoint.stage, {WAITING: block_batch.size})
            if number == 0:
                commit.count(checkpoint.stage, packed.counts)
                if packed.example_keys:
                    checkpoint.note(commit, {"examples": ", ".join(key[:60] for key in packed.example_keys)})


@dataclass(frozen=True, slots=True)
class SourceReader:
    """One way to read a stream, and what is done with the result. Several may share a topic."""

    stream: str
    decoder: Decoder
    stages: Sequence[Stage]
    breaker: CircuitBreaker | None = None

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [checkpoint for stage in self.stages for checkpoint in stage.checkpoints]

    def plan(self, decoded: Decoded, records: int, commits: Commits) -> None:
        for stage in self.stages:
            if due := [checkpoint for checkpoint in stage.checkpoints if checkpoint in commits]:
                stage.plan(decoded, commits)
            for checkpoint in due:
                commits[checkpoint].count(
                    checkpoint.stage, {TAKEN: records if isinstance(stage, CountingStage) else len(decoded.batch)}
                )
                checkpoint.add_pending_letters(commits[checkpoint], [letter.id for letter in decoded.dead])
