"""Checkpoints: how far each stage has read each partition.

A checkpoint is in the same shard as the state that its stage makes, and both change in one commit. So the stored
position says exactly which records the state includes, and `Checkpoint.move` can refuse a batch that is replayed.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import msgspec

from streamsample.core.partitions import Tail
from streamsample.core.values import pages
from streamsample.core.watermarks import Position
from streamsample.errors import StaleCommitError, WipedError
from streamsample.store.shards import Arg, Commit, Shard, pairs

_PAGE_SIZE = 2000
_decode_position = msgspec.json.Decoder(Position).decode


class Checkpoint(NamedTuple):
    """The positions of one stage in one shard, with its notes and its pending dead letters."""

    stage: str
    shard: Shard

    @property
    def key(self) -> str:
        """The key of the hash from partition numbers to positions."""
        return self.shard.key(self.stage, "positions")

    def register(self, partitions: Iterable[int]) -> None:
        """Gives each new partition an empty position, so that it holds the watermark back until it is read."""
        if not self.shard.is_initialised():
            raise WipedError(self.shard.store.name)
        commit = Commit(self.shard)
        for partition in partitions:
            commit.call("HSETNX", self.key, partition, msgspec.json.encode(Position()))
        commit.apply()

    def read(self) -> dict[int, Position]:
        """Returns the position in each partition."""
        return read_checkpoints([self])[self]

    def move(self, commit: Commit, partition: int, old: Position, new: Position) -> None:
        """Adds the new position to the commit, and makes the whole commit depend on the old one still being stored.

        This is what makes a replay harmless. If the batch was committed before, or another worker has taken the
        partition over and read on, the stored position is no longer `old`, and the commit changes nothing.
        """
        commit.expect(self.key, str(partition), msgspec.json.encode(old))
        commit.put(self.key, {partition: msgspec.json.encode(new)})

    def note(self, commit: Commit, notes: Mapping[str, Arg]) -> None:
        """Stores small facts about the stage, for `status` to show."""
        commit.put(self.shard.key(self.stage, "notes"), notes)

    def notes(self) -> dict[str, str]:
        """Returns the facts that `note` has stored."""
        stored = self.shard.client.hgetall(self.shard.key(self.stage, "notes"))
        return {name.decode(): note.decode() for name, note in stored.items()}

    def add_pending_letters(self, commit: Commit, letters: Collection[str]) -> None:
        """Records the ids of dead letters that this stage skipped, so that replaying them reaches only such stages."""
        now = self.shard.store.clock()
        commit.call("ZADD", self._pending_letters_key, *(arg for letter_id in letters for arg in (now, letter_id)))

    def remove_pending_letters(self, commit: Commit, letters: Collection[str]) -> None:
        """Records that this stage has now taken the dead letters with these ids."""
        commit.call("ZREM", self._pending_letters_key, *letters)

    def pending_letters(self, letters: Sequence[str]) -> set[str]:
        """Returns those of the dead letters' ids that this stage has yet to take."""
        pending: set[str] = set()
        for page in pages(letters, _PAGE_SIZE):
            pending.update(compress(page, self.shard.client.zmscore(self._pending_letters_key, page)))
        return pending

    def expire_pending_letters(self, before: int) -> None:
        """Forgets the dead letters that were recorded up to this wall time."""
        client = self.shard.client
        while letters := client.zrangebyscore(self._pending_letters_key, "-inf", before, 0, _PAGE_SIZE):
            client.zrem(self._pending_letters_key, *letters)

    @property
    def _pending_letters_key(self) -> str:
        return self.shard.key(self.stage, "owed")  # the stored name of the pending dead letters


def dead_letter_commit(shard: Shard) -> Commit:
    """Returns a commit for resubmitted dead letters. No checkpoint moves, so a counter guards against a rival."""
    key = shard.key("replays")
    commit = Commit(shard, needs_room=True)
    commit.expect(key, "count", shard.client.hget(key, "count"))
    commit.call("HINCRBY", key, "count", 1)
    return commit


def decode_positions(reply: Sequence[bytes]) -> dict[int, Position]:
    """Returns the position in each partition, from the raw reply to HGETALL of a checkpoint's key."""
    return {int(partition): _decode_position(position) for partition, position in pairs(reply)}


def read_checkpoints(checkpoints: Iterable[Checkpoint]) -> dict[Checkpoint, dict[int, Position]]:
    """Returns the positions of several checkpoints, with one atomic read per shard."""
    by_shard = defaultdict(list)
    for checkpoint in checkpoints:
        by_shard[checkpoint.shard].append(checkpoint)
    positions = {}
    for shard, shard_checkpoints in by_shard.items():
        replies = shard.read(*(("HGETALL", checkpoint.key) for checkpoint in shard_checkpoints))
        for checkpoint, reply in zip(shard_checkpoints, replies, strict=True):
            positions[checkpoint] = decode_positions(reply)
    return positions


def update_tails(checkpoints: Sequence[Checkpoint], extend: Callable[[list[Tail]], list[Tail]]) -> list[Tail]:
    """Passes a file's stored tails to `extend`, then stores and returns the result.

    A tail is a stretch of rows that was added to the file between two runs. Each is sorted by time on its own, and
    offsets count rows in that order. So the positions of `checkpoints` mean something only together with the tails.
    """
    home = checkpoints[0].shard
    key = home.key(checkpoints[0].stage, "file")
    shards = home.store.shards
    while True:
        # "tracks" is the stored name for the file's checkpoints, each as a stage and a shard number.
        stored_tails, stored_readers = home.client.hmget(key, ["tails", "tracks"])
        readers = {(checkpoint.stage, shards.index(checkpoint.shard)) for checkpoint in checkpoints}
        # Stages that have left the config count too, since they may come back.
        readers |= msgspec.json.decode(stored_readers or b"[]", type=set[tuple[str, int]])
        offsets = _offsets(Checkpoint(stage, shards[number]) for stage, number in readers if number < len(shards))
        tails = []
        if stored_tails and offsets:
            tails = _merged_tails(msgspec.json.decode(stored_tails, type=list[Tail]), offsets)
        tails = extend(tails)

        commit = Commit(home)
        commit.expect(key, "tails", stored_tails)
        commit.put(key, {"tails": msgspec.json.encode(tails), "tracks": msgspec.json.encode(readers)})
        with suppress(StaleCommitError):  # another process changed the tails first, so start again from those
            commit.apply()
            return tails


def _offsets(checkpoints: Iterable[Checkpoint]) -> set[int]:
    """Returns the offsets of the checkpoints that have read anything."""
    return {
        position.offset
        for positions in read_checkpoints(checkpoints).values()
        for position in positions.values()
        if position.offset
    }


def _merged_tails(tails: Sequence[Tail], offsets: Collection[int]) -> list[Tail]:
    """Merges each two neighbouring tails into one, unless some stage has stopped partway through them."""
    merged: list[Tail] = []
    for tail in tails:
        previous_start = merged[-2].stop if len(merged) > 1 else 0
        if merged and not any(previous_start < offset < tail.stop for offset in offsets):
            merged.pop()
        merged.append(tail)
    return merged
