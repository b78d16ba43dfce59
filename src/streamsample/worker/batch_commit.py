"""Commits a batch of records. In each shard, its effects and its checkpoints are stored together or not at all.

This is what makes a replay harmless. A stage has a checkpoint in every shard where it keeps state, so a crash between
two shards' commits leaves each of them consistent. Records are then read again in one of two ways:

- A worker that starts, or takes over a partition, resumes from the lowest checkpoint. It gives each record only to
  the checkpoints that are not past it (`Consumer._next_batch`).
- A worker that has lost its partition without knowing goes on from where it was. A commit holds only if its
  checkpoints are still where that worker found them, so this one fails and changes nothing.

Output rows are part of the committed state: they wait in the outbox (store/outbox.py) until they have been written.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
from msgspec.structs import replace

from streamsample.core.batch import Chunk
from streamsample.core.offsets import broker_offset, epoch_start
from streamsample.core.partitions import Partition
from streamsample.core.watermarks import Position
from streamsample.decoding.decoder import Decoded, OversizedError
from streamsample.decoding.event_time import NO_TIME
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.shards import Commit, Shard, Store
from streamsample.worker.stages import SourceReader

Positions = dict[Checkpoint, Position]  # in one partition
_MAX_RECORDS = 5000
_MAX_WORK = 12_000  # about as many microseconds for which a commit may keep Redis to itself


@dataclass(frozen=True, slots=True)
class PartitionBatch:
    """One partition's part of a batch."""

    partition: Partition
    chunk: Chunk
    positions: Positions  # as last committed, of the checkpoints that have not had these records
    lag: int  # the records that follow the chunk


class BatchCommitter:
    """Commits batches, and learns how many records one may have."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.batch_size = _MAX_RECORDS

    def commit(
        self, readers: Sequence[SourceReader], parts: Sequence[PartitionBatch], needs_room: bool
    ) -> dict[Partition, Positions] | None:
        """Returns the new positions, or None if the batch is too large, in which case `batch_size` has been lowered.

        Raises StaleCommitError if a checkpoint is no longer where `parts` says. The steps are:

        1. Decode the records, once for each reader of their stream.
        2. Have each stage add its effects to its shard's commit. Nothing is stored yet.
        3. Give up if that would keep Redis busy too long.
        4. Stop the worker if too many records are dead letters, before any of these is passed over.
        5. Add the moves of the checkpoints, on which each commit then depends.
        6. Apply the commits, one script per shard.
        """
        behind = parts[0].positions.keys()
        chunks = [part.chunk for part in parts]
        size = sum(len(chunk.values) for chunk in chunks)

        # 1. Decode.
        try:
            batches = [
                (reader, reader.decoder.decode(*chunks, bounded=True))
                for reader in readers
                if not behind.isdisjoint(reader.checkpoints)
            ]
        except OversizedError as error:
            self.batch_size = error.fitting
            return None

        # 2. Plan the effects.
        commits = _commits_by_shard(behind, needs_room)
        for reader, decoded in batches:
            reader.plan(decoded, size, {each: commits[each.shard] for each in reader.checkpoints if each in behind})

        # 3. Check the size.
        if not self._adapt_batch_size(size, max((commit.work for commit in commits.values()), default=0)):
            return None

        # 4. Check the dead letters. Records that are read again, for a stage that was added later, are not counted.
        for reader, decoded in batches:
            if reader.breaker and reader.checkpoints[0] in behind:
                reader.breaker.add(decoded)
                reader.breaker.check()

        # 5. Move the checkpoints.
        moved = _positions_after(parts, batches)
        for part in parts:
            _add_moves(commits, part.partition, part.positions, moved[part.partition])

        # 6. Apply.
        self._apply(commits)
        return moved

    def commit_positions(self, partition: Partition, old: Positions, new: Positions) -> None:
        """Stores positions that have changed though no record was read, as when a watermark or the lag has moved."""
        commits = _commits_by_shard(new, needs_room=False)
        _add_moves(commits, partition, old, new)
        self._apply(commits)

    def _adapt_batch_size(self, size: int, work: int) -> bool:
        """Sets the next batch's size from this one's work. Returns whether this one is small enough."""
        if work > _MAX_WORK and size > 1:
            self.batch_size = max(1, size * _MAX_WORK * 3 // (4 * work))
            return False
        if 2 * work < _MAX_WORK:
            self.batch_size = min(_MAX_RECORDS, 2 * self.batch_size)
        return True

    def _apply(self, commits: Mapping[Shard, Commit]) -> None:
        # The home shard goes first, so that an event is in its round before a label can look for it there.
        for shard in self._store.shards:
            if shard in commits:
                commits[shard].apply()


def resumed_at(position: Position, offset: int) -> Position:
    """Returns the position when reading goes on from `offset`. A recreated topic follows a gap of unknown size."""
    if position.offset is None:
        return replace(position.arrived_at(broker_offset(offset)), offset=offset)
    if position.offset < epoch_start(offset):
        position = replace(position.with_gap(), offset=epoch_start(offset))
    return position.arrived_at(offset)


def _commits_by_shard(checkpoints: Iterable[Checkpoint], needs_room: bool) -> dict[Shard, Commit]:
    return {shard: Commit(shard, needs_room) for shard in {checkpoint.shard for checkpoint in checkpoints}}


def _add_moves(commits: Mapping[Shard, Commit], partition: Partition, old: Positions, new: Positions) -> None:
    for checkpoint, position in new.items():
        checkpoint.move(commits[checkpoint.shard], partition.number, old[checkpoint], position)


def _positions_after(
    parts: Sequence[PartitionBatch], batches: Sequence[tuple[SourceReader, Decoded]]
) -> dict[Partition, Positions]:
    """Returns where each checkpoint will be after the batch. Its watermark follows the times that its reader saw."""
    moved: dict[Partition, Positions] = {part.partition: {} for part in parts}
    boundaries = list(accumulate(len(part.chunk.values) for part in parts))[:-1]
    for reader, decoded in batches:
        checkpoints = [checkpoint for checkpoint in reader.checkpoints if checkpoint in parts[0].positions]
        for part, times in zip(parts, np.split(decoded.watermark_times, boundaries), strict=True):
            known_times = times[times != NO_TIME]
            after = {}
            for old in {part.positions[checkpoint] for checkpoint in checkpoints}:  # they mostly share one position
                new = replace(resumed_at(old, part.chunk.start), offset=part.chunk.stop, lag=part.lag)
                after[old] = new.having_seen(known_times, decoded.first_labels)
            moved[part.partition] |= {checkpoint: after[part.positions[checkpoint]] for checkpoint in checkpoints}
    return moved
