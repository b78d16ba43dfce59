"""The names and identities of what is read and written: partitions, the tails of files, and topics."""

from typing import NamedTuple

from msgspec import Struct


class Partition(NamedTuple):
    stream: str  # a topic, or one reading of a file
    number: int


class Tail(Struct, frozen=True):
    """The rows that a file had gained when it was read. Each tail is sorted on its own, so offsets never shift."""

    stop: int
    digest: str  # of all rows up to `stop`
    digest_before_last: str
    arrival: int


class OutputEpoch(NamedTuple):
    """One of the topics that have had an output topic's name."""

    number: int  # of those seen before it
    first_seen: int
