"""What is done with each batch. A stage has its own positions, so a new one starts from the oldest record."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from streamsample.joining.intake import Packed
from streamsample.joining.rules import WAITING
from streamsample.pipeline.samples import StoredSample
from streamsample.records.batch import Batch
from streamsample.records.breaker import Breaker
from streamsample.records.decoder import Decoded, Decoder
from streamsample.store import charts, outbox
from streamsample.store.joins import JoinShard
from streamsample.store.positions import Track
from streamsample.store.shards import TAKEN, Commit, Store

Commits = Mapping[Track, Commit]


class Stage(Protocol):
    @property
    def tracks(self) -> Sequence[Track]: ...

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        """Add the batch's effects to the commits. Tracks that have had this batch are not among them."""


class Ledger:
    """Counts each record of a source under one outcome, and sends on the dead letters."""

    def __init__(self, store: Store, decoder: Decoder, fields: Iterable[str] = ()) -> None:
        self.tracks = [Track(decoder.name, store.home)]
        self._decoder = decoder
        watched = {*fields, *decoder.reading.drop}
        self._unseen = set(watched)
        store.on_stale(lambda: self._unseen.update(watched))

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        track = self.tracks[0]
        commit = commits[track]
        commit.count(track.stage, decoded.counts)
        if track.stage == "events":
            charts.count_traffic(commit, track, decoded.batch.times)
        outbox.send(commit, "dead", decoded.dead)
        if decoded.dead:
            track.note(commit, {"dead": decoded.dead[-1].reason})
        present = {field for field in self._unseen if any(v is not None for v in decoded.batch.column(field))}
        if seen := present | (self._unseen & self._decoder.dropped):
            track.note(commit, {f"seen:{field}": 1 for field in seen})
            commit.afterwards(lambda: self._unseen.difference_update(seen))


class Sampling:
    def __init__(self, sample: StoredSample) -> None:
        self.tracks = [Track(sample.owner, sample.shards[0])]
        self._sample = sample

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        self._sample.offer(commits[self.tracks[0]], decoded.batch)


class Holding:
    """Puts one side of a join, events or labels, where it waits for the other."""

    def __init__(self, shards: Mapping[Track, JoinShard], pack: Callable[[Batch], Packed]) -> None:
        self.tracks = list(shards)
        self._shards, self._pack = shards, pack

    def plan(self, decoded: Decoded, commits: Commits) -> None:
        packed = self._pack(decoded.batch)
        for number, track in enumerate(self.tracks):
            if (commit := commits.get(track)) is None:
                continue
            if parcel := packed.parcels.get(number):
                self._shards[track].hold(commit, parcel)
                commit.count(track.stage, {WAITING: parcel.size})
            if number == 0:
                commit.count(track.stage, packed.counts)
                if packed.example_keys:
                    track.note(commit, {"examples": ", ".join(key[:60] for key in packed.example_keys)})


@dataclass(frozen=True, slots=True)
class Reader:
    """One way to read a stream, and what is done with the result. Several may share a topic."""

    stream: str
    decoder: Decoder
    stages: Sequence[Stage]
    breaker: Breaker | None = None

    @property
    def tracks(self) -> list[Track]:
        return [track for stage in self.stages for track in stage.tracks]

    def plan(self, decoded: Decoded, records: int, commits: Commits) -> None:
        for stage in self.stages:
            if due := [track for track in stage.tracks if track in commits]:
                stage.plan(decoded, commits)
            for track in due:
                commits[track].count(track.stage, {TAKEN: records if isinstance(stage, Ledger) else len(decoded.batch)})
                track.owe(commits[track], [letter.id for letter in decoded.dead])
