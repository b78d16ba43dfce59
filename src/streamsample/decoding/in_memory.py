"""Decoding for the classes that need no server."""

from collections.abc import Callable, Iterable

import msgspec
import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.values import Record, as_list, plain
from streamsample.decoding.decoder import Decoded, Decoder
from streamsample.errors import RecordError


def in_memory(decoder: Decoder, clock: times.Clock) -> Callable[[Iterable[Record]], Decoded]:
    """A function that decodes dicts as the rows of one growing file. A bad one fails the whole call."""
    seen = 0

    def decode(records: Iterable[Record]) -> Decoded:
        nonlocal seen
        values = [msgspec.json.encode(record, enc_hook=plain) for record in as_list(records)]
        rows = np.arange(seen, seen + len(values))
        arrivals = np.full(len(values), clock())
        decoded = decoder.decode(Chunk("", 0, 0, len(values), range(len(values)), values, arrivals, rows))
        if decoded.dead:
            raise RecordError(f"record {decoded.dead[0].offset - seen}: {decoded.dead[0].reason}")
        seen += len(values)
        return decoded

    return decode
