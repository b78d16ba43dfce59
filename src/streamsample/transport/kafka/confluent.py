"""The adapter for confluent-kafka, the faster client. `client.py` says what each method must do."""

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

from streamsample.config.servers import Kafka, secret_text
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
    OutOfRangeError,
    RebalanceCallback,
    Topic,
)

_PAGE_MESSAGES = 500
_MAX_PAGES_PER_POLL = 10
# Errors that no retry mends. librdkafka's own `retriable` flag is set by its transactional API alone.
_PERMANENT_ERRORS = (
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
def _translate_errors(settings: Kafka) -> Iterator[None]:
    """Turns the library's errors into streamsample's."""
    try:
        yield
    except KafkaException as raised:
        error = raised.args[0]
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise OutOfRangeError(error.str()) from raised
        kind = ServerError if error.code() in _PERMANENT_ERRORS or error.fatal() else UnavailableError
        raise kind(f"Kafka at {settings.bootstrap}: {error.str()}") from raised


def _connection_options(settings: Kafka) -> dict[str, Any]:
    options = {
        "bootstrap.servers": settings.bootstrap,
        "logger": logging.getLogger("kafka"),
        "reconnect.backoff.max.ms": 2000,
        "security.protocol": settings.security_protocol,
        "sasl.mechanism": settings.sasl_mechanism if settings.username else None,
        "sasl.username": settings.username,
        "sasl.password": secret_text(settings.password),
        "ssl.ca.location": settings.ca_file,
        "ssl.certificate.location": settings.cert_file,
        "ssl.key.location": settings.key_file,
    }
    return {name: value for name, value in options.items() if value is not None}


def _format_topic_id(topic_id: Any) -> str | None:
    """Formats a topic's id as kafka-python does, so that a pipeline can change clients."""
    high = topic_id.get_most_significant_bits() % 2**64
    low = topic_id.get_least_significant_bits() % 2**64
    return str(uuid.UUID(int=high << 64 | low)) if high or low else None


class _PollBuffer:
    """Collects one poll's messages into columns, a page at a time, while they are in the processor's cache."""

    def __init__(self) -> None:
        # By partition: the offsets, the values and the timestamps.
        self._columns: dict[Partition, tuple[list[Any], list[Any], list[Any]]] = defaultdict(lambda: ([], [], []))
        self._stops: dict[Partition, int] = defaultdict(int)

    def add(self, messages: list[Any]) -> None:
        # librdkafka delivers errors, and the news that a partition's end was reached, as messages.
        notices = list(filter(ck.Message.error, messages))
        for notice in notices:
            error = notice.error()
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)
            self._advance(Partition(notice.topic(), notice.partition()), notice.offset() or 0)

        records = filterfalse(ck.Message.error, messages) if notices else messages
        for topic, topic_records in groupby(records, ck.Message.topic):
            for number, partition_records in groupby(topic_records, ck.Message.partition):
                run = list(partition_records)
                partition = Partition(str(topic), number or 0)
                offsets, values, timestamps = self._columns[partition]
                offsets += map(ck.Message.offset, run)
                values += map(ck.Message.value, run)
                timestamps += map(itemgetter(1), map(ck.Message.timestamp, run))
                self._advance(partition, offsets[-1] + 1)

    def fetched(self) -> dict[Partition, Fetched]:
        return {partition: Fetched(*self._columns[partition], stop) for partition, stop in self._stops.items()}

    def _advance(self, partition: Partition, offset: int) -> None:
        self._stops[partition] = max(self._stops[partition], offset)


class ConfluentConsumer:
    """A `ClientConsumer` on confluent-kafka."""

    def __init__(self, settings: Kafka, membership: Membership | None) -> None:
        self._settings = settings
        # A group member waits a little, to gather live traffic into batches. Other readers take whatever has come.
        self._waits_for_batch = bool(membership)
        self._last_poll = time.monotonic()
        self._paused: dict[Partition, bool] = {}  # remembered, since each pause throws away what was fetched
        self._next_offsets: dict[Partition, int] = {}  # where each partition resumes after a pause
        self._needs_assign = False  # the next poll must first give librdkafka those offsets
        options = {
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
        with _translate_errors(settings):
            self._consumer = ck.Consumer(_connection_options(settings) | options)

    def subscribe(self, topics: Collection[str], on_rebalance: RebalanceCallback) -> None:
        def on_assign(consumer: Any, assigned: list[TopicPartition]) -> None:
            partitions = [Partition(entry.topic, entry.partition) for entry in assigned]
            # Nothing is fetched until `seek` has given the offsets. A placeholder such as OFFSET_END loses records:
            # librdkafka looks it up in the background, and may move there after a later seek.
            consumer.assign([])
            self._paused = dict.fromkeys(partitions, True)
            on_rebalance(partitions)

        def on_revoke(*_: object) -> None:
            self._paused = {}
            self._next_offsets = {}
            self._needs_assign = False
            on_rebalance(None)

        self._consumer.subscribe(list(topics), on_assign=on_assign, on_revoke=on_revoke, on_lost=on_revoke)

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._consumer.assign([TopicPartition(*partition, offset) for partition, offset in offsets.items()])

    def poll(self) -> dict[Partition, Fetched]:
        buffer = _PollBuffer()
        deadline = self._last_poll + WAIT_MS / 1000
        with _translate_errors(self._settings):
            if self._needs_assign:
                self._assign_next_offsets()
            if not self._waits_for_batch:
                buffer.add(self._consumer.consume(1, WAIT_MS / 1000))  # waits for the first message only
            for _ in range(_MAX_PAGES_PER_POLL):
                wait_s = max(0, deadline - time.monotonic()) if self._waits_for_batch else 0
                page = self._consumer.consume(_PAGE_MESSAGES, wait_s)
                buffer.add(page)
                if len(page) < _PAGE_MESSAGES:
                    break
        polled = buffer.fetched()
        self._last_poll = time.monotonic()
        for partition, fetched in polled.items():
            if partition in self._next_offsets:
                self._next_offsets[partition] = fetched.stop
        return polled

    def seek(self, partition: Partition, offset: int) -> None:
        if partition in self._paused:
            self._next_offsets[partition] = offset
            self._needs_assign = True

    def set_paused(self, partition: Partition, paused: bool) -> None:
        if partition not in self._paused or self._paused[partition] == paused:
            return
        self._paused[partition] = paused
        if self._needs_assign:
            return
        with _translate_errors(self._settings):
            if paused:
                self._consumer.pause([TopicPartition(*partition)])
                return
            self._consumer.resume([TopicPartition(*partition)])
            try:  # librdkafka would go on from its own idea of the position, which may be past records that it dropped
                self._consumer.seek(TopicPartition(*partition, self._next_offsets[partition]))
            except KafkaException:  # the partition's fetcher has not started yet, or has stopped on an error
                self._needs_assign = True

    def _assign_next_offsets(self) -> None:
        """Starts fetching afresh. Unlike librdkafka's `seek`, this works whatever state a partition is in."""
        positions = [TopicPartition(*partition, offset) for partition, offset in self._next_offsets.items()]
        paused = [TopicPartition(*partition) for partition in self._next_offsets if self._paused[partition]]
        self._consumer.resume(positions)  # a pause outlasts an assignment
        self._consumer.assign(positions)
        self._consumer.pause(paused)
        self._needs_assign = False

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        positions = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
        with suppress(KafkaException):
            self._consumer.commit(offsets=positions, asynchronous=True)

    def close(self) -> None:
        self._consumer.close()


class ConfluentClient:
    """A `Client` on confluent-kafka."""

    def __init__(self, settings: Kafka, clock: Clock) -> None:
        self.clock = clock
        self._settings = settings
        self._permanent_error: KafkaError | None = None
        self._admin = self._new_admin()

    def _new_admin(self) -> AdminClient:
        options: dict[str, Any] = {"error_cb": self._remember_permanent_error, "allow.auto.create.topics": False}
        with _translate_errors(self._settings):
            return AdminClient(_connection_options(self._settings) | options)

    def _remember_permanent_error(self, error: KafkaError) -> None:
        if error.code() in _PERMANENT_ERRORS:
            self._permanent_error = error

    @cached_property
    def _producer(self) -> Any:
        options = {
            "enable.idempotence": True,
            "compression.type": "zstd",
            "partitioner": "murmur2_random",  # as Java's and kafka-python's
            "message.max.bytes": MAX_ROW_BYTES,
            "delivery.timeout.ms": 3 * TIMEOUT_S * 1000,
            "queue.buffering.max.messages": 0,
            "delivery.report.only.error": True,
        }
        return ck.Producer(_connection_options(self._settings) | options)

    def consumer(self, membership: Membership | None = None) -> ConfluentConsumer:
        return ConfluentConsumer(self._settings, membership)

    @contextmanager
    def _admin_errors(self, admin: AdminClient) -> Iterator[None]:
        """Translates an admin call's errors, and reports their real cause.

        When a password or certificate is refused, the call only times out. The refusal goes to the error callback.
        """
        with _translate_errors(self._settings):
            try:
                yield
            except KafkaException:
                admin.poll(0)  # runs the error callback
                permanent_error = self._permanent_error
                self._permanent_error = None
                if permanent_error:
                    raise KafkaException(permanent_error) from None
                raise

    def topics(self) -> set[str]:
        with self._admin_errors(self._admin):
            return set(self._admin.list_topics(None, TIMEOUT_S).topics)

    def describe(self, topic: str) -> Topic:
        with self._admin_errors(self._admin):
            futures = self._admin.describe_topics(ck.TopicCollection([topic]), request_timeout=TIMEOUT_S)
            try:
                description = futures[topic].result()
            except KafkaException as raised:
                error = raised.args[0]
                if error.code() in (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.LEADER_NOT_AVAILABLE):
                    return Topic(None, [])
                if error.code() in _PERMANENT_ERRORS:
                    raise ServerError(f"Kafka at {self._settings.bootstrap}: {topic}: {error.str()}") from raised
                raise
        partitions = sorted(Partition(topic, partition.id) for partition in description.partitions)
        return Topic(_format_topic_id(description.topic_id), partitions)

    def group(self, name: str) -> Group:
        # Once a group's coordinator has restarted, every request to it from an older admin client times out.
        admin = self._new_admin()
        with self._admin_errors(admin):
            description = admin.describe_consumer_groups([name], request_timeout=TIMEOUT_S)[name].result()
        # The offsets are not listed, since librdkafka 2.16 crashes if a coordinator is not ready for that request.
        # Kafka keeps a group without members only for its offsets.
        exists = description.state != ck.ConsumerGroupState.DEAD
        return Group({member.client_id for member in description.members}, has_offsets=exists)

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())  # type: ignore[no-untyped-call]

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]
        return self._offsets(partitions, latest, ck.IsolationLevel.READ_COMMITTED)

    def _offsets(
        self,
        partitions: Collection[Partition],
        spec: OffsetSpec,
        isolation: ck.IsolationLevel = ck.IsolationLevel.READ_UNCOMMITTED,
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        request = {TopicPartition(*partition): spec for partition in partitions}
        with _translate_errors(self._settings):
            futures = self._admin.list_offsets(request, isolation_level=isolation, request_timeout=TIMEOUT_S)
            return {Partition(key.topic, key.partition): future.result().offset for key, future in futures.items()}

    def topic_settings(self, topic: str) -> dict[str, str] | None:
        request = [ConfigResource(ResourceType.TOPIC, topic)]
        with _translate_errors(self._settings):
            [future] = self._admin.describe_configs(request, request_timeout=TIMEOUT_S).values()
            try:
                return {name: entry.value for name, entry in future.result().items()}
            except KafkaException as raised:
                if raised.args[0].code() in _PERMANENT_ERRORS:
                    return None
                raise

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        with _translate_errors(self._settings):
            try:
                new_topic = NewTopic(topic, partitions, -1, config=dict(settings))
                self._admin.create_topics([new_topic], request_timeout=TIMEOUT_S)[topic].result()
            except KafkaException as raised:
                if raised.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise

    def send(self, topic: str, rows: Iterable[tuple[bytes, bytes]], partition: int | None = None) -> None:
        failures: list[KafkaError] = []

        def on_delivery(error: KafkaError | None, _: object) -> None:
            if error:
                failures.append(error)

        with _translate_errors(self._settings):
            produce = self._producer.produce
            target_partition = -1 if partition is None else partition  # -1 lets the partitioner choose
            for key, value in rows:
                produce(topic, value, key, target_partition, on_delivery)
            self._producer.flush()
            if failures:
                del self._producer  # the next send makes a new one
                raise KafkaException(failures[0])

    def close(self) -> None:
        """Does nothing: librdkafka's handles close when they are collected, and every send has been flushed."""
