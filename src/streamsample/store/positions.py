"""How far each stage has read each partition, kept beside the state that the reading made."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec

from streamsample.errors import StaleCommitError
from streamsample.joining.clocks import Position
from streamsample.store.shards import Arg, Commit, Shard
from streamsample.transport.base import Tail

_decode = msgspec.json.Decoder(Position).decode


class Track(NamedTuple):
    """One stage in one shard."""

    stage: str
    shard: Shard

    @property
    def key(self) -> str:
        return self.shard.key(self.stage, "positions")

    def register(self, partitions: Iterable[int]) -> None:
        """A partition that nobody has started on must already hold the clock back."""
        commit = Commit(self.shard)
        for partition in partitions:
            commit.call("HSETNX", self.key, partition, msgspec.json.encode(Position()))
        commit.apply()

    def read(self) -> dict[int, Position]:
        return decode_positions(self.shard.client.hgetall(self.key))

    def move(self, commit: Commit, partition: int, old: Position, new: Position) -> None:
        """Makes the commit depend on the old position: a replay or a stale owner then changes nothing."""
        commit.expect(self.key, str(partition), msgspec.json.encode(old))
        commit.put(self.key, {partition: msgspec.json.encode(new)})

    def note(self, commit: Commit, notes: Mapping[str, Arg]) -> None:
        """Small facts for `status`."""
        commit.put(self.shard.key(self.stage, "notes"), notes)

    def notes(self) -> dict[str, str]:
        stored = self.shard.client.hgetall(self.shard.key(self.stage, "notes"))
        return {name.decode(): note.decode() for name, note in stored.items()}


def decode_positions(stored: Mapping[bytes, bytes]) -> dict[int, Position]:
    return {int(partition): _decode(value) for partition, value in stored.items()}


def read_tracks(tracks: Iterable[Track]) -> dict[Track, dict[int, Position]]:
    listed = list(tracks)
    pipeline = listed[0].shard.client.pipeline(transaction=False)
    for track in listed:
        pipeline.hgetall(track.key)
    return dict(zip(listed, map(decode_positions, pipeline.execute()), strict=True))


def update_tails(tracks: Sequence[Track], extend: Callable[[list[Tail]], list[Tail]]) -> list[Tail]:
    """A file's positions mean something only with the tails that it was sorted in, so these are stored too."""
    shard, key = tracks[0].shard, tracks[0].shard.key(tracks[0].stage, "file")
    while True:
        stored = shard.client.hget(key, "tails")
        offsets = [p.offset for positions in read_tracks(tracks).values() for p in positions.values() if p.offset]
        tails = msgspec.json.decode(stored, type=list[Tail]) if stored and offsets else []
        # Tails that every track has finished count as one.
        finished = sum(tail.stop <= min(offsets) for tail in tails)
        tails = extend(tails[max(0, finished - 1) :])
        commit = Commit(shard)
        commit.expect(key, "tails", stored)
        commit.put(key, {"tails": msgspec.json.encode(tails)})
        with suppress(StaleCommitError):
            commit.apply()
            return tails
