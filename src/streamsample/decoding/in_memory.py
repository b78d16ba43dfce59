"""Decodes Python dicts, for the classes that run without a server: `Sampler` and `Joiner`."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.values import Record, as_list, to_builtin
from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.errors import RecordError


def dict_decoder(decoder: Decoder, clock: times.Clock) -> Callable[[Iterable[Record]], Decoded]:
    """Returns a function that decodes dicts as if they were the next rows of one growing file.

    There are no dead letters here: one bad record raises RecordError for the whole call.
    """
    rows_seen = 0

    def decode(records: Iterable[Record]) -> Decoded:
        nonlocal rows_seen
        values = [msgspec.json.encode(record, enc_hook=to_builtin) for record in as_list(records)]
        count = len(values)
        chunk = Chunk(
            stream="",
            partition=0,
            start=0,
            stop=count,
            offsets=range(count),
            values=values,
            arrivals=np.full(count, clock()),
            rows=np.arange(rows_seen, rows_seen + count),
        )
        result = decoder.decode(chunk)
        if result.dead:
            letter = result.dead[0]
            raise RecordError(f"record {letter.offset - rows_seen}: {letter.reason}")
        rows_seen += count
        return result

    return decode
