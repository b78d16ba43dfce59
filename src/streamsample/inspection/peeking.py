"""Reads a few records of a source for `init` and `check`, without joining the consumer group."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamsample.core.batch import Chunk
from streamsample.formats.csv_rows import Scan, WantedColumns
from streamsample.formats.reading import read_rows
from streamsample.transport.kafka.client import Client, read_ranges
from streamsample.transport.kafka.source import existing_topic

_MAX_BYTES = 100 * 2**20


class Peek(NamedTuple):
    """Some raw records of a source: up to a limit on their number, and to about 100 MB."""

    chunks: list[Chunk]
    is_whole: bool  # whether they are all that the source has


def peek_file(path: Path, columns: WantedColumns, limit: int, now: int) -> Peek:
    """Reads the first rows of a file, as one chunk."""
    rows = read_rows(path, columns, Scan(limit + 1))  # the extra row shows whether there are more
    values = []
    total_bytes = 0
    for row, _ in islice(rows, limit):
        values.append(row)
        total_bytes += len(row)
        if total_bytes > _MAX_BYTES:
            break
    count = len(values)
    chunk = Chunk(
        stream=path.name,
        partition=0,
        start=0,
        stop=count,
        offsets=range(count),
        values=values,
        arrivals=np.full(count, now),
        rows=np.arange(count),
    )
    return Peek([chunk], is_whole=next(rows, None) is None)


def peek_topic(client: Client, topic: str, limit: int) -> Peek:
    """Reads the newest records of a topic: the same share of each partition, so that they span about the same time."""
    partitions = existing_topic(client, topic).partitions
    first_offsets = client.first_offsets(partitions)
    ends = client.stable_ends(partitions)
    lengths = {partition: ends[partition] - first_offsets[partition] for partition in partitions}
    share = min(1, limit / (sum(lengths.values()) or 1))
    starts = {partition: ends[partition] - round(lengths[partition] * share) for partition in partitions}
    chunks = []
    total_bytes = 0
    for chunk in read_ranges(client, starts, ends):
        chunks.append(chunk)
        total_bytes += sum(len(value or b"") for value in chunk.values)
        if total_bytes > _MAX_BYTES:
            return Peek(chunks, is_whole=False)
    return Peek(chunks, is_whole=share == 1)
