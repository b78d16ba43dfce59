"""Reads one source and commits each batch together with its positions."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamsample.core import watermarks
from streamsample.core.batch import Chunk
from streamsample.core.offsets import broker_offset, epoch_start
from streamsample.core.partitions import Partition
from streamsample.core.values import Ints
from streamsample.core.watermarks import FOREVER, NEVER, Position
from streamsample.decoding.decoder import NO_TIME, OversizedError
from streamsample.errors import GapError, ServerError, StaleCommitError
from streamsample.store.checkpoints import Checkpoint, read_checkpoints
from streamsample.store.shards import Commit, Shard, Store
from streamsample.store.topics import keep_ends
from streamsample.transport.base import Source
from streamsample.worker.stages import SourceReader

log = logging.getLogger(__name__)
_MAX_RECORDS = 5000
_MAX_WORK = 12_000  # about as many microseconds for which a commit may keep Redis to itself
Moves = dict[Checkpoint, Position]


class CatchUpTarget(NamedTuple):
    """A partition read up to `end` has nothing left from before `wall`, when its source had reached `newest`."""

    end: int
    wall: int
    newest: Mapping[Checkpoint, int]


class Backpressure(NamedTuple):
    """What one partition may do for now."""

    is_held: bool = False
    may_overfill: bool = False  # go on even if Redis is full


class Consumer:
    def __init__(self, store: Store, source: Source, readers: Sequence[SourceReader], skip_gaps: bool = False) -> None:
        self._store, self.source, self._skip_gaps = store, source, skip_gaps
        self._readers: dict[str, list[SourceReader]] = defaultdict(list)
        for reader in readers:
            self._readers[reader.stream].append(reader)
        self._checkpoints = {stream: [t for r in own for t in r.checkpoints] for stream, own in self._readers.items()}
        self._known: dict[Partition, dict[Checkpoint, Position]] = {}  # of owned partitions: as last committed
        self._ends: Mapping[Partition, int] = {}  # of what can be read, so short of any open transaction
        self._has_topics = any(reader.decoder.settings.topic for reader in readers)
        self._newest: Mapping[Checkpoint, int] = {}
        self._targets: dict[Partition, CatchUpTarget] = {}
        self._waiting_since: dict[Partition, float] = {}
        self._last_joined = time.monotonic()
        self._batch_size = _MAX_RECORDS
        self.records_read: Counter[str] = Counter()  # by this process, per stream

    def step(self, pace: Callable[[Partition, int], Backpressure] = lambda *_: Backpressure()) -> bool:
        """`pace` is asked about each partition, with its clock. Returns whether anything was read."""
        paces = {}
        for partition, offset in self.source.positions().items():
            if offset is None or partition not in self._known:
                self._resume(partition)
            paces[partition] = pace(partition, watermarks.source_watermark(self._known[partition].values()))
        self.source.pause({partition for partition, own in paces.items() if own.is_held})
        chunks = {Partition(chunk.stream, chunk.partition): chunk for chunk in self.source.poll()}
        self._take(dict(chunks), {partition for partition, own in paces.items() if own.may_overfill})
        self._note_waits(paces, chunks)
        return bool(chunks)

    def idle(self) -> None:
        """Stay in the group, and read nothing."""
        self.start_over(*self._known)
        self._waiting_since, self._last_joined = {}, time.monotonic()
        self.source.pause(self.source.positions())
        self.source.poll()

    def start_over(self, *partitions: Partition) -> None:
        """Trust nothing that was remembered of these partitions; the next step resumes them from the store."""
        for partition in partitions:
            self._known.pop(partition, None)
            self._targets.pop(partition, None)
        self._newest = {}
        self._store.invalidate_caches()

    def confirm(self) -> None:
        """Ask where the partitions end. Those that have no lag move their clocks up to their source's."""
        # From the time before: a producer's batches for other partitions may still have been in flight.
        newest, wall, stored = self._newest, self._store.clock(), self.stored()
        self._newest = {checkpoint: watermarks.newest(own.values()) for checkpoint, own in stored.items()}
        ends = self.source.ends()  # with open transactions, whose records are still on their way
        self._ends = {**ends, **self.source.open_transactions()}
        if self._has_topics:
            keep_ends(self._store, self._ends)
        self._register(stored)
        owned = {p: at for p, at in self.source.positions().items() if at is not None and p in self._known}
        self._targets = {p: target for p, target in self._targets.items() if p in owned}
        for partition, offset in owned.items():
            latest = CatchUpTarget(ends.get(partition, offset + 1), wall, newest)
            target = latest if offset >= latest.end else self._targets.setdefault(partition, latest)
            if offset >= target.end:
                self._targets[partition] = latest
            self._refresh(partition, offset, target)
            if partition.number == 0 and partition in ends:
                self._refresh_vanished(partition.stream, stored, CatchUpTarget(epoch_start(offset), wall, newest))
        self.source.acknowledge(owned)

    def stored(self) -> dict[Checkpoint, dict[int, Position]]:
        return read_checkpoints(checkpoint for checkpoints in self._checkpoints.values() for checkpoint in checkpoints)

    def unblocked(self) -> list[list[Position]]:
        """Each track's positions, less those that have been read up to an open transaction."""
        blocked = self.source.open_transactions()
        return [
            [
                position
                for number, position in positions.items()
                if position.offset is None or position.offset < blocked.get(Partition(stream, number), FOREVER)
            ]
            for stream, checkpoints in self._checkpoints.items()
            for positions in read_checkpoints(checkpoints).values()
        ]

    def stalled_for(self) -> float:
        """Seconds out of the group, or for which a partition has had records and leave to read them but given none."""
        return time.monotonic() - min([self._last_joined, *self._waiting_since.values()])

    def _note_waits(self, paces: Mapping[Partition, Backpressure], moved: Collection[Partition]) -> None:
        if self.source.has_joined:
            self._last_joined = time.monotonic()
        positions = self.source.positions()
        self._waiting_since = {
            partition: self._waiting_since.get(partition, time.monotonic())
            for partition, pace in paces.items()
            if not pace.is_held and partition not in moved
            if (positions.get(partition) or 0) < self._ends.get(partition, 0)
        }

    def _register(self, stored: Mapping[Checkpoint, Mapping[int, Position]]) -> None:
        for checkpoint, own in stored.items():
            if new := [
                p.number for p in self._ends if checkpoint in self._checkpoints[p.stream] and p.number not in own
            ]:
                checkpoint.register(new)

    def _resume(self, partition: Partition) -> None:
        """Go to the lowest stored position; tracks that are further on skip what they have had."""
        self._known.pop(partition, None)
        if partition not in self._ends:
            self._ends = {partition: 0, **self.source.ends(), **self.source.open_transactions()}
        self._register(self.stored())
        known = {
            checkpoint: at[partition.number]
            for checkpoint, at in read_checkpoints(self._checkpoints[partition.stream]).items()
        }
        offsets = [position.offset for position in known.values()]
        if stored := [offset for offset in offsets if offset is not None]:
            try:
                self.source.seek(partition, min(stored))
            except GapError as gap:
                if not self._skip_gaps:
                    raise ServerError(f"{gap}; to go on without them, use `streamsample run --skip-gaps`") from None
                log.warning("%s; going on without them", gap)
                offsets.append(None)
        if None in offsets:
            self.source.seek(partition, None)
        self._known[partition] = known

    def _take(self, left: dict[Partition, Chunk], may_overfill: Collection[Partition]) -> None:
        while left:
            bundle, first = self._bundle(left, may_overfill), next(iter(left))
            try:
                if not self._commit(bundle, _Commits(needs_room=first not in may_overfill)):
                    continue
            except StaleCommitError:
                self.start_over(*bundle)
                left = {partition: chunk for partition, chunk in left.items() if partition not in bundle}
                continue
            for partition, part in bundle.items():
                self.records_read[partition.stream] += len(part.values)
                left[partition] = left[partition].between(part.stop, left[partition].stop)
            left = {partition: chunk for partition, chunk in left.items() if chunk.start < chunk.stop}

    def _bundle(self, left: Mapping[Partition, Chunk], may_overfill: Collection[Partition]) -> dict[Partition, Chunk]:
        """The start of the first chunk, and of those that can go in one commit with it."""
        bundle: dict[Partition, Chunk] = {}
        kinds = [(own.stream, self._due(own, chunk), own in may_overfill) for own, chunk in left.items()]
        room = self._batch_size
        for (partition, chunk), kind in zip(left.items(), kinds, strict=True):
            if kind == kinds[0]:
                starts = (position.offset or 0 for position in self._known[partition].values())
                stop = min([chunk.stop, *(start for start in starts if start > chunk.start)])  # where more are due
                bundle[partition] = part = chunk.between(chunk.start, stop).first(room)
                if not (room := room - len(part.values)):
                    break
        return bundle

    def _due(self, partition: Partition, chunk: Chunk) -> set[Checkpoint]:
        return {checkpoint for checkpoint, at in self._known[partition].items() if (at.offset or 0) <= chunk.start}

    def _commit(self, bundle: Mapping[Partition, Chunk], commits: "_Commits") -> bool:
        """False, with the batch size lowered, if the batch is too large to hold or would keep Redis busy too long."""
        chunks = list(bundle.values())
        edges, waiting = list(accumulate(len(chunk.values) for chunk in chunks)), self._due(*next(iter(bundle.items())))
        size, moved, judged = edges[-1], {partition: Moves() for partition in bundle}, []
        for reader in self._readers[chunks[0].stream]:
            if due := {
                checkpoint: commits[checkpoint.shard] for checkpoint in reader.checkpoints if checkpoint in waiting
            }:
                try:
                    decoded = reader.decoder.decode(*chunks, bounded=True)
                except OversizedError as error:
                    self._batch_size = error.fitting
                    return False
                if reader.breaker and reader.checkpoints[0] in due:  # the ledger's: only the first reading is judged
                    judged.append((reader.breaker, decoded))
                for partition, moments in zip(bundle, np.split(decoded.watermark_times, edges[:-1]), strict=True):
                    known = moments[moments != NO_TIME]
                    moved[partition] |= self._advanced(partition, bundle[partition], due, known, decoded.first_labels)
                reader.plan(decoded, size, due)
        work = max((commit.work for commit in commits.values()), default=0)
        if work > _MAX_WORK and size > 1:
            self._batch_size = max(1, size * _MAX_WORK * 3 // (4 * work))
            return False
        if 2 * work < _MAX_WORK:
            self._batch_size = min(_MAX_RECORDS, 2 * self._batch_size)
        for breaker, decoded in judged:
            breaker.add(decoded)
            breaker.check()
        self._move(moved, commits)
        return True

    def _advanced(
        self,
        partition: Partition,
        chunk: Chunk,
        due: Collection[Checkpoint],
        moments: Ints,
        first_labels: tuple[int, ...] | None,
    ) -> Moves:
        known, lag = self._known[partition], max(0, self._ends.get(partition, 0) - chunk.stop)
        after = {
            old: replace(_arrived(old, chunk.start), offset=chunk.stop, lag=lag).having_seen(moments, first_labels)
            for old in {known[checkpoint] for checkpoint in due}  # mostly one
        }
        return {checkpoint: after[known[checkpoint]] for checkpoint in due}

    def _refresh(self, partition: Partition, offset: int, target: CatchUpTarget) -> None:
        moved, lag = {}, max(0, self._ends.get(partition, 0) - offset)
        for checkpoint, old in self._known[partition].items():
            new = replace(_arrived(old, offset), lag=lag)
            if offset >= target.end:
                clock = max(old.watermark, target.newest.get(checkpoint, NEVER))
                new = replace(new.with_gaps_ended(target.wall), watermark=clock, confirmed=target.wall)
            if new != old:
                moved[checkpoint] = new
        try:
            self._move({partition: moved}, _Commits(needs_room=False))
        except StaleCommitError:
            self.start_over(partition)

    def _refresh_vanished(
        self, stream: str, stored: Mapping[Checkpoint, Mapping[int, Position]], target: CatchUpTarget
    ) -> None:
        """Treats the partitions that a recreated topic no longer has as empty, or they would hold its watermark."""
        checkpoints = self._checkpoints[stream]
        for number in {number for checkpoint in checkpoints for number in stored[checkpoint]} if target.end else ():
            partition = Partition(stream, number)
            known = {
                checkpoint: stored[checkpoint][number] for checkpoint in checkpoints if number in stored[checkpoint]
            }
            if partition not in self._ends and all((at.offset or 0) <= target.end for at in known.values()):
                self._known[partition] = known
                self._refresh(partition, target.end, target)

    def _move(self, moved: Mapping[Partition, Moves], commits: "_Commits") -> None:
        for partition, own in moved.items():
            for checkpoint, position in own.items():
                checkpoint.move(
                    commits[checkpoint.shard], partition.number, self._known[partition][checkpoint], position
                )
        # The home shard goes first, so that an event is in its round before a label can look for it there.
        for shard in self._store.shards:
            if shard in commits:
                commits[shard].apply()
        for partition, own in moved.items():
            self._known[partition].update(own)


def _arrived(position: Position, offset: int) -> Position:
    """The position when reading goes on from `offset`. A later epoch follows a gap of unknown size."""
    if position.offset is None:
        return replace(position.arrived_at(broker_offset(offset)), offset=offset)
    if position.offset < epoch_start(offset):
        position = replace(position.with_gap(), offset=epoch_start(offset))
    return position.arrived_at(offset)


class _Commits(dict[Shard, Commit]):
    def __init__(self, needs_room: bool) -> None:
        self._needs_room = needs_room

    def __missing__(self, shard: Shard) -> Commit:
        commit = self[shard] = Commit(shard, self._needs_room)
        return commit
