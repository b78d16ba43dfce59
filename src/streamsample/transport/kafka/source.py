"""Reads Kafka topics as a `Source`, in a consumer group.

The group only shares the partitions out among the workers. The positions are in Redis, so each newly assigned partition
stays paused until the worker seeks it.
"""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from streamsample.config.base import suggest_choices
from streamsample.core.batch import Chunk
from streamsample.core.offsets import broker_offset
from streamsample.core.partitions import Partition
from streamsample.errors import GapError, ReopenError, ServerError, UnavailableError
from streamsample.transport.kafka.client import Client, Membership, OutOfRangeError, Topic

log = logging.getLogger(__name__)
_ID_CHECK_INTERVAL_S = 0.6  # a little over the time between a worker's calls of `ends`, which checks them anyway


class Epoch(NamedTuple):
    """The incarnation of a topic that is being read. `core.offsets` explains epochs."""

    topic_id: str | None
    start: int  # added to the broker's offsets


class KafkaSource:
    """A `Source` of the topics in `epochs`.

    The offsets that it takes and returns include each topic's epoch. It raises ReopenError if a topic is recreated.
    """

    def __init__(self, client: Client, membership: Membership, epochs: Mapping[str, Epoch]) -> None:
        self._client = client
        self._epochs = epochs
        self._ids_checked_at = time.monotonic()
        self._open_transactions: dict[Partition, int] = {}
        self._positions: dict[Partition, int | None] = {}  # the broker's offsets, without the epoch
        self.has_joined = False
        self._consumer = client.consumer(membership)
        self._consumer.subscribe(list(epochs), self._on_rebalance)

    def _on_rebalance(self, owned: Collection[Partition] | None) -> None:
        self._positions = dict.fromkeys(owned or ())  # the real positions are in Redis, not in the group
        self.has_joined = owned is not None
        if owned:
            log.info("reading %s", ", ".join(f"{topic}[{number}]" for topic, number in sorted(owned)))

    def positions(self) -> Mapping[Partition, int | None]:
        return {
            partition: None if offset is None else self._with_epoch(partition, offset)
            for partition, offset in list(self._positions.items())
        }

    def poll(self) -> list[Chunk]:
        try:
            polled = self._consumer.poll()
        except OutOfRangeError:
            self._positions = dict.fromkeys(self._positions)  # the worker seeks again, which reports any gap
            return []
        positions = self._positions  # a rebalance on another thread may replace the attribute
        chunks = []
        for partition, fetched in polled.items():
            start = positions.get(partition)
            if start is not None and fetched.stop > start:
                chunk = fetched.to_chunk(partition, start, self._client.clock())
                chunks.append(_shift_offsets(chunk, self._epochs[partition.stream].start))
                positions[partition] = fetched.stop
        if chunks and time.monotonic() > self._ids_checked_at + _ID_CHECK_INTERVAL_S:
            self._checked_partitions()  # so that records of a recreated topic are not taken for the old one's
        return chunks

    def seek(self, partition: Partition, offset: int | None) -> int:
        positions = self._positions  # a rebalance on another thread may replace the attribute
        start = self._checked_offset(partition, offset)
        if partition in positions:
            self._consumer.seek(partition, start)
            positions[partition] = start
        return self._with_epoch(partition, start)

    def ends(self) -> Mapping[Partition, int]:
        partitions = self._checked_partitions()
        ends = self._client.ends(partitions)
        self._open_transactions = {
            partition: self._with_epoch(partition, stable)
            for partition, stable in self._client.stable_ends(partitions).items()
            if stable < ends[partition]
        }
        return {partition: self._with_epoch(partition, end) for partition, end in ends.items()}

    def open_transactions(self) -> Mapping[Partition, int]:
        return self._open_transactions

    def pause(self, partitions: Collection[Partition]) -> None:
        for partition, position in list(self._positions.items()):
            self._consumer.set_paused(partition, position is None or partition in partitions)

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        if offsets:
            self._consumer.commit({partition: broker_offset(offset) for partition, offset in offsets.items()})

    def close(self) -> None:
        self._consumer.close()

    def _with_epoch(self, partition: Partition, offset: int) -> int:
        return self._epochs[partition.stream].start + offset

    def _checked_partitions(self) -> list[Partition]:
        """Returns the partitions of all the topics, after checking that none has been deleted or recreated."""
        partitions = [partition for topic in self._epochs for partition in self._checked_topic(topic).partitions]
        self._ids_checked_at = time.monotonic()
        return partitions

    def _checked_topic(self, name: str) -> Topic:
        topic = self._client.describe(name)
        if not topic.partitions:
            raise UnavailableError(f'Kafka no longer has the topic "{name}"')
        if topic.id and topic.id != self._epochs[name].topic_id:
            raise ReopenError(f"the topic {name} has a new id")
        return topic

    def _checked_offset(self, partition: Partition, offset: int | None) -> int:
        """Returns the broker's offset for a seek, after checking that the partition still has the records there."""
        topic = self._checked_topic(partition.stream)
        first = self._client.first_offsets([partition])[partition]
        if offset is None:
            return first
        offset -= self._epochs[partition.stream].start
        where = f"partition {partition.number} of {partition.stream}"
        if offset < 0:
            raise GapError(
                f"the topic {partition.stream} was deleted and created again, so its unread records are gone"
            )
        if offset < first:
            raise GapError(f"Kafka deleted {first - offset:,} records of {where} before they were read")
        end = self._client.ends([partition])[partition]
        if offset > end:
            kind = ServerError if topic.id else ReopenError  # without ids, this is the only sign of a new topic
            raise kind(f"{where} ends at offset {end}, but was read up to {offset}: its log was cut")
        return offset


def existing_topic(client: Client, name: str) -> Topic:
    """Describes a topic. If it does not exist, raises a ServerError that lists the topics that do."""
    topic = client.describe(name)
    if topic.partitions:
        return topic
    visible = sorted(other for other in client.topics() if not other.startswith("_"))
    raise ServerError(f'Kafka has no topic "{name}"; {suggest_choices(name, visible[:50])}')


def _shift_offsets(chunk: Chunk, shift: int) -> Chunk:
    if not shift:
        return chunk
    offsets = [offset + shift for offset in chunk.offsets]
    return replace(chunk, start=chunk.start + shift, stop=chunk.stop + shift, offsets=offsets)
