"""Blocks: the unit in which events and labels are held.

A block has up to `MAX_ROWS` records of one side, in time order, and is compressed to a few kilobytes. It never
changes; what has become of its records is in its `BlockState`. A record's address is one integer: its block's number
times `MAX_ROWS`, plus its row.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import zstandard
from msgspec import Struct

from streamsample.core.values import Ints
from streamsample.joining.rules import Outcome, TimedLabel

MAX_ROWS = 64


class HeldEvent(Struct, gc=False):
    """An event, unpacked from its block."""

    block_number: int
    row: int
    time: int
    key: str  # the join key: the id, or the fields named by `on`
    payload: bytes
    probability: float  # its chance of being held
    id: str


class HeldLabel(TimedLabel, gc=False):
    """A label, unpacked from its block."""

    block_number: int
    row: int
    key: str
    payload: bytes


class Block(Struct, array_like=True, gc=False):
    """Events or labels, column by column.

    The body of an event block has keys, payloads, probabilities and ids; the ids are left out if they are the keys.
    The body of a label block has keys, payloads, values and digests.
    """

    has_events: bool
    packed_times: bytes  # outside the compressed body, since a window that closes without a row needs only these
    body: bytes

    @property
    def times(self) -> Sequence[int]:
        return memoryview(self.packed_times).cast("q")


class BlockState(Struct, array_like=True, gc=False):
    """What has become of a block's records. A row that is neither closed nor in `outcomes` is waiting."""

    closed: int = 0  # how many rows, from the first, have had their timer fire
    outcomes: dict[int, Outcome] = {}  # by row. A closed event with none here has the default: see `defaults.py`
    labelled_uncovered: set[int] = set()  # the closed rows that have a label, though their window was not covered
    unwritten: set[int] = set()  # the rows with labels that changed nothing, and so are in no output row yet


decode_block = msgspec.msgpack.Decoder(Block).decode
decode_block_state = msgspec.msgpack.Decoder(BlockState).decode


def rows_by_block(addresses: Ints) -> dict[int, list[int]]:
    """Groups sorted addresses into the rows of each block.

    >>> rows_by_block(np.array([1, 5, MAX_ROWS + 2]))
    {0: [1, 5], 1: [2]}
    """
    block_numbers, starts = np.unique(addresses // MAX_ROWS, return_index=True)
    rows = (addresses % MAX_ROWS).tolist()
    bounds = pairwise([*starts.tolist(), len(addresses)])
    return {number: rows[start:stop] for number, (start, stop) in zip(block_numbers.tolist(), bounds, strict=True)}


class Codec:
    """Packs records into blocks and unpacks them. One codec must not be shared between threads."""

    def __init__(self) -> None:
        # On a few kilobytes of JSON, these options are both quicker and tighter than level 1.
        options = zstandard.ZstdCompressionParameters(strategy=zstandard.STRATEGY_FAST, min_match=7, hash_log=10)
        self._compress = zstandard.ZstdCompressor(compression_params=options).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def pack(self, has_events: bool, times: Ints, columns: Sequence[Sequence[Any]], rows_per_block: int) -> list[Block]:
        """Cuts records that are in time order into blocks. `columns` are those of a block's body."""
        blocks = []
        for start in range(0, len(times), rows_per_block):
            rows = slice(start, start + rows_per_block)
            body = msgspec.msgpack.encode([column[rows] for column in columns])
            blocks.append(Block(has_events, times[rows].tobytes(), self._compress(body)))
        return blocks

    def events(self, block_number: int, block: Block, rows: Iterable[int]) -> list[HeldEvent]:
        """Unpacks these rows of an event block."""
        keys, payloads, probabilities, ids = self._columns(block)
        ids = ids or keys
        times = block.times
        return [
            HeldEvent(block_number, row, times[row], keys[row], payloads[row], probabilities[row], ids[row])
            for row in rows
        ]

    def labels(self, block_number: int, block: Block, rows: Iterable[int]) -> list[HeldLabel]:
        """Unpacks these rows of a label block."""
        keys, payloads, values, digests = self._columns(block)
        times = block.times
        return [
            HeldLabel(times[row], digests[row], values[row], block_number, row, keys[row], payloads[row])
            for row in rows
        ]

    def _columns(self, block: Block) -> Any:
        return msgspec.msgpack.decode(self._decompress(block.body))
