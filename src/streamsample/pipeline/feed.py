"""Reads one source and commits each batch together with its positions."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from streamsample.errors import StaleCommitError
from streamsample.joining import clocks
from streamsample.joining.clocks import NEVER, Position
from streamsample.pipeline.stages import Stage
from streamsample.records import times
from streamsample.records.batch import Chunk
from streamsample.records.breaker import Breaker
from streamsample.records.decoder import NO_TIME, Decoded, Decoder
from streamsample.store.positions import Track, read_tracks
from streamsample.store.shards import Commit, Shard, Store
from streamsample.transport.base import Partition, Source

_MAX_RECORDS = 5000
_MAX_WORK = 20_000  # about as many microseconds for which a commit may keep Redis to itself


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


class Checkpoint(NamedTuple):
    """A partition read up to `end` has nothing left from before `wall`, when its source had reached `newest`."""

    end: int
    wall: int
    newest: Mapping[Track, int]


class Feed:
    def __init__(self, store: Store, source: Source, readers: Sequence[Reader]) -> None:
        self._store, self.source = store, source
        self._readers: dict[str, list[Reader]] = defaultdict(list)
        for reader in readers:
            self._readers[reader.stream].append(reader)
        self.tracks = {stream: [t for r in own for t in r.tracks] for stream, own in self._readers.items()}
        self._known: dict[Partition, dict[Track, Position]] = {}  # of owned partitions: as last committed
        self._ends: Mapping[Partition, int] = {}
        self._newest: Mapping[Track, int] = {}
        self._checkpoints: dict[Partition, Checkpoint] = {}
        self._batch_size = _MAX_RECORDS

    def step(self) -> bool:
        """Returns whether anything was read."""
        for partition, offset in self.source.positions().items():
            if offset is None or partition not in self._known:
                self._resume(partition)
        chunks = self.source.poll()
        for chunk in chunks:
            try:
                self._take(chunk)
            except StaleCommitError:
                self._start_over(Partition(chunk.stream, chunk.partition))
        return bool(chunks)

    def confirm(self) -> None:
        """Ask where the partitions end. Those that have no lag move their clocks up to their source's."""
        # From the time before: a producer's batches for other partitions may still have been in flight.
        newest, wall = self._newest, times.now()
        self._newest = {track: clocks.newest(stored.values()) for track, stored in self.stored().items()}
        self._ends = ends = self.source.ends()
        self._register()
        owned = {p: at for p, at in self.source.positions().items() if at is not None and p in self._known}
        self._checkpoints = {p: checkpoint for p, checkpoint in self._checkpoints.items() if p in owned}
        for partition, offset in owned.items():
            latest = Checkpoint(ends.get(partition, offset + 1), wall, newest)
            checkpoint = latest if offset >= latest.end else self._checkpoints.setdefault(partition, latest)
            if offset >= checkpoint.end:
                self._checkpoints[partition] = latest
                self._pass(partition, offset, checkpoint)
        self.source.acknowledge(owned)

    def stored(self) -> dict[Track, dict[int, Position]]:
        return read_tracks(track for tracks in self.tracks.values() for track in tracks)

    def clocks(self) -> Iterator[tuple[Partition, int]]:
        for partition in self.source.positions().keys() & self._known.keys():
            yield partition, clocks.source_clock(self._known[partition].values())

    def _register(self) -> None:
        for track, stored in self.stored().items():
            if new := [p.number for p in self._ends if track in self.tracks[p.stream] and p.number not in stored]:
                track.register(new)

    def _resume(self, partition: Partition) -> None:
        """Go to the lowest stored position; tracks that are further on skip what they have had."""
        if partition not in self._ends:
            self._ends = {**self.source.ends()}
            self._ends.setdefault(partition, 0)
        self._register()
        known = {track: at[partition.number] for track, at in read_tracks(self.tracks[partition.stream]).items()}
        offsets = [position.offset for position in known.values()]
        if stored := [offset for offset in offsets if offset is not None]:
            self.source.seek(partition, min(stored))  # which fails if records are missing
        if None in offsets:
            self.source.seek(partition, None)
        self._known[partition] = known

    def _start_over(self, partition: Partition) -> None:
        del self._known[partition]
        self._checkpoints.pop(partition, None)
        self._newest = {}
        self._store.went_stale()

    def _take(self, chunk: Chunk) -> None:
        partition = Partition(chunk.stream, chunk.partition)
        starts = {position.offset for position in self._known[partition].values()}
        cuts = sorted(offset for offset in starts if offset is not None and chunk.start < offset < chunk.stop)
        for start, stop in pairwise([chunk.start, *cuts, chunk.stop]):
            while start < stop:
                part = chunk.between(start, stop).first(self._batch_size)
                if self._commit(partition, part):
                    start = part.stop

    def _commit(self, partition: Partition, chunk: Chunk) -> bool:
        """False, with the batch size lowered, if the batch would keep Redis busy for too long."""
        known, commits = self._known[partition], _Commits()
        lag = max(0, self._ends.get(partition, 0) - chunk.stop)
        moved: dict[Track, Position] = {}
        batches = []
        for reader in self._readers[partition.stream]:
            due = {t: commits[t.shard] for t in reader.tracks if (known[t].offset or 0) <= chunk.start}
            if not due:
                continue
            decoded = reader.decoder.decode(chunk)
            batches.append((reader, decoded))
            moved |= {track: _advanced(known[track], decoded, chunk.stop, lag) for track in due}
            for stage in reader.stages:
                if any(track in due for track in stage.tracks):
                    stage.plan(decoded, due)
        work = max((commit.work for commit in commits.values()), default=0)
        if work > _MAX_WORK and len(chunk.values) > 1:
            self._batch_size = max(1, len(chunk.values) * _MAX_WORK // (2 * work))
            return False
        if 2 * work < _MAX_WORK:
            self._batch_size = min(_MAX_RECORDS, 2 * self._batch_size)
        for reader, decoded in batches:
            if reader.breaker:
                reader.breaker.add(decoded)
                reader.breaker.check()
        self._move(partition, moved, commits)
        return True

    def _pass(self, partition: Partition, offset: int, checkpoint: Checkpoint) -> None:
        lag = max(0, self._ends.get(partition, 0) - offset)
        moved = {
            track: replace(
                old,
                offset=max(offset, old.offset or 0),
                clock=max(old.clock, checkpoint.newest.get(track, NEVER)),
                lag=lag,
                confirmed=checkpoint.wall,
            )
            for track, old in self._known[partition].items()
        }
        try:
            self._move(partition, moved, _Commits())
        except StaleCommitError:
            self._start_over(partition)

    def _move(self, partition: Partition, moved: Mapping[Track, Position], commits: "_Commits") -> None:
        known = self._known[partition]
        for track, position in moved.items():
            track.move(commits[track.shard], partition.number, known[track], position)
        # The home shard goes first, so that an event is in its round before a label can look for it there.
        for shard in self._store.shards:
            if shard in commits:
                commits[shard].apply()
        known.update(moved)


class _Commits(dict[Shard, Commit]):
    def __missing__(self, shard: Shard) -> Commit:
        commit = self[shard] = Commit(shard)
        return commit


def _advanced(old: Position, decoded: Decoded, offset: int, lag: int) -> Position:
    moments = decoded.clock_times[decoded.clock_times != NO_TIME]
    if not len(moments):
        return replace(old, offset=offset, lag=lag)
    earliest = int(moments.min(initial=moments[0] if old.earliest is None else old.earliest))
    return replace(old, offset=offset, lag=lag, clock=int(moments.max(initial=old.clock)), earliest=earliest)
