"""The unit in which events and labels wait: a few kilobytes, compressed, in time order."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import zstandard
from msgspec import Struct

from streamsample.joining.rules import Outcome
from streamsample.records.values import Label

# Each agenda lists blocks by when they next need a visit, on a clock of its own.
Agenda = Literal["closing", "covering", "retiring"]
AGENDAS: tuple[Agenda, ...] = ("closing", "covering", "retiring")


class EventBlock(Struct, array_like=True, tag=0, gc=False):
    keys: list[str]
    times: list[int]
    payloads: Sequence[bytes]
    probabilities: list[float]
    own_ids: list[str] | None  # only where they differ from the keys

    @property
    def ids(self) -> list[str]:
        return self.own_ids or self.keys


class LabelBlock(Struct, array_like=True, tag=1, gc=False):
    keys: list[str]
    times: list[int]
    payloads: Sequence[bytes]
    values: list[Label | None]
    digests: list[int]


Block = EventBlock | LabelBlock


class Marks(Struct, array_like=True, gc=False):
    """All that changes about a block. Rows that are neither closed nor listed are waiting."""

    closed: int = 0  # the rows before this one have had their verdict
    outcomes: dict[int, Outcome] = {}


class Parcel(Struct, gc=False):
    """A block ready to be stored."""

    data: bytes
    agenda: Agenda
    due: int
    listed_under: bytes  # index keys, end to end
    looks_for: bytes  # index keys whose blocks it wakes
    wakes_itself: bool


_decode = msgspec.msgpack.Decoder(Block).decode
decode_marks = msgspec.msgpack.Decoder(Marks).decode


class Codec:
    """Not to be shared between threads."""

    def __init__(self) -> None:
        self._compress = zstandard.ZstdCompressor(level=1).compress
        self._decompress = zstandard.ZstdDecompressor().decompress

    def pack(self, block: Block) -> bytes:
        return self._compress(msgspec.msgpack.encode(block))

    def unpack(self, data: bytes) -> Block:
        block: Block = _decode(self._decompress(data))
        return block
