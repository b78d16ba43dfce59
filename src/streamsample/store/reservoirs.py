"""A sample's reservoirs in one shard. `lua/reservoir.lua` describes the keys."""

import math
import secrets
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import add

import msgspec
import numpy as np

from streamsample.core.values import pages
from streamsample.sampling.design import Draw
from streamsample.sampling.reservoir import Cell, Entry, Reservoir
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.store.shards import Arg, Commit, Shard

_SIGN_BIT = 2**63
_ALL_BITS = 2**64 - 1
_EARLIEST_WINDOW = -(2**63)
_WINDOW_BYTES = 8
_RANK_BYTES = 24
_PAGE_SIZE = 2000
_WORK_PER_ENTRY = 8  # in microseconds of Redis's time
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Reservoirs:
    """The reservoirs of a sample, or the candidates of a queue's rounds."""

    def __init__(self, shard: Shard, owner: str) -> None:
        self.shard = shard
        self._rows_key = shard.key(owner, "rows")
        self._cells_key = shard.key(owner, "cells")
        self._counts_key = shard.key(owner, "counts")
        self._cache_versions_key = shard.key(owner, "gates")  # the stored name of the threshold caches' versions
        # Every Lua step of a reservoir starts with these.
        self._keys = [shard.key(owner, "order"), self._rows_key, self._cells_key, shard.key(owner, "thresholds")]

    def offer(self, commit: Commit, cache: ThresholdCache, draw: Draw) -> None:
        """Offers the events that pass the threshold cache. Once the commit is applied, the cache is updated."""
        # If Redis has lost the write that the cached thresholds came from, they may turn away events that belong in
        # the sample. This guard then fails the commit, which empties the cache.
        if cache.version:
            commit.expect(self._cache_versions_key, cache.name, cache.version)
        admitted = cache.admit(draw)
        if not admitted:
            return
        new_version = secrets.token_hex(8)
        commit.step("set_cache_version", [self._cache_versions_key], [cache.name, new_version])

        def update_cache(results: list[list[bytes]]) -> None:
            cache.version = new_version
            for cell, (threshold, last_cell) in zip(admitted, results, strict=True):
                last_stratum = _unpack_cell(last_cell)[1] if last_cell else None
                cache.update(cell, _unpack_threshold(threshold), last_stratum)

        entry_count = sum(map(len, admitted.values()))
        args = [cache.capacity, cache.max_strata, *_pack_offer(admitted)]
        commit.step("offer", [*self._keys, self._counts_key], args, entry_count * _WORK_PER_ENTRY, update_cache)
        oldest_window = cache.oldest_window(*(window for window, _ in admitted))
        if oldest_window is not None:
            self.drop_windows(commit, oldest_window, entry_count)

    def retract(self, commit: Commit, draw: Draw) -> None:
        """Takes these events out of their reservoirs. The thresholds stay, so the probabilities stay right."""
        cells, cell_of_row = draw.cells()
        args: list[Arg] = [len(draw.batch)]
        for cell_index, event_id in zip(cell_of_row, draw.batch.ids, strict=True):
            args += (_pack_cell(cells[cell_index]), event_id)
        commit.step("retract", self._keys, args)

    def drop_windows(self, commit: Commit, before: int, just_added: int = 0) -> None:
        """Deletes the windows that start before a time.

        One call deletes a limited number of entries, but always more than were just added, so that it keeps up.
        """
        packed_window = _pack_cell((before, 0))[:_WINDOW_BYTES]
        commit.step("drop_windows", self._keys, [packed_window, just_added + _PAGE_SIZE])

    def cells(self, since: int = _EARLIEST_WINDOW, limit: int = -1) -> list[Cell]:
        """Returns the cells whose windows start at `since` or later, in order. A limit of -1 means all."""
        packed_cells = self.shard.client.zrangebylex(self._cells_key, b"[" + _pack_cell((since, 0)), "+", 0, limit)
        return list(map(_unpack_cell, packed_cells))

    def holds(self, cells_and_ids: Sequence[tuple[Cell, str]]) -> list[bool]:
        """Returns whether each cell has the event with that id."""
        fields = [_pack_cell(cell) + event_id.encode() for cell, event_id in cells_and_ids]
        client = self.shard.client
        return [bool(row) for page in pages(fields, _PAGE_SIZE) for row in client.hmget(self._rows_key, page)]

    def read(self, cells: Iterable[Cell]) -> Iterator[tuple[Cell, Reservoir]]:
        """Yields each cell with its reservoir."""
        for cell in cells:
            yield cell, self._read_cell(cell)

    def _read_cell(self, cell: Cell) -> Reservoir:
        packed_cell = _pack_cell(cell)
        cursor = packed_cell
        entries: list[Entry] = []
        while True:
            threshold, cursor, values = self.shard.run("read_cell", self._keys, [packed_cell, cursor, _PAGE_SIZE])
            entries += (_decode_entry(value[_RANK_BYTES:]) for value in values)
            if len(values) < _PAGE_SIZE:
                return Reservoir(entries, _unpack_threshold(threshold))


def _pack_offer(entries_by_cell: dict[Cell, list[Entry]]) -> list[Arg]:
    """Returns the cells, the members of `order` and the values of `rows`, as the Lua step `offer` takes them."""
    cells = list(map(_pack_cell, entries_by_cell))
    entries = list(chain.from_iterable(entries_by_cell.values()))
    cell_of_entry = chain.from_iterable(map(repeat, cells, map(len, entries_by_cell.values())))
    ranks = _pack_ranks(entries)
    members = [
        cell + rank + cell + entry.id.encode() for cell, rank, entry in zip(cell_of_entry, ranks, entries, strict=True)
    ]
    values = map(add, ranks, map(msgspec.msgpack.encode, entries))
    return [len(cells), *cells, len(entries), *members, *values]


# Redis sorts these by their bytes, so numbers are packed in a way that keeps their order: big-endian, with the sign
# bit flipped. A negative float has all its other bits flipped too.


@lru_cache(maxsize=256)
def _pack_cell(cell: Cell) -> bytes:
    window, stratum = cell
    return struct.pack(">QQ", window + _SIGN_BIT, stratum)


def _unpack_cell(packed: bytes) -> Cell:
    window, stratum = struct.unpack(">QQ", packed)
    return window - _SIGN_BIT, stratum


def _pack_ranks(entries: Sequence[Entry]) -> list[bytes]:
    keys, times, body_hashes = zip(*map(Entry.rank, entries), strict=True)
    sign_bit = np.uint64(_SIGN_BIT)
    key_bits = np.array(keys).view(np.uint64)
    columns = (
        np.where(key_bits & sign_bit, ~key_bits, key_bits | sign_bit),
        np.array(times).view(np.uint64) ^ sign_bit,
        np.array(body_hashes, np.uint64),
    )
    return list(np.column_stack(columns).astype(">u8").view(f"V{_RANK_BYTES}").ravel().tolist())


def _unpack_threshold(packed: bytes) -> float:
    """Returns the key at the start of a packed rank. A reservoir that has turned nothing away has none."""
    if not packed:
        return math.inf
    sortable_bits = int.from_bytes(packed)
    flipped_bits = _SIGN_BIT if sortable_bits & _SIGN_BIT else _ALL_BITS
    return float(struct.unpack(">d", (sortable_bits ^ flipped_bits).to_bytes(8))[0])
