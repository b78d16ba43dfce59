"""The identities of what is read and written: partitions, the appended parts of files, and output topics."""

from typing import NamedTuple

from msgspec import Struct


class Partition(NamedTuple):
    """One partition of a topic. A file counts as a stream with a single partition."""

    stream: str  # a topic's name, or the name of a file as one source reads it
    number: int


class Tail(Struct, frozen=True):
    """The rows that had been appended to a file since it was last read.

    Each tail is sorted by time separately, so that appending rows never changes the offsets of earlier ones.
    """

    stop: int  # the number of rows in the file, up to the end of this tail
    digest: str  # a hash of all those rows, which shows whether the file has been rewritten
    digest_before_last: str  # the same without the last row, which may have been half written
    arrival: int  # the wall time at which the tail was first read


class OutputEpoch(NamedTuple):
    """One incarnation of an output topic. A topic that is deleted and created again starts a new epoch."""

    number: int  # counted from 0
    first_seen: int  # wall time
