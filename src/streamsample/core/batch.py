"""What moves through the pipeline: chunks of raw records before decoding, and batches of events or labels after it."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from typing import Any, Self

import numpy as np

from streamsample.core import fields
from streamsample.core.json_columns import take_records
from streamsample.core.values import Hashes, Ints, Mask, Record, canonical_strings, digests, take_values

MAX_ID_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Chunk:
    """The raw records of one partition, from offset `start` up to but not including `stop`."""

    stream: str
    partition: int
    start: int
    stop: int
    offsets: Sequence[int]  # may have holes, as transaction markers and compaction leave
    values: Sequence[bytes | None]  # None is a tombstone
    arrivals: Ints  # each record's Kafka timestamp, or the wall time at which a file's row was first read
    rows: Ints | None = None  # files only: each record's row number, since a file's offsets follow time order
    read_at: int | None = None  # topics only: the wall time of the poll. For a file, `arrivals` says the same

    def between(self, start: int, stop: int) -> Self:
        """Returns the part of the chunk from offset `start` up to `stop`."""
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
        """Returns the chunk cut to its first `count` records."""
        return self.between(self.start, self.offsets[count]) if count < len(self.offsets) else self


class ChunkGroup:
    """Several chunks of one stream, concatenated so that they are decoded as one batch.

    Live traffic comes in small chunks, one per partition, and each batch has a fixed cost.
    """

    def __init__(self, chunks: Sequence[Chunk]) -> None:
        self._chunks = chunks
        self.values = list(chain.from_iterable(chunk.values for chunk in chunks))
        self.arrivals = np.concatenate([chunk.arrivals for chunk in chunks])
        self.read_at = self.arrivals if chunks[0].read_at is None else np.full(len(self.values), chunks[0].read_at)
        self.rows = chunks[0].rows  # a file has one partition, so its group has one chunk

    @cached_property
    def locations(self) -> list[tuple[int, int]]:
        """Each record's partition, with its offset in a topic or its row number in a file."""
        if self.rows is not None:
            return list(zip(repeat(self._chunks[0].partition), self.rows.tolist()))
        return [(chunk.partition, offset) for chunk in self._chunks for offset in chunk.offsets]

    def default_ids(self) -> list[str]:
        """Returns the ids of a source that has no id field: the row number, or PARTITION-OFFSET."""
        if self.rows is not None:
            return list(map(str, self.rows.tolist()))
        return [f"{partition}-{offset}" for partition, offset in self.locations]


@dataclass(frozen=True)
class Batch:
    """Decoded events or labels, as parallel columns with one row for each."""

    ids: Sequence[str]
    times: Ints
    records: Sequence[Record]  # parsed, perhaps with only the fields that are in use
    payloads: Sequence[bytes]  # the whole records, as JSON

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        return cls(
            [row_id for batch in batches for row_id in batch.ids],
            np.concatenate([np.empty(0, np.int64), *(batch.times for batch in batches)]),
            [record for batch in batches for record in batch.records],
            [payload for batch in batches for payload in batch.payloads],
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def digests(self) -> Hashes:
        """The 64-bit hash of each id."""
        return digests(self.ids)

    def column(self, field: str) -> list[Any]:
        """Returns the field's value in each row, or None where it is missing."""
        return fields.column(self.records, field)

    def keep(self, mask: Mask) -> "Batch":
        """Returns the rows where the mask is true."""
        if mask.all():
            return self
        rows = np.flatnonzero(mask)
        return Batch(
            take_values(self.ids, rows),
            self.times[rows],
            take_records(self.records, rows),
            take_values(self.payloads, rows),
        )

    def where(self, wanted: Mapping[str, frozenset[str]]) -> "Batch":
        """Returns the rows that pass a `where` filter, which gives the allowed values of each field."""
        return self.keep(fields.matching(self.records, wanted)) if wanted else self


def composite_keys(records: Sequence[Record], names: Sequence[str]) -> list[str | None]:
    """Returns each record's composite key: the values of the named fields, as strings joined by "|".

    The key is None if any of the fields is missing or empty. With several fields, a "|" or a backslash within a value
    is escaped, so that different values never give the same key.
    """
    columns = [canonical_strings(fields.column(records, name)) for name in names]
    if len(columns) == 1:
        [keys] = columns
        return keys if all(keys) else [key or None for key in keys]
    escaped = [[part and part.replace("\\", "\\\\").replace("|", "\\|") for part in column] for column in columns]
    return ["|".join(parts) if all(parts) else None for parts in zip(*escaped, strict=True)]
