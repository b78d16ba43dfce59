"""Topics as a source, read in a consumer group."""

import logging
import time
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from streamsample.config.base import choices
from streamsample.core.batch import Chunk
from streamsample.core.offsets import broker_offset
from streamsample.core.partitions import Partition
from streamsample.errors import GapError, ReopenError, ServerError, UnavailableError
from streamsample.transport.kafka.client import Client, Membership, OutOfRangeError, Topic

log = logging.getLogger(__name__)
_TRUST_IDS_S = 0.6  # a little over the time between a worker's calls of `ends`, which checks them anyway


class Epoch(NamedTuple):
    """Which of the topics that have had a name is read."""

    topic_id: str | None
    start: int  # added to the broker's offsets


class KafkaSource:
    """Its offsets include each topic's epoch. It raises ReopenError if a topic is created again."""

    def __init__(self, client: Client, membership: Membership, epochs: Mapping[str, Epoch]) -> None:
        self._client = client
        self._epochs = epochs
        self._ids_checked = time.monotonic()
        self._open_transactions: dict[Partition, int] = {}
        self._positions: dict[Partition, int | None] = {}  # as the broker counts
        self.has_joined = False
        self._consumer = client.consumer(membership)
        self._consumer.subscribe(list(epochs), self._take_over)

    def _take_over(self, owned: Collection[Partition] | None) -> None:
        self._positions = dict.fromkeys(owned or ())  # the real positions are in Redis, not in the group
        self.has_joined = owned is not None
        if owned:
            log.info("reading %s", ", ".join(f"{topic}[{number}]" for topic, number in sorted(owned)))

    def positions(self) -> Mapping[Partition, int | None]:
        return {
            partition: None if offset is None else self._epochs[partition.stream].start + offset
            for partition, offset in list(self._positions.items())
        }

    def poll(self) -> list[Chunk]:
        try:
            polled = self._consumer.poll()
        except OutOfRangeError:
            self._positions = dict.fromkeys(self._positions)  # the seeks that follow say what is missing
            return []
        chunks, positions = [], self._positions
        for partition, fetched in polled.items():
            if (start := positions.get(partition)) is not None and fetched.stop > start:
                chunks.append(
                    _shifted(
                        fetched.chunk(partition, start, self._client.clock()), self._epochs[partition.stream].start
                    )
                )
                positions[partition] = fetched.stop
        if chunks and time.monotonic() > self._ids_checked + _TRUST_IDS_S:
            self._checked_partitions()
        return chunks

    def seek(self, partition: Partition, offset: int | None) -> int:
        positions = self._positions
        start = self._checked_offset(partition, offset)
        if partition in positions:
            self._consumer.seek(partition, start)
            positions[partition] = start
        return self._epochs[partition.stream].start + start

    def ends(self) -> Mapping[Partition, int]:
        partitions = self._checked_partitions()
        ends = self._client.ends(partitions)
        self._open_transactions = {
            partition: self._epochs[partition.stream].start + stable
            for partition, stable in self._client.stable_ends(partitions).items()
            if stable < ends[partition]
        }
        return {partition: self._epochs[partition.stream].start + end for partition, end in ends.items()}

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

    def _checked_partitions(self) -> list[Partition]:
        """The partitions of all the topics. Fails unless these are still the topics that reading began with."""
        partitions = [partition for topic in self._epochs for partition in self._checked_topic(topic).partitions]
        self._ids_checked = time.monotonic()
        return partitions

    def _checked_topic(self, name: str) -> Topic:
        topic = self._client.describe(name)
        if not topic.partitions:
            raise UnavailableError(f'Kafka no longer has the topic "{name}"')
        if topic.id and topic.id != self._epochs[name].topic_id:
            raise ReopenError(f"the topic {name} has a new id")
        return topic

    def _checked_offset(self, partition: Partition, offset: int | None) -> int:
        """The broker's offset to read from. Fails if the records from `offset` on are gone."""
        topic = self._checked_topic(partition.stream)
        first = self._client.firsts([partition])[partition]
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
        if offset > (end := self._client.ends([partition])[partition]):
            kind = ServerError if topic.id else ReopenError  # with no id, this is how a new topic shows
            raise kind(f"{where} ends at offset {end}, but was read up to {offset}: its log was cut")
        return offset


def existing_topic(client: Client, name: str) -> Topic:
    """Describes a topic, and fails with the names of others if there is none."""
    if (topic := client.describe(name)).partitions:
        return topic
    visible = sorted(other for other in client.topics() if not other.startswith("_"))
    raise ServerError(f'Kafka has no topic "{name}"; {choices(name, visible[:50])}')


def _shifted(chunk: Chunk, by: int) -> Chunk:
    if not by:
        return chunk
    return replace(chunk, start=chunk.start + by, stop=chunk.stop + by, offsets=[at + by for at in chunk.offsets])
