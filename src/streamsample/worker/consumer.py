"""Reads a source from its checkpoints, cuts what comes into batches, and keeps the partitions' watermarks moving."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamsample.core import watermarks
from streamsample.core.batch import Chunk
from streamsample.core.offsets import epoch_start
from streamsample.core.partitions import Partition
from streamsample.core.watermarks import FOREVER, NEVER, Position
from streamsample.errors import GapError, ServerError, StaleCommitError
from streamsample.store.checkpoints import Checkpoint, read_checkpoints
from streamsample.store.shards import Store
from streamsample.store.topics import save_end_offsets
from streamsample.transport.base import Source
from streamsample.worker.batch_commit import BatchCommitter, PartitionBatch, Positions, resumed_at
from streamsample.worker.stages import SourceReader

log = logging.getLogger(__name__)
StoredPositions = Mapping[Checkpoint, Mapping[int, Position]]  # by checkpoint, then by partition number


class CatchUpTarget(NamedTuple):
    """Once a partition is read up to `end`, it has nothing left from before `wall_time`.

    Its watermark may then move up to `newest`, the newest time that each checkpoint had seen in any partition.
    """

    end: int
    wall_time: int
    newest: Mapping[Checkpoint, int]


class Backpressure(NamedTuple):
    """What one partition may do for now."""

    is_paused: bool = False
    may_overfill: bool = False  # it may be committed even if Redis is full


BackpressurePolicy = Callable[[Partition, int], Backpressure]  # from a partition and its watermark


class Consumer:
    """The positions that count are the checkpoints in Redis. Offsets are committed to Kafka only to show the lag."""

    def __init__(self, store: Store, source: Source, readers: Sequence[SourceReader], skip_gaps: bool = False) -> None:
        self.source = source
        self.records_read: Counter[str] = Counter()  # by this process, per stream
        self._store = store
        self._skip_gaps = skip_gaps
        self._committer = BatchCommitter(store)
        self._has_topics = any(reader.decoder.settings.topic for reader in readers)
        self._readers: dict[str, list[SourceReader]] = defaultdict(list)  # by stream
        self._checkpoints: dict[str, list[Checkpoint]] = defaultdict(list)  # by stream
        for reader in readers:
            self._readers[reader.stream].append(reader)
            self._checkpoints[reader.stream] += reader.checkpoints
        self._committed: dict[Partition, Positions] = {}  # of the partitions that this consumer owns
        self._ends: Mapping[Partition, int] = {}  # of what can be read, so short of any open transaction
        self._newest: Mapping[Checkpoint, int] = {}  # as of the last call of `confirm`
        self._targets: dict[Partition, CatchUpTarget] = {}
        self._waiting_since: dict[Partition, float] = {}
        self._last_in_group = time.monotonic()

    def step(self, backpressure: BackpressurePolicy = lambda *_: Backpressure()) -> bool:
        """Polls the source once, and commits what it gives. Returns whether it gave anything."""
        limits = {}
        for partition, offset in self.source.positions().items():
            if offset is None or partition not in self._committed:
                self._resume(partition)
            watermark = watermarks.source_watermark(self._committed[partition].values())
            limits[partition] = backpressure(partition, watermark)
        paused = {partition for partition, limit in limits.items() if limit.is_paused}
        self.source.pause(paused)
        chunks = {Partition(chunk.stream, chunk.partition): chunk for chunk in self.source.poll()}
        self._commit_chunks(dict(chunks), {partition for partition, limit in limits.items() if limit.may_overfill})
        self._note_waits(limits.keys() - paused - chunks.keys())
        return bool(chunks)

    def idle(self) -> None:
        """Stays in the consumer group, and reads nothing."""
        self.start_over(*self._committed)
        self._waiting_since = {}
        self._last_in_group = time.monotonic()
        self.source.pause(self.source.positions())
        self.source.poll()

    def start_over(self, *partitions: Partition) -> None:
        """Forgets what was cached of these partitions, so that the next step resumes them from their checkpoints."""
        for partition in partitions:
            self._committed.pop(partition, None)
            self._targets.pop(partition, None)
        self._newest = {}
        self._store.invalidate_caches()

    def confirm(self) -> None:
        """Asks where the partitions end, and stores their lag.

        A partition with no lag takes the source's newest time as its watermark, so that a quiet one holds nothing up.
        """
        # The newest times are those of the call before: a producer's batches for other partitions may be in flight.
        newest = self._newest
        wall_time = self._store.clock()
        stored = self.stored_positions()
        self._newest = {checkpoint: watermarks.newest(stored[checkpoint].values()) for checkpoint in stored}
        ends = self.source.ends()  # these lie past open transactions, whose records are yet to come
        self._ends = {**ends, **self.source.open_transactions()}
        if self._has_topics:
            save_end_offsets(self._store, self._ends)
        self._register_partitions(stored)

        offsets = {
            partition: offset
            for partition, offset in self.source.positions().items()
            if offset is not None and partition in self._committed
        }
        self._targets = {partition: target for partition, target in self._targets.items() if partition in offsets}
        for partition, offset in offsets.items():
            # Under steady traffic a partition is never at its latest end, so an earlier target is kept until reached.
            latest = CatchUpTarget(ends.get(partition, offset + 1), wall_time, newest)
            target = latest if offset >= latest.end else self._targets.setdefault(partition, latest)
            if offset >= target.end:
                self._targets[partition] = latest
            self._refresh(partition, offset, target)
            if partition.number == 0 and partition in ends and epoch_start(offset):
                self._refresh_vanished(partition.stream, stored, CatchUpTarget(epoch_start(offset), wall_time, newest))
        self.source.acknowledge(offsets)

    def stored_positions(self) -> dict[Checkpoint, dict[int, Position]]:
        return read_checkpoints(checkpoint for checkpoints in self._checkpoints.values() for checkpoint in checkpoints)

    def unblocked_positions(self) -> list[list[Position]]:
        """Returns each checkpoint's positions, less those that have been read up to an open transaction."""
        blocked_at = self.source.open_transactions()
        return [
            [
                position
                for number, position in positions.items()
                if position.offset is None or position.offset < blocked_at.get(Partition(stream, number), FOREVER)
            ]
            for stream, checkpoints in self._checkpoints.items()
            for positions in read_checkpoints(checkpoints).values()
        ]

    def stalled_for(self) -> float:
        """Returns the seconds spent out of the group, or for which an unpaused partition with lag has given nothing."""
        return time.monotonic() - min([self._last_in_group, *self._waiting_since.values()])

    def _note_waits(self, silent: Collection[Partition]) -> None:
        now = time.monotonic()
        if self.source.has_joined:
            self._last_in_group = now
        offsets = self.source.positions()
        lagging = (partition for partition in silent if (offsets.get(partition) or 0) < self._ends.get(partition, 0))
        self._waiting_since = {partition: self._waiting_since.get(partition, now) for partition in lagging}

    def _register_partitions(self, stored: StoredPositions) -> None:
        """Gives every checkpoint a position in each partition that it does not know yet."""
        for checkpoint, positions in stored.items():
            partitions = (partition for partition in self._ends if checkpoint in self._checkpoints[partition.stream])
            if numbers := [partition.number for partition in partitions if partition.number not in positions]:
                checkpoint.register(numbers)

    def _resume(self, partition: Partition) -> None:
        """Seeks to the partition's lowest checkpoint. Stages that are further on will skip what they have had."""
        self._committed.pop(partition, None)
        if partition not in self._ends:
            self._ends = {partition: 0, **self.source.ends(), **self.source.open_transactions()}
        self._register_partitions(self.stored_positions())
        stored = read_checkpoints(self._checkpoints[partition.stream])
        positions = {checkpoint: stored[checkpoint][partition.number] for checkpoint in stored}
        offsets = [position.offset for position in positions.values() if position.offset is not None]
        needs_oldest_record = len(offsets) < len(positions)  # some stage has not begun
        if offsets:
            try:
                self.source.seek(partition, min(offsets))
            except GapError as gap:
                if not self._skip_gaps:
                    raise ServerError(f"{gap}; to go on without them, use `streamsample run --skip-gaps`") from None
                log.warning("%s; going on without them", gap)
                needs_oldest_record = True
        if needs_oldest_record:
            self.source.seek(partition, None)
        self._committed[partition] = positions

    def _commit_chunks(self, chunks: dict[Partition, Chunk], may_overfill: Collection[Partition]) -> None:
        """Commits the chunks, in as many batches as it takes."""
        while chunks:
            parts = self._next_batch(chunks, may_overfill)
            first = parts[0].partition
            try:
                moved = self._committer.commit(self._readers[first.stream], parts, needs_room=first not in may_overfill)
            except StaleCommitError:
                for part in parts:
                    del chunks[part.partition]
                self.start_over(*(part.partition for part in parts))
                continue
            if moved is None:
                continue  # with a smaller batch
            for part in parts:
                self._committed[part.partition].update(moved[part.partition])
                self.records_read[first.stream] += len(part.chunk.values)
                whole = chunks[part.partition]
                if part.chunk.stop < whole.stop:
                    chunks[part.partition] = whole.between(part.chunk.stop, whole.stop)
                else:
                    del chunks[part.partition]

    def _next_batch(
        self, chunks: Mapping[Partition, Chunk], may_overfill: Collection[Partition]
    ) -> list[PartitionBatch]:
        """Returns the start of the first chunk, and of the others that are for the same stream and checkpoints."""
        parts = []
        room = self._committer.batch_size
        first_kind = None
        for partition, chunk in chunks.items():
            committed = self._committed[partition]
            behind = {checkpoint: old for checkpoint, old in committed.items() if (old.offset or 0) <= chunk.start}
            kind = (partition.stream, behind.keys(), partition in may_overfill)
            first_kind = first_kind or kind
            if kind != first_kind:
                continue
            # A batch ends at the first record that a checkpoint further on has not had.
            further_on = [old.offset or 0 for checkpoint, old in committed.items() if checkpoint not in behind]
            taken = chunk.between(chunk.start, min([chunk.stop, *further_on])).first(room)
            parts.append(PartitionBatch(partition, taken, behind, self._lag(partition, taken.stop)))
            room -= len(taken.values)
            if not room:
                break
        return parts

    def _lag(self, partition: Partition, offset: int) -> int:
        return max(0, self._ends.get(partition, 0) - offset)

    def _refresh(self, partition: Partition, offset: int, target: CatchUpTarget) -> None:
        """Stores a partition's lag and, if it has reached the target, its new watermark."""
        committed = self._committed[partition]
        moved = {}
        for checkpoint, old in committed.items():
            new = replace(resumed_at(old, offset), lag=self._lag(partition, offset))
            if offset >= target.end:
                watermark = max(old.watermark, target.newest.get(checkpoint, NEVER))
                new = replace(new.with_gaps_ended(target.wall_time), watermark=watermark, confirmed=target.wall_time)
            if new != old:
                moved[checkpoint] = new
        try:
            self._committer.commit_positions(partition, committed, moved)
        except StaleCommitError:
            self.start_over(partition)
        else:
            committed.update(moved)

    def _refresh_vanished(self, stream: str, stored: StoredPositions, target: CatchUpTarget) -> None:
        """Treats the partitions that a recreated topic no longer has as empty, or they would hold its watermark."""
        vanished: dict[Partition, Positions] = defaultdict(dict)
        for checkpoint in self._checkpoints[stream]:
            for number, position in stored[checkpoint].items():
                if Partition(stream, number) not in self._ends:
                    vanished[Partition(stream, number)][checkpoint] = position
        for partition, positions in vanished.items():
            if all((position.offset or 0) <= target.end for position in positions.values()):
                self._committed[partition] = positions
                self._refresh(partition, target.end, target)
