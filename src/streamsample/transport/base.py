"""What the pipeline asks of a source and of an output."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, Protocol

from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.core.rows import Channel


class Source(Protocol):
    has_joined: bool  # whether it knows its partitions yet

    def poll(self) -> list[Chunk]:
        """Waits briefly at most. A partition gives one chunk at most, and none until `seek` has placed it and
        `hold_back` left it out."""

    def positions(self) -> Mapping[Partition, int | None]:
        """The partitions that this worker owns and the next offset of each; None where it needs a `seek`."""

    def seek(self, partition: Partition, offset: int | None) -> int:
        """None means the oldest record. Returns the offset; fails if the records from there on are gone."""

    def ends(self) -> Mapping[Partition, int]:
        """For all partitions, whoever owns them: the offset after the last record written so far."""

    def open_transactions(self) -> Mapping[Partition, int]:
        """The last stable offset of each partition where it was short of the end, at the latest call of `ends`.
        The records from there on cannot be read yet, but are on their way."""

    def pause(self, partitions: Collection[Partition]) -> None:
        """Pause these and resume the others."""

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        """Tell outside tools how far reading has come. Nothing depends on it."""

    def close(self) -> None: ...


Bookmark = dict[object, int]


class Flaw(NamedTuple):
    """Something in an output's set-up that loses rows, or that could not be inspected."""

    message: str
    is_fatal: bool


class Output(Protocol):
    """Append-only channels of JSON rows."""

    def write(self, channel: Channel, lines: bytes) -> None:
        """Returns once the rows are durable."""

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        """Every row written so far, or since the bookmark, which moves on once they have all been taken."""

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """The journal's next rows in their one order, the offset after them, and whether that was its end.
        Where a topic has lost the rows at `offset`, it goes on from the first that are left."""

    def describe(self, channel: Channel) -> str:
        """Where a user finds the channel."""

    def deleted_before(self, channel: Channel) -> int | None:
        """The wall time before which rows written to the channel may have been deleted; None if none has been."""

    def flaws(self) -> list[Flaw]:
        """Inspects the settings of the channels that exist."""

    def expire(self) -> None:
        """Let go of the rows that are past their retention."""

    def close(self) -> None: ...
