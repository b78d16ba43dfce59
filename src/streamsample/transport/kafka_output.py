"""Output as Kafka topics, one per channel, with each row keyed by its id."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import kafka
import msgspec
from kafka import errors

from streamsample.config.pipeline import Kafka
from streamsample.records.rows import Channel
from streamsample.transport.base import Partition
from streamsample.transport.kafka_python import check_range, client_options, kafka_errors, new_consumer

log = logging.getLogger(__name__)
_KEPT_FOR_EVER = {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}
_MAX_ROW_BYTES = 4 * 2**20


class _Keyed(msgspec.Struct):
    id: str


_decode_keyed = msgspec.json.Decoder(_Keyed).decode


class KafkaOutput:
    def __init__(self, settings: Kafka, topic: str) -> None:
        self._settings, self._topic = settings, topic
        self._existing: set[str] = set()

    def describe(self, channel: Channel) -> str:
        return self._topic if channel == "labelled" else f"{self._topic}.{channel}"

    @cached_property
    def _producer(self) -> Any:
        return kafka.KafkaProducer(
            **client_options(self._settings),
            batch_size=2**18,
            linger_ms=1000,  # every write ends with a flush
            max_request_size=_MAX_ROW_BYTES,
            compression_type="zstd",
            metrics_enabled=False,
        )

    @cached_property
    def _consumer(self) -> Any:
        return new_consumer(self._settings)

    def write(self, channel: Channel, lines: bytes) -> None:
        """Rows get the time of writing as their timestamp, so retention never deletes them for their age."""
        with kafka_errors(self._settings):
            topic, partition = self._create(channel), 0 if channel == "journal" else None
            send = self._producer.send
            sent = [send(topic, row, _decode_keyed(row).id.encode(), None, partition) for row in lines.splitlines()]
            self._producer.flush()
            for future in sent:
                if not future.succeeded():
                    future.get()

    def read(self, channel: Channel) -> Iterator[bytes]:
        topic = self.describe(channel)
        with kafka_errors(self._settings), closing(new_consumer(self._settings)) as consumer:
            partitions = [kafka.TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            if not partitions:
                return
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            for partition, first in consumer.beginning_offsets(partitions).items():
                consumer.seek(partition, first)
                if first:
                    log.warning("Kafka has deleted the first %d rows of %s, partition %d", first, *partition)
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                yield from (record.value for part in consumer.poll(500).values() for record in part if record.value)

    def journal_after(self, offset: int) -> tuple[list[bytes], int]:
        with kafka_errors(self._settings):
            journal, consumer = kafka.TopicPartition(self._create("journal"), 0), self._consumer
            end = consumer.end_offsets([journal])[journal]
            if end == offset:
                return [], offset
            check_range(
                Partition(*journal),
                offset or None,
                first := consumer.beginning_offsets([journal])[journal],
                end,
            )
            consumer.assign([journal])
            consumer.seek(journal, offset or first)
            records: list[Any] = []
            while not records and consumer.position(journal) < end:
                records = consumer.poll(500, max_records=1000).get(journal, [])
            return [record.value for record in records], consumer.position(journal)

    def _create(self, channel: Channel) -> str:
        topic = self.describe(channel)
        if topic not in self._existing and not self._consumer.partitions_for_topic(topic):
            # What `export`, `sample` and `label` read back must not expire under the broker's default.
            configs = {} if channel in ("dead", "unmatched") else _KEPT_FOR_EVER
            options = {"num_partitions": 1 if channel == "journal" else -1, "replication_factor": -1}
            with closing(kafka.KafkaAdminClient(**client_options(self._settings))) as admin:
                with suppress(errors.TopicAlreadyExistsError):
                    admin.create_topics(
                        {topic: options | {"configs": configs | {"max.message.bytes": str(_MAX_ROW_BYTES)}}}
                    )
                admin.wait_for_topics([topic])
        self._existing.add(topic)
        return topic

    def close(self) -> None:
        for client in ("_producer", "_consumer"):
            if client in vars(self):
                getattr(self, client).close()
