"""The little that is asked of a Kafka client library. Adapters raise only streamsample's own errors."""

import time
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from typing import NamedTuple, Protocol

import numpy as np

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.errors import ServerError, UnavailableError

WAIT_MS = 100
TIMEOUT_S = 10
MAX_ROW_BYTES = 4 * 2**20

OnChange = Callable[[Collection[Partition] | None], None]


class Fetched(NamedTuple):
    offsets: list[int]
    values: list[bytes | None]
    stamps_ms: list[int]
    stop: int  # transaction markers and aborted records move it too

    def chunk(self, partition: Partition, start: int, now: int) -> Chunk:
        stamps = np.array(self.stamps_ms, np.int64) * 1000
        arrivals = np.where((stamps > 0) & (stamps < now), stamps, now)
        chunk = Chunk(*partition, start, self.stop, self.offsets, self.values, arrivals, read_at=now)
        return chunk.between(start, self.stop) if self.offsets and self.offsets[0] < start else chunk


class Topic(NamedTuple):
    id: str | None  # new each time that the topic is created; None from brokers that are too old to give one
    partitions: list[Partition]  # empty if there is no such topic


class Membership(NamedTuple):
    """How a consumer joins a group."""

    group: str
    client_id: str


class Group(NamedTuple):
    client_ids: set[str]  # of its members
    has_offsets: bool


class OutOfRangeError(ServerError):
    """A consumer's position is no longer in its partition."""


class ClientConsumer(Protocol):
    """Reads committed records only, and never moves a position by itself."""

    def subscribe(self, topics: Collection[str], on_change: OnChange) -> None:
        """`on_change` gets None as a rebalance starts, then the owned partitions, paused; perhaps on another thread."""

    def assign(self, offsets: Mapping[Partition, int]) -> None: ...

    def poll(self) -> dict[Partition, Fetched]: ...

    def seek(self, partition: Partition, offset: int) -> None:
        """This and `set_paused` do nothing to a partition that has just been revoked."""

    def set_paused(self, partition: Partition, paused: bool) -> None: ...

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        """At best effort."""

    def close(self) -> None: ...


class Client(Protocol):
    clock: times.Clock

    def consumer(self, membership: Membership | None = None) -> ClientConsumer: ...

    def topics(self) -> set[str]: ...

    def describe(self, topic: str) -> Topic: ...

    def group(self, name: str) -> Group:
        """A group that does not exist has no members and no offsets."""

    def firsts(self, partitions: Collection[Partition]) -> dict[Partition, int]: ...

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The high watermarks, which lie after the records of open transactions."""

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        """The last stable offsets, which are as far as a consumer can read for now."""

    def topic_settings(self, topic: str) -> dict[str, str] | None:
        """None without the permission to read them."""

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        """-1 partitions means the broker's default. Does nothing if the topic exists."""

    def send(self, topic: str, rows: Iterable[tuple[bytes, bytes]], partition: int | None = None) -> None:
        """Keys and values. Returns once all replicas in sync have them."""

    def close(self) -> None: ...


def read_ranges(
    client: Client, starts: Mapping[Partition, int], ends: Mapping[Partition, int]
) -> Generator[Chunk, None, None]:
    """Outside any group."""
    left = {partition: start for partition, start in starts.items() if start < ends[partition]}
    if not left:
        return
    with closing(client.consumer()) as consumer:
        consumer.assign(left)
        deadline = time.monotonic() + 3 * TIMEOUT_S
        while left:
            for partition, fetched in consumer.poll().items():
                if partition in left and fetched.stop > left[partition]:
                    yield fetched.chunk(partition, left[partition], client.clock())
                    left[partition], deadline = fetched.stop, time.monotonic() + 3 * TIMEOUT_S
                    if fetched.stop >= ends[partition]:
                        del left[partition]
            if time.monotonic() > deadline:
                raise UnavailableError(f"Kafka gives no records of {min(left).stream}, though it has more")
