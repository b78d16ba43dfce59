"""The faster client: confluent-kafka, on librdkafka."""

import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import filterfalse, groupby
from operator import itemgetter
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType  # type: ignore[attr-defined]
from confluent_kafka.cimpl import NewTopic

from streamsample.config.servers import Kafka, revealed
from streamsample.core.partitions import Partition
from streamsample.core.times import Clock
from streamsample.errors import ServerError, UnavailableError
from streamsample.transport.kafka.client import (
    MAX_ROW_BYTES,
    TIMEOUT_S,
    WAIT_MS,
    Fetched,
    Group,
    Membership,
    OnChange,
    OutOfRangeError,
    Topic,
)

_POLL_PAGES, _PAGE = 10, 500
# Errors that no retry mends. librdkafka's own `retriable` flag is set by its transactional API alone.
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError._INVALID_ARG,
    KafkaError._SSL,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.POLICY_VIOLATION,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.INVALID_REPLICATION_FACTOR,
    KafkaError._BAD_COMPRESSION,
    KafkaError._NOT_IMPLEMENTED,
    KafkaError._UNSUPPORTED_FEATURE,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.ILLEGAL_SASL_STATE,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_CONFIG,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_PARTITIONS,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_REQUEST,
    KafkaError.INVALID_REQUIRED_ACKS,
    KafkaError.INVALID_SESSION_TIMEOUT,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.TOPIC_EXCEPTION,
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE,
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT,
    KafkaError.UNSUPPORTED_SASL_MECHANISM,
    KafkaError.UNSUPPORTED_VERSION,
)


@contextmanager
def _translated(settings: Kafka) -> Iterator[None]:
    try:
        yield
    except KafkaException as raised:
        error = raised.args[0]
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OutOfRangeError(error.str()) from raised
        kind = ServerError if error.code() in _REFUSALS or error.fatal() else UnavailableError
        raise kind(f"Kafka at {settings.bootstrap}: {error.str()}") from raised


def _options(settings: Kafka) -> dict[str, Any]:
    options = {
        "bootstrap.servers": settings.bootstrap,
        "logger": logging.getLogger("kafka"),
        "reconnect.backoff.max.ms": 2000,
        "security.protocol": settings.security_protocol,
        "sasl.mechanism": settings.sasl_mechanism if settings.username else None,
        "sasl.username": settings.username,
        "sasl.password": revealed(settings.password),
        "ssl.ca.location": settings.ca_file,
        "ssl.certificate.location": settings.cert_file,
        "ssl.key.location": settings.key_file,
    }
    return {name: value for name, value in options.items() if value is not None}


def _spelled(topic_id: Any) -> str | None:
    """A topic's id as kafka-python spells it, so that a pipeline can change clients."""
    high = topic_id.get_most_significant_bits() % 2**64
    low = topic_id.get_least_significant_bits() % 2**64
    return str(uuid.UUID(int=high << 64 | low)) if high or low else None


class _Harvest:
    """Takes messages apart a page at a time, while they are in the processor's cache."""

    def __init__(self) -> None:
        self._columns: dict[Partition, tuple[list[Any], list[Any], list[Any]]] = defaultdict(lambda: ([], [], []))
        self._stops: dict[Partition, int] = defaultdict(int)

    def add(self, messages: list[Any]) -> None:
        for notice in (notices := list(filter(ck.Message.error, messages))):
            if (error := notice.error()).code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._reach(Partition(notice.topic(), notice.partition()), notice.offset() or 0)
        for topic, own in groupby(filterfalse(ck.Message.error, messages) if notices else messages, ck.Message.topic):
            for number, grouped in groupby(own, ck.Message.partition):
                run, partition = list(grouped), Partition(str(topic), number or 0)
                offsets, values, stamps = self._columns[partition]
                offsets += map(ck.Message.offset, run)
                values += map(ck.Message.value, run)
                stamps += map(itemgetter(1), map(ck.Message.timestamp, run))
                self._reach(partition, offsets[-1] + 1)

    def fetched(self) -> dict[Partition, Fetched]:
        return {partition: Fetched(*self._columns[partition], stop) for partition, stop in self._stops.items()}

    def _reach(self, partition: Partition, offset: int) -> None:
        self._stops[partition] = max(self._stops[partition], offset)


class ConfluentConsumer:
    def __init__(self, settings: Kafka, membership: Membership | None) -> None:
        self._settings = settings
        self._gathers = bool(membership)  # live traffic into batches; other readers take whatever has come
        self._last_poll = time.monotonic()
        self._paused: dict[Partition, bool] = {}  # pausing throws away what was fetched, so it is never repeated
        self._next: dict[Partition, int] = {}
        own = {
            "group.id": membership.group if membership else "streamsample.unused",
            "client.id": membership.client_id if membership else "streamsample",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            "fetch.wait.max.ms": WAIT_MS,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 16_384,
            "topic.metadata.refresh.interval.ms": 5000,
            "session.timeout.ms": settings.session_timeout // 1000,
            "heartbeat.interval.ms": 1000,
        }
        with _translated(settings):
            self._consumer = ck.Consumer(_options(settings) | own)

    def subscribe(self, topics: Collection[str], on_change: OnChange) -> None:
        def on_assign(consumer: Any, assigned: list[TopicPartition]) -> None:
            consumer.assign([TopicPartition(own.topic, own.partition, ck.OFFSET_END) for own in assigned])
            consumer.pause(assigned)
            self._paused = {Partition(own.topic, own.partition): True for own in assigned}
            on_change(list(self._paused))

        def on_revoke(*_: object) -> None:
            self._paused, self._next = {}, {}
            on_change(None)

        self._consumer.subscribe(list(topics), on_assign=on_assign, on_revoke=on_revoke, on_lost=on_revoke)

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])

    def poll(self) -> dict[Partition, Fetched]:
        harvest, deadline = _Harvest(), self._last_poll + WAIT_MS / 1000
        with _translated(self._settings):
            if not self._gathers:
                harvest.add(self._consumer.consume(1, WAIT_MS / 1000))
            for _ in range(_POLL_PAGES):
                wait = max(0, deadline - time.monotonic()) if self._gathers else 0
                harvest.add(page := self._consumer.consume(_PAGE, wait))
                if len(page) < _PAGE:
                    break
        polled, self._last_poll = harvest.fetched(), time.monotonic()
        self._next |= {partition: own.stop for partition, own in polled.items() if partition in self._next}
        return polled

    def seek(self, partition: Partition, offset: int) -> None:
        self.set_paused(partition, True)
        self._next[partition] = offset

    def set_paused(self, partition: Partition, paused: bool) -> None:
        if self._paused.get(partition, paused) == paused:
            return
        with _translated(self._settings):
            if paused:
                self._consumer.pause([TopicPartition(*partition)])
            else:
                # librdkafka would go on from its own idea of the position, which a seek while paused does not set.
                self._consumer.resume([TopicPartition(*partition)])
                self._consumer.seek(TopicPartition(*partition, self._next[partition]))
        self._paused[partition] = paused

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        with suppress(KafkaException):
            self._consumer.commit(offsets=[TopicPartition(*p, at) for p, at in offsets.items()], asynchronous=True)

    def close(self) -> None:
        self._consumer.close()


class ConfluentClient:
    def __init__(self, settings: Kafka, clock: Clock) -> None:
        self.clock = clock
        self._settings = settings
        self._refusal: KafkaError | None = None
        with _translated(settings):
            own: dict[str, Any] = {"error_cb": self._note_refusal, "allow.auto.create.topics": False}
            self._admin = AdminClient(_options(settings) | own)

    def _note_refusal(self, error: KafkaError) -> None:
        if error.code() in _REFUSALS:
            self._refusal = error

    @cached_property
    def _producer(self) -> Any:
        own = {
            "enable.idempotence": True,
            "compression.type": "zstd",
            "partitioner": "murmur2_random",  # as Java's and kafka-python's
            "message.max.bytes": MAX_ROW_BYTES,
            "delivery.timeout.ms": 3 * TIMEOUT_S * 1000,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
        }
        return ck.Producer(_options(self._settings) | own)

    def consumer(self, membership: Membership | None = None) -> ConfluentConsumer:
        return ConfluentConsumer(self._settings, membership)

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Translates errors. A time-out does not itself say that a password or certificate was refused."""
        with _translated(self._settings):
            try:
                yield
            except KafkaException:
                self._admin.poll(0)
                refusal = self._refusal
                self._refusal = None
                if refusal:
                    raise KafkaException(refusal) from None
                raise

    def topics(self) -> set[str]:
        with self._asking():
            return set(self._admin.list_topics(None, TIMEOUT_S).topics)

    def describe(self, topic: str) -> Topic:
        with self._asking():
            answers = self._admin.describe_topics(ck.TopicCollection([topic]), request_timeout=TIMEOUT_S)
            try:
                found = answers[topic].result()
            except KafkaException as raised:
                error = raised.args[0]
                if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE):
                    return Topic(None, [])
                if error.code() in _REFUSALS:
                    raise ServerError(f"Kafka at {self._settings.bootstrap}: {topic}: {error.str()}") from raised
                raise
        return Topic(_spelled(found.topic_id), sorted(Partition(topic, each.id) for each in found.partitions))

    def group(self, name: str) -> Group:
        with self._asking():
            asked = [ck.ConsumerGroupTopicPartitions(name)]
            offsets = self._admin.list_consumer_group_offsets(asked, request_timeout=TIMEOUT_S)[name].result()
            found = self._admin.describe_consumer_groups([name], request_timeout=TIMEOUT_S)[name].result()
        return Group({member.client_id for member in found.members}, bool(offsets.topic_partitions))

    def firsts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        return self._offsets(partitions, latest, ck.IsolationLevel.READ_COMMITTED)

    def _offsets(
        self,
        partitions: Collection[Partition],
        which: OffsetSpec,
        isolation: ck.IsolationLevel = ck.IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        asked = {TopicPartition(*partition): which for partition in partitions}
        with _translated(self._settings):
            answers = self._admin.list_offsets(asked, isolation_level=isolation, request_timeout=TIMEOUT_S)
            return {Partition(at.topic, at.partition): answer.result().offset for at, answer in answers.items()}

    def topic_settings(self, topic: str) -> dict[str, str] | None:
        asked = [ConfigResource(ResourceType.TOPIC, topic)]
        with _translated(self._settings):
            [answer] = self._admin.describe_configs(asked, request_timeout=TIMEOUT_S).values()
            try:
                return {name: entry.value for name, entry in answer.result().items()}
            except KafkaException as raised:
                if raised.args[0].code() in _REFUSALS:
                    return None
                raise

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        with _translated(self._settings):
            try:
                new = NewTopic(topic, partitions, -1, config=dict(settings))
                self._admin.create_topics([new], request_timeout=TIMEOUT_S)[topic].result()
            except KafkaException as raised:
                if raised.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def send(self, topic: str, rows: Iterable[tuple[bytes, bytes]], partition: int | None = None) -> None:
        failures: list[KafkaError] = []

        def note(error: KafkaError | None, _: object) -> None:
            if error:
                failures.append(error)

        with _translated(self._settings):
            produce, to = self._producer.produce, -1 if partition is None else partition
            for key, value in rows:
                produce(topic, value, key, to, note)
            self._producer.flush()
            if failures:
                del self._producer
                raise KafkaException(failures[0])

    def close(self) -> None:
        """librdkafka's handles close when they are collected, and every send has been flushed."""
