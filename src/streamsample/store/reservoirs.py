"""A sample's reservoirs in one shard. lua/reservoir.lua has the layout."""

import math
import secrets
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, repeat
from operator import add
from typing import Any

import msgspec
import numpy as np

from streamsample.core.values import pages
from streamsample.sampling.design import Draw
from streamsample.sampling.reservoir import SHARED, Cell, Entry, Reservoir
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.store.shards import Arg, Commit, Shard

_SIGN = 2**63
_RANK_BYTES = 24
_PAGE = 2000
_WORK_PER_ENTRY = 8
_decode_entry = msgspec.msgpack.Decoder(Entry).decode


class Reservoirs:
    def __init__(self, shard: Shard, owner: str) -> None:
        self.shard, self._owner = shard, owner
        self._keys = [shard.key(owner, part) for part in ("order", "rows", "cells", "thresholds")]

    def offer(self, commit: Commit, gate: ThresholdCache, draw: Draw) -> None:
        gates = self.shard.key(self._owner, "gates")
        if gate.version:
            commit.expect(gates, gate.name, gate.version)
        offers = gate.admit(draw)
        if not offers:
            return
        cells, entries = list(map(_pack_cell, offers)), list(chain.from_iterable(offers.values()))
        homes, ranks = chain.from_iterable(map(repeat, cells, map(len, offers.values()))), _ranks(entries)
        args: list[Arg] = [gate.capacity, gate.max_strata, len(cells), *cells, len(entries)]
        args += [
            cell + rank + cell + entry.id.encode() for cell, rank, entry in zip(homes, ranks, entries, strict=True)
        ]
        args += map(add, ranks, map(msgspec.msgpack.encode, entries))

        version = secrets.token_hex(8)
        commit.step("sign_gate", [gates], [gate.name, version])

        def teach_gate(results: list[list[bytes]]) -> None:
            gate.version = version
            for cell, (threshold, last) in zip(offers, results, strict=True):
                gate.learn(cell, _unpack_key(threshold), _unpack_cell(last)[1] if last else SHARED)

        keys = [*self._keys, self.shard.key(self._owner, "counts")]
        commit.step("offer", keys, args, len(entries) * _WORK_PER_ENTRY, teach_gate)
        if (oldest := gate.oldest_window(*(window for window, _ in offers))) is not None:
            self.drop_windows(commit, oldest, len(entries))

    def retract(self, commit: Commit, draw: Draw) -> None:
        cells, places = draw.cells()
        pairs = zip((_pack_cell(cells[place]) for place in places), draw.batch.ids, strict=True)
        commit.step("retract", self._keys, [len(draw.batch), *(part for pair in pairs for part in pair)])

    def drop_windows(self, commit: Commit, before: int, at_least: int = 0) -> None:
        """Bounded, but always by more than was just added, so that it keeps up."""
        commit.step("drop_windows", self._keys, [_pack_cell((before, 0))[:8], at_least + _PAGE])

    def cells(self, since: int = -_SIGN, limit: int = -1) -> list[Cell]:
        found = self.shard.client.zrangebylex(self._keys[2], b"[" + _pack_cell((since, 0)), "+", 0, limit)
        return list(map(_unpack_cell, found))

    def holds(self, places: Sequence[tuple[Cell, str]]) -> list[bool]:
        fields = [_pack_cell(cell) + event_id.encode() for cell, event_id in places]
        return [bool(row) for page in pages(fields, _PAGE) for row in self.shard.client.hmget(self._keys[1], page)]

    def read(self, cells: Iterable[Cell]) -> Iterator[tuple[Cell, Reservoir]]:
        for cell in cells:
            packed = after = _pack_cell(cell)
            entries: list[Entry] = []
            values: Any = None
            while values is None or len(values) == _PAGE:
                threshold, after, values = self.shard.run("read_cell", self._keys, [packed, after, _PAGE])
                entries += (_decode_entry(value[_RANK_BYTES:]) for value in values)
            yield cell, Reservoir(entries, _unpack_key(threshold))


# Numbers are packed so that their bytes sort as they do.


@lru_cache(maxsize=256)
def _pack_cell(cell: Cell) -> bytes:
    return struct.pack(">QQ", cell[0] + _SIGN, cell[1])


def _unpack_cell(packed: bytes) -> Cell:
    window, stratum = struct.unpack(">QQ", packed)
    return window - _SIGN, stratum


def _ranks(entries: Sequence[Entry]) -> list[bytes]:
    keys, times, digests = zip(*map(Entry.rank, entries), strict=True)
    bits, sign = np.array(keys).view(np.uint64), np.uint64(_SIGN)
    columns = (
        np.where(bits & sign, ~bits, bits | sign),
        np.array(times).view(np.uint64) ^ sign,
        np.array(digests, np.uint64),
    )
    return list(np.column_stack(columns).astype(">u8").view(f"V{_RANK_BYTES}").ravel().tolist())


def _unpack_key(packed: bytes) -> float:
    if not packed:
        return math.inf
    sortable = int.from_bytes(packed)
    return float(struct.unpack(">d", (sortable ^ (_SIGN if sortable & _SIGN else 2**64 - 1)).to_bytes(8))[0])
