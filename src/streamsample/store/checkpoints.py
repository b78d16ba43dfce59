"""How far each stage has read each partition, kept beside the state that the reading made."""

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

_PAGE = 2000
_decode = msgspec.json.Decoder(Position).decode


class Checkpoint(NamedTuple):
    """One stage in one shard."""

    stage: str
    shard: Shard

    @property
    def key(self) -> str:
        return self.shard.key(self.stage, "positions")

    def register(self, partitions: Iterable[int]) -> None:
        """A partition that nobody has started on must already hold the clock back."""
        if not self.shard.is_initialised():
            raise WipedError(self.shard.store.name)
        commit = Commit(self.shard)
        for partition in partitions:
            commit.call("HSETNX", self.key, partition, msgspec.json.encode(Position()))
        commit.apply()

    def read(self) -> dict[int, Position]:
        return read_checkpoints([self])[self]

    def move(self, commit: Commit, partition: int, old: Position, new: Position) -> None:
        """Makes the commit depend on the old position: a replay or a stale owner then changes nothing."""
        commit.expect(self.key, str(partition), msgspec.json.encode(old))
        commit.put(self.key, {partition: msgspec.json.encode(new)})

    def note(self, commit: Commit, notes: Mapping[str, Arg]) -> None:
        """Small facts for `status`."""
        commit.put(self.shard.key(self.stage, "notes"), notes)

    def add_pending_letters(self, commit: Commit, letters: Collection[str]) -> None:
        """Dead letters are owed to the tracks that read them as dead, and replayed to those alone."""
        now = self.shard.store.clock()
        commit.call("ZADD", self._pending_letters_key, *(part for letter in letters for part in (now, letter)))

    def remove_pending_letters(self, commit: Commit, letters: Collection[str]) -> None:
        commit.call("ZREM", self._pending_letters_key, *letters)

    def pending_letters(self, letters: Sequence[str]) -> set[str]:
        client, key = self.shard.client, self._pending_letters_key
        return {letter for page in pages(letters, _PAGE) for letter in compress(page, client.zmscore(key, page))}

    def expire_pending_letters(self, before: int) -> None:
        while letters := self.shard.client.zrangebyscore(self._pending_letters_key, "-inf", before, 0, _PAGE):
            self.shard.client.zrem(self._pending_letters_key, *letters)

    @property
    def _pending_letters_key(self) -> str:
        return self.shard.key(self.stage, "owed")

    def notes(self) -> dict[str, str]:
        stored = self.shard.client.hgetall(self.shard.key(self.stage, "notes"))
        return {name.decode(): note.decode() for name, note in stored.items()}


def decode_positions(reply: Sequence[bytes]) -> dict[int, Position]:
    return {int(partition): _decode(value) for partition, value in pairs(reply)}


def read_checkpoints(checkpoints: Iterable[Checkpoint]) -> dict[Checkpoint, dict[int, Position]]:
    by_shard = defaultdict(list)
    for checkpoint in checkpoints:
        by_shard[checkpoint.shard].append(checkpoint)
    return {
        checkpoint: decode_positions(reply)
        for shard, own in by_shard.items()
        for checkpoint, reply in zip(own, shard.read(*(("HGETALL", checkpoint.key) for checkpoint in own)), strict=True)
    }


def update_tails(checkpoints: Sequence[Checkpoint], extend: Callable[[list[Tail]], list[Tail]]) -> list[Tail]:
    """A file's positions mean something only with the tails that it was sorted in, so these are stored too."""
    home, key = checkpoints[0].shard, checkpoints[0].shard.key(checkpoints[0].stage, "file")
    shards = home.store.shards
    while True:
        stored, names = home.client.hmget(key, ["tails", "tracks"])
        # Those of stages that have left the config count too, since they may come back.
        known = {(checkpoint.stage, shards.index(checkpoint.shard)) for checkpoint in checkpoints}
        known |= msgspec.json.decode(names or b"[]", type=set[tuple[str, int]])
        positions = read_checkpoints(
            Checkpoint(stage, shards[number]) for stage, number in known if number < len(shards)
        )
        offsets = {position.offset for own in positions.values() for position in own.values() if position.offset}
        tails = extend(_merged(msgspec.json.decode(stored, type=list[Tail]), offsets) if stored and offsets else [])
        commit = Commit(home)
        commit.expect(key, "tails", stored)
        commit.put(key, {"tails": msgspec.json.encode(tails), "tracks": msgspec.json.encode(known)})
        with suppress(StaleCommitError):
            commit.apply()
            return tails


def _merged(tails: Sequence[Tail], offsets: Collection[int]) -> list[Tail]:
    """Two neighbours count as one unless some position lies within them."""
    kept: list[Tail] = []
    for tail in tails:
        start = kept[-2].stop if len(kept) > 1 else 0
        if kept and not any(start < offset < tail.stop for offset in offsets):
            kept.pop()
        kept.append(tail)
    return kept
