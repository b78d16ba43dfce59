"""What the pipeline asks of a source and of an output."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.core.rows import Channel


class Source(Protocol):
    """Partitions of raw records, read by offset: the topics of a consumer group, or a set of files."""

    has_joined: bool  # whether it has been assigned its partitions; false during a rebalance

    def poll(self) -> list[Chunk]:
        """Returns the next records, in at most one chunk per partition. It waits only briefly for them.

        A partition gives nothing until it has had a `seek`, and a later call of `pause` has left it out.
        """

    def positions(self) -> Mapping[Partition, int | None]:
        """Returns the next offset of each partition that this worker owns, or None where it needs a `seek`."""

    def seek(self, partition: Partition, offset: int | None) -> int:
        """Moves to an offset, or with None to the oldest record, and returns the new position.

        Raises GapError if the records at that offset have been deleted.
        """

    def ends(self) -> Mapping[Partition, int]:
        """Returns the offset after the last record so far, for every partition, whichever worker owns it."""

    def open_transactions(self) -> Mapping[Partition, int]:
        """Returns the last stable offset of each partition that had an open transaction at the latest call of `ends`.

        The records from there on cannot be read yet, but are on their way.
        """

    def pause(self, partitions: Collection[Partition]) -> None:
        """Pauses these partitions, and resumes all the others."""

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        """Reports progress to outside tools, such as lag monitors. Reading resumes from Redis, never from this."""

    def close(self) -> None: ...


# How far a reader has come in one channel. Start with an empty one; only the output knows what its keys mean.
Bookmark = dict[object, int]


class Flaw(NamedTuple):
    """A setting of the output that would lose rows, or that could not be inspected."""

    message: str
    is_fatal: bool  # whether a worker refuses to start


class Output(Protocol):
    """Append-only channels of JSON rows: Kafka topics, or files."""

    def write(self, channel: Channel, lines: bytes) -> None:
        """Appends rows, given as JSON Lines. Returns once they are durable."""

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        """Yields every row written so far or, with a bookmark, those after it.

        The bookmark is updated in place, and moves past rows only once the caller has consumed them.
        """

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """Returns the journal's next rows in order, the offset after them, and whether that is the journal's end.

        If a topic has lost the rows at `offset`, it goes on from the oldest that are left.
        """

    def describe(self, channel: Channel) -> str:
        """Returns the topic or path where a user finds the channel."""

    def deleted_before(self, channel: Channel) -> int | None:
        """Returns a wall time such that rows written before it may have been deleted, or None if no row has been."""

    def flaws(self) -> list[Flaw]:
        """Inspects the settings of the channels that exist, and returns what is wrong with them."""

    def expire(self) -> None:
        """Deletes the rows that are past their retention."""

    def close(self) -> None: ...
