"""What moves through the pipeline: chunks of raw records, then batches of decoded ones."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from streamsample.core import fields
from streamsample.core.json_columns import taken
from streamsample.core.values import Hashes, Ints, Mask, Record, digests, picked, texts

MAX_ID_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Chunk:
    """The records of one partition from offset `start` up to `stop`."""

    stream: str
    partition: int
    start: int
    stop: int
    offsets: Sequence[int]
    values: Sequence[bytes | None]
    arrivals: Ints
    rows: Ints | None = None  # files only: each record's row number, since offsets follow time order
    read_at: int | None = None  # topics only: the wall time of reading. A file's rows are read at their arrival

    def between(self, start: int, stop: int) -> Self:
        part = slice(bisect_left(self.offsets, start), bisect_left(self.offsets, stop))
        return replace(
            self,
            start=start,
            stop=stop,
            offsets=self.offsets[part],
            values=self.values[part],
            arrivals=self.arrivals[part],
            rows=None if self.rows is None else self.rows[part],
        )

    def first(self, count: int) -> Self:
        return self.between(self.start, self.offsets[count]) if count < len(self.offsets) else self


class ChunkGroup:
    """Chunks of one stream, end to end. Live traffic comes in small ones, and each batch has its fixed costs."""

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self.values = list(chain.from_iterable(chunk.values for chunk in chunks))
        self.arrivals = np.concatenate([chunk.arrivals for chunk in chunks])
        self.read_at = self.arrivals if chunks[0].read_at is None else np.full(len(self.values), chunks[0].read_at)
        self.rows = chunks[0].rows  # a file has one partition, so its chunks come alone

    @cached_property
    def places(self) -> list[tuple[int, int]]:
        """Each record's partition, and its offset or row number."""
        if self.rows is not None:
            return list(zip(repeat(self._chunks[0].partition), self.rows.tolist()))
        return [(chunk.partition, offset) for chunk in self._chunks for offset in chunk.offsets]

    def default_ids(self) -> list[str]:
        if self.rows is not None:
            return list(map(str, self.rows.tolist()))
        return [f"{partition}-{offset}" for partition, offset in self.places]


@dataclass(frozen=True)
class Batch:
    """Events or labels, column by column. `records` may hold only the fields in use; `payloads` are whole."""

    ids: Sequence[str]
    times: Ints
    records: Sequence[Record]
    payloads: Sequence[bytes]

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        return cls(
            [one for part in parts for one in part.ids],
            np.concatenate([np.empty(0, np.int64), *(part.times for part in parts)]),
            [one for part in parts for one in part.records],
            [one for part in parts for one in part.payloads],
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def digests(self) -> Hashes:
        return digests(self.ids)

    def column(self, field: str) -> list[Any]:
        return fields.column(self.records, field)

    def keep(self, mask: Mask) -> "Batch":
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        return Batch(picked(self.ids, rows), self.times[rows], taken(self.records, rows), picked(self.payloads, rows))

    def where(self, wanted: Mapping[str, frozenset[str]]) -> "Batch":
        return self.keep(fields.matching(self.records, wanted)) if wanted else self


def compound(records: Sequence[Record], names: Sequence[str]) -> list[str | None]:
    """One string per record from these fields, joined by "|"; None where any is missing or empty."""
    columns = [texts(fields.column(records, name)) for name in names]
    if len(columns) == 1:
        return columns[0] if all(columns[0]) else [part or None for part in columns[0]]
    escaped = [[part and part.replace("\\", "\\\\").replace("|", "\\|") for part in c] for c in columns]
    return ["|".join(parts) if all(parts) else None for parts in zip(*escaped, strict=True)]
