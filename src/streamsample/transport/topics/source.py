"""Topics as a source, read in a consumer group."""

import logging
from collections.abc import Collection, Mapping

from streamsample.config.base import choices
from streamsample.errors import GapError, ServerError
from streamsample.records.batch import Chunk
from streamsample.transport.base import Partition
from streamsample.transport.topics.client import Client, OutOfRangeError

log = logging.getLogger(__name__)


class KafkaSource:
    def __init__(self, client: Client, group: str, topics: Collection[str]) -> None:
        self._client, self._topics = client, topics
        for topic in topics:
            existing_partitions(client, topic)
        self._positions: dict[Partition, int | None] = {}
        self.has_joined = False
        self._consumer = client.consumer(group)
        self._consumer.subscribe(topics, self._take_over)

    def _take_over(self, owned: Collection[Partition] | None) -> None:
        self._positions = dict.fromkeys(owned or ())  # the real positions are in Redis, not in the group
        self.has_joined = owned is not None
        if owned:
            log.info("reading %s", ", ".join(f"{topic}[{number}]" for topic, number in sorted(owned)))

    def positions(self) -> Mapping[Partition, int | None]:
        return dict(self._positions)

    def poll(self) -> list[Chunk]:
        try:
            polled = self._consumer.poll()
        except OutOfRangeError:
            self._positions = dict.fromkeys(self._positions)  # the seeks that follow say what is missing
            return []
        chunks, positions = [], self._positions
        for partition, fetched in polled.items():
            if (start := positions.get(partition)) is not None and fetched.stop > start:
                chunks.append(fetched.chunk(partition, start))
                positions[partition] = fetched.stop
        return chunks

    def seek(self, partition: Partition, offset: int | None) -> int:
        positions, start = self._positions, checked_offset(self._client, partition, offset)
        if partition in positions:
            self._consumer.seek(partition, start)
            positions[partition] = start
        return start

    def ends(self) -> Mapping[Partition, int]:
        return self._client.ends([partition for topic in self._topics for partition in self._client.partitions(topic)])

    def hold_back(self, partitions: Collection[Partition]) -> None:
        for partition, position in list(self._positions.items()):
            self._consumer.set_paused(partition, position is None or partition in partitions)

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        if offsets:
            self._consumer.commit(offsets)

    def close(self) -> None:
        self._consumer.close()


def existing_partitions(client: Client, topic: str) -> list[Partition]:
    if partitions := client.partitions(topic):
        return partitions
    visible = sorted(name for name in client.topics() if not name.startswith("_"))
    raise ServerError(f'Kafka has no topic "{topic}"; {choices(topic, visible[:50])}')


def checked_offset(client: Client, partition: Partition, offset: int | None) -> int:
    first, where = client.firsts([partition])[partition], f"partition {partition.number} of {partition.stream}"
    if offset is None:
        return first
    if offset < first:
        raise GapError(f"Kafka deleted {first - offset:,} records of {where} before they were read", first)
    if offset > (end := client.ends([partition])[partition]):
        raise ServerError(f"{where} ends at offset {end}, but was read up to {offset}: the topic was recreated or cut")
    return offset
