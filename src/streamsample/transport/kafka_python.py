"""Kafka topics as a source, through kafka-python."""

import logging
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import kafka
import numpy as np
from kafka import errors

from streamsample.config.base import choices
from streamsample.config.pipeline import Kafka
from streamsample.errors import ServerError
from streamsample.records import times
from streamsample.records.batch import Chunk
from streamsample.transport.base import Partition

log = logging.getLogger(__name__)
_WAIT_MS = 100
# Rebalances run on the client's own thread, so any call about a partition may find it gone.
_REVOKED = (errors.IllegalStateError, KeyError, ValueError)


def client_options(settings: Kafka) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.bootstrap.replace(" ", "").split(","),
        "bootstrap_timeout_ms": 10_000,
    }


@contextmanager
def kafka_errors(settings: Kafka) -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        raise ServerError(f"Kafka at {settings.bootstrap}: {error}") from error


def new_consumer(settings: Kafka, **options: Any) -> Any:
    return kafka.KafkaConsumer(
        **client_options(settings),
        enable_auto_commit=False,
        auto_offset_reset="none",  # never skip in silence
        isolation_level="read_committed",
        allow_auto_create_topics=False,
        metrics_enabled=False,
        max_poll_records=sys.maxsize,  # all that was fetched, which the byte limits bound
        fetch_max_bytes=8 * 2**20,
        fetch_max_wait_ms=_WAIT_MS,
        **options,
    )


class KafkaSource(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, settings: Kafka, group: str, topics: Collection[str]) -> None:
        self._settings, self._topics = settings, topics
        self._positions: dict[Partition, int | None] = {}
        with kafka_errors(settings):
            self._consumer = new_consumer(
                settings,
                group_id=group,
                fetch_min_bytes=2**16,  # gathers live traffic into batches
                metadata_max_age_ms=10_000,  # a new partition must soon hold the clock
                session_timeout_ms=settings.session_timeout // 1000,
                heartbeat_interval_ms=1000,
            )
            known = self._consumer.topics()
            for topic in set(topics) - known:
                self._consumer.close()
                raise ServerError(f'Kafka has no topic "{topic}"; {choices(topic, sorted(known)[:50])}')
            self._consumer.subscribe(list(topics), listener=self)

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # the real position is in Redis, not in the group
        self._consumer.pause(*assigned)
        self._positions = dict.fromkeys(Partition(*partition) for partition in assigned)
        log.info("reading %s", ", ".join(f"{topic}[{number}]" for topic, number in sorted(assigned)) or "nothing")

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._positions = {}

    def positions(self) -> Mapping[Partition, int | None]:
        return dict(self._positions)

    def poll(self) -> list[Chunk]:
        with kafka_errors(self._settings):
            try:
                fetched = self._consumer.poll(_WAIT_MS)
            except errors.OffsetOutOfRangeError as error:
                self._positions.update(dict.fromkeys(Partition(*partition) for partition in error.args[0]))
                return []  # the seek that follows says what is missing
            chunks, now, positions = [], times.now(), self._positions
            for partition, start in list(positions.items()):
                if start is None:
                    continue
                records = fetched.get(partition, ())
                # Transaction markers and aborted records move the position too.
                stop = records[-1].offset + 1 if records else self._position(partition) or start
                if stop > start:
                    stamps = np.array([record.timestamp for record in records], np.int64) * 1000
                    arrivals = np.where((stamps > 0) & (stamps < now), stamps, now)
                    offsets, values = (
                        [record.offset for record in records],
                        [record.value for record in records],
                    )
                    chunks.append(Chunk(*partition, start, stop, offsets, values, arrivals))
                    positions[partition] = stop
            return chunks

    def _position(self, partition: Partition) -> Any:
        with suppress(*_REVOKED):
            return self._consumer.position(kafka.TopicPartition(*partition), _WAIT_MS)

    def seek(self, partition: Partition, offset: int | None) -> int:
        own = kafka.TopicPartition(*partition)
        with kafka_errors(self._settings):
            first = self._consumer.beginning_offsets([own])[own]
            last = self._consumer.end_offsets([own])[own]
        check_range(partition, offset, first, last)
        positions, start = self._positions, first if offset is None else offset
        if partition in positions:
            with suppress(*_REVOKED):
                self._consumer.seek(own, start)
                self._consumer.resume(own)
                positions[partition] = start
        return int(start)

    def ends(self) -> Mapping[Partition, int]:
        with kafka_errors(self._settings):
            consumer = self._consumer
            every = [kafka.TopicPartition(t, n) for t in self._topics for n in consumer.partitions_for_topic(t)]
            ends = consumer.end_offsets(every)
        for partition in consumer.assignment() & ends.keys():
            with suppress(*_REVOKED):  # records of an open transaction lie past the end, and are lag all the same
                ends[partition] = max(ends[partition], consumer.highwater(partition) or 0)
        return {Partition(*partition): end for partition, end in ends.items()}

    def hold_back(self, partitions: Collection[Partition]) -> None:
        for partition, position in self._positions.items():
            switch = self._consumer.pause if position is None or partition in partitions else self._consumer.resume
            with suppress(*_REVOKED):
                switch(kafka.TopicPartition(*partition))

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(errors.KafkaError):
            self._consumer.commit_async(
                {kafka.TopicPartition(*p): kafka.OffsetAndMetadata(offset, "", -1) for p, offset in offsets.items()}
            )

    def close(self) -> None:
        self._consumer.close(timeout_ms=5000)


def check_range(partition: Partition, offset: int | None, first: int, last: int) -> None:
    where = f"partition {partition.number} of {partition.stream}"
    if offset is not None and offset < first:
        raise ServerError(
            f"Kafka deleted {first - offset:,} records of {where} before they were read, from offset {offset}"
        )
    if offset is not None and offset > last:
        raise ServerError(f"{where} ends at offset {last}, but was read up to {offset}: the topic was recreated or cut")
