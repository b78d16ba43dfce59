"""The interface that streamsample needs from a Kafka client library.

`kafka_python` and `confluent` are its two adapters. They raise only streamsample's own errors: UnavailableError where
trying again may help, and ServerError where it will not.
"""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.errors import ServerError, UnavailableError

WAIT_MS = 100  # how long a poll waits for records
TIMEOUT_S = 10  # of one request
MAX_ROW_BYTES = 4 * 2**20
_STALL_TIMEOUT_S = 3 * TIMEOUT_S

# Called with None when a rebalance starts, and with the assigned partitions when it ends.
RebalanceCallback = Callable[[Collection[Partition] | None], None]


class Fetched(NamedTuple):
    """What one poll gave for one partition."""

    offsets: list[int]
    values: list[bytes | None]
    timestamps_ms: list[int]
    stop: int  # the next offset to read. Transaction markers and aborted records move it too

    def to_chunk(self, partition: Partition, start: int, now: int) -> Chunk:
        """Returns the records from offset `start` on. A timestamp that is missing or in the future becomes `now`."""
        timestamps = np.array(self.timestamps_ms, np.int64) * 1000
        arrivals = np.where((timestamps > 0) & (timestamps < now), timestamps, now)
        chunk = Chunk(*partition, start, self.stop, self.offsets, self.values, arrivals, read_at=now)
        if self.offsets and self.offsets[0] < start:
            return chunk.between(start, self.stop)
        return chunk


class Topic(NamedTuple):
    """A topic as the broker describes it."""

    id: str | None  # new each time that the topic is created; None from brokers that are too old to give one
    partitions: list[Partition]  # empty if there is no such topic


class Membership(NamedTuple):
    """The consumer group to join, and the client id to join it with."""

    group: str
    client_id: str


class Group(NamedTuple):
    """A consumer group as the broker describes it."""

    client_ids: set[str]  # of its members
    has_offsets: bool


class OutOfRangeError(ServerError):
    """A consumer's position is no longer within its partition."""


class ClientConsumer(Protocol):
    """A `read_committed` consumer that never commits or resets an offset by itself."""

    def subscribe(self, topics: Collection[str], on_rebalance: RebalanceCallback) -> None:
        """Joins the group. Assigned partitions start paused. `on_rebalance` may be called on another thread."""

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        """Reads these partitions from these offsets, outside any group."""

    def poll(self) -> dict[Partition, Fetched]:
        """Returns the next records. A partition may come with none, to show how far its position has moved."""

    def seek(self, partition: Partition, offset: int) -> None:
        """Sets the next offset to read. Does nothing if the partition has just been revoked."""

    def set_paused(self, partition: Partition, paused: bool) -> None:
        """Pauses or resumes a partition. Does nothing if it has just been revoked."""

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        """Commits the group's offsets without waiting, and ignores a failure."""

    def close(self) -> None: ...


class Client(Protocol):
    """A connection to one cluster: its admin calls, a producer, and a way to open consumers."""

    clock: times.Clock

    def consumer(self, membership: Membership | None = None) -> ClientConsumer:
        """Opens a consumer, which is in a group only if `membership` is given."""

    def topics(self) -> set[str]:
        """Returns the names of all topics."""

    def describe(self, topic: str) -> Topic:
        """Returns a topic's id and partitions. A topic that does not exist has no partitions."""

    def group(self, name: str) -> Group:
        """Describes a consumer group. One that does not exist has no members and no offsets."""

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns the log start offsets: those of the oldest records that have not been deleted."""

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns Kafka's high watermarks, which lie after the records of open transactions."""

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """Returns the last stable offsets, which are as far as a consumer can read for now."""

    def topic_settings(self, topic: str) -> dict[str, str] | None:
        """Returns a topic's configs, or None without the permission to read them."""

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        """Creates a topic, unless it exists. -1 partitions means the broker's default."""

    def send(self, topic: str, rows: Iterable[tuple[bytes, bytes]], partition: int | None = None) -> None:
        """Produces (key, value) pairs. Returns once all in-sync replicas have them."""

    def close(self) -> None: ...


def read_ranges(
    client: Client, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> Generator[Chunk, None, None]:
    """Reads each partition from its start offset until it reaches its end offset, outside any consumer group.

    A partition's last chunk may go past its end. Raises UnavailableError if no partition advances for 30 seconds.
    """
    next_offsets = {partition: start for partition, start in starts.items() if start < ends[partition]}
    if not next_offsets:
        return
    with closing(client.consumer()) as consumer:
        consumer.assign(next_offsets)
        deadline = time.monotonic() + _STALL_TIMEOUT_S
        while next_offsets:
            for partition, fetched in consumer.poll().items():
                if partition in next_offsets and fetched.stop > next_offsets[partition]:
                    yield fetched.to_chunk(partition, next_offsets[partition], client.clock())
                    next_offsets[partition] = fetched.stop
                    deadline = time.monotonic() + _STALL_TIMEOUT_S
                    if fetched.stop >= ends[partition]:
                        del next_offsets[partition]
            if time.monotonic() > deadline:
                raise UnavailableError(f"Kafka gives no records of {min(next_offsets).stream}, though it has more")
