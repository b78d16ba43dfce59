"""The unit in which events and labels wait: a few kilobytes, compressed, in time order."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
import numpy as np
import zstandard
from msgspec import Struct

from streamsample.core.values import Ints
from streamsample.joining.rules import Outcome, TimedLabel

# Each agenda lists blocks by when they next need a visit, on a clock of its own.
Timer = Literal["closing", "covering", "retiring"]
TIMERS: tuple[Timer, ...] = ("closing", "covering", "retiring")
ROWS = 64  # at most; a record's place is its block's number times this, plus its row


class HeldEvent(Struct, gc=False):
    number: int  # of its block
    row: int
    time: int
    key: str
    payload: bytes
    probability: float
    id: str


class HeldLabel(TimedLabel, gc=False):
    number: int
    row: int
    key: str
    payload: bytes


class Block(Struct, array_like=True, gc=False):
    has_events: bool
    stamps: bytes  # apart from the body, since a window that closes without a row needs only these
    body: bytes  # keys and payloads; then probabilities and any ids that are not the keys, or values and digests

    @property
    def times(self) -> Sequence[int]:
        return memoryview(self.stamps).cast("q")


class BlockState(Struct, array_like=True, gc=False):
    """All that changes about a block. Rows that are neither closed nor listed are waiting."""

    closed: int = 0  # the rows before this one have had their verdict
    outcomes: dict[int, Outcome] = {}
    uncovered: set[int] = set()  # the closed rows that have a label, though their window was not covered
    unwritten: set[int] = set()  # the rows with labels that changed nothing, and so are in no output row yet


def by_block(places: Ints) -> dict[int, list[int]]:
    """The rows of each block, from places that are in order."""
    numbers, starts = np.unique(places // ROWS, return_index=True)
    rows, edges = (places % ROWS).tolist(), [*starts.tolist(), len(places)]
    return {number: rows[edges[at] : edges[at + 1]] for at, number in enumerate(numbers.tolist())}


decode_block = msgspec.msgpack.Decoder(Block).decode
decode_block_state = msgspec.msgpack.Decoder(BlockState).decode


class Codec:
    """Not to be shared between threads."""

    def __init__(self) -> None:
        # On a few kilobytes of JSON, these are both quicker and tighter than level 1.
        options = zstandard.ZstdCompressionParameters(strategy=zstandard.STRATEGY_FAST, min_match=7, hash_log=10)
        self._compress = zstandard.ZstdCompressor(compression_params=options).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def cut(self, has_events: bool, times: Ints, columns: Sequence[Sequence[Any]], rows: int) -> list[Block]:
        parts = [slice(start, start + rows) for start in range(0, len(times), rows)]
        bodies = map(msgspec.msgpack.encode, zip(*(map(column.__getitem__, parts) for column in columns), strict=True))
        return [
            Block(has_events, times[part].tobytes(), self._compress(body))
            for part, body in zip(parts, bodies, strict=True)
        ]

    def events(self, number: int, block: Block, rows: Iterable[int]) -> list[HeldEvent]:
        (keys, payloads, odds, ids), times = self._columns(block), block.times
        return [HeldEvent(number, at, times[at], keys[at], payloads[at], odds[at], (ids or keys)[at]) for at in rows]

    def labels(self, number: int, block: Block, rows: Iterable[int]) -> list[HeldLabel]:
        (keys, payloads, values, digests), times = self._columns(block), block.times
        return [HeldLabel(times[at], digests[at], values[at], number, at, keys[at], payloads[at]) for at in rows]

    def _columns(self, block: Block) -> Any:
        return msgspec.msgpack.decode(self._decompress(block.body))
