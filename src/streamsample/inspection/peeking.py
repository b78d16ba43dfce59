"""Some real records of a source, read outside the consumer group."""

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
    chunks: list[Chunk]
    is_whole: bool


def peek_file(path: Path, columns: WantedColumns, limit: int, now: int) -> Peek:
    """Its first rows."""
    rows, values, size = read_rows(path, columns, Scan(limit + 1)), [], 0
    for row, _ in islice(rows, limit):
        values.append(row)
        if (size := size + len(row)) > _MAX_BYTES:
            break
    count = len(values)
    chunk = Chunk(path.name, 0, 0, count, range(count), values, np.full(count, now), np.arange(count))
    return Peek([chunk], next(rows, None) is None)


def peek_topic(client: Client, topic: str, limit: int) -> Peek:
    """Its newest records: the same share of each partition, so that they span about the same time."""
    partitions = existing_topic(client, topic).partitions
    firsts = client.firsts(partitions)
    ends = client.stable_ends(partitions)
    share = min(1, limit / (sum(ends.values()) - sum(firsts.values()) or 1))
    starts = {p: ends[p] - round((ends[p] - firsts[p]) * share) for p in partitions}
    chunks, size = [], 0
    for chunk in read_ranges(client, starts, ends):
        chunks.append(chunk)
        if (size := size + sum(len(value or b"") for value in chunk.values)) > _MAX_BYTES:
            return Peek(chunks, False)
    return Peek(chunks, share == 1)
