"""The adapter for kafka-python, the default client. `client.py` says what each method must do."""

import sys
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import kafka
from kafka import errors
from kafka.admin import ConfigResource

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

# Rebalances run on the client's own thread, so any call about a partition may find it gone.
_REVOKED_ERRORS = (errors.IllegalStateError, KeyError, ValueError)
_JOIN_WAIT_S = 3
_TRANSIENT_ERRORS = (errors.RetriableError, errors.Cancelled, errors.NodeNotReadyError, errors.TooManyInFlightRequests)


@contextmanager
def _translate_errors(settings: Kafka) -> Iterator[None]:
    """Turns the library's errors into streamsample's."""
    try:
        yield
    except errors.OffsetOutOfRangeError as error:
        raise OutOfRangeError(str(error)) from error
    except errors.KafkaError as error:
        kind = UnavailableError if isinstance(error, _TRANSIENT_ERRORS) else ServerError
        may_be_refusal = "bootstrap" in str(error) and settings.security_protocol != "PLAINTEXT"
        hint = "; if it is up, authentication failed: check the password and certificates" if may_be_refusal else ""
        raise kind(f"Kafka at {settings.bootstrap}: {error}{hint}") from error


def _connection_options(settings: Kafka) -> dict[str, Any]:
    return {
        "bootstrap_servers": settings.bootstrap.replace(" ", "").split(","),
        "bootstrap_timeout_ms": TIMEOUT_S * 1000,
        "reconnect_backoff_max_ms": 2000,
        "security_protocol": settings.security_protocol,
        "sasl_mechanism": settings.sasl_mechanism if settings.username else None,
        "sasl_plain_username": settings.username,
        "sasl_plain_password": secret_text(settings.password),
        "ssl_cafile": settings.ca_file,
        "ssl_certfile": settings.cert_file,
        "ssl_keyfile": settings.key_file,
    }


def _new_consumer(settings: Kafka, **options: Any) -> Any:
    fixed_options = {"enable_auto_commit": False, "allow_auto_create_topics": False, "metrics_enabled": False}
    return kafka.KafkaConsumer(**_connection_options(settings), **fixed_options, auto_offset_reset="none", **options)


def _discard(producer: Any) -> None:
    """Ends a producer's thread and drops its unsent rows. `close` alone flushes first, and stops if that fails."""
    producer._sender.force_close()
    with suppress(errors.KafkaError):
        producer.close(TIMEOUT_S)


class KafkaPythonConsumer(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """A `ClientConsumer` on kafka-python. It is also its own rebalance listener."""

    def __init__(self, settings: Kafka, membership: Membership | None) -> None:
        self._settings = settings
        self._is_joining = False
        identity = {"group_id": membership.group, "client_id": membership.client_id} if membership else {}
        with _translate_errors(settings):
            self._consumer = _new_consumer(
                settings,
                **identity,
                isolation_level="read_committed",
                max_poll_records=sys.maxsize,  # all that was fetched, which the byte limit bounds
                fetch_max_bytes=8 * 2**20,
                fetch_max_wait_ms=WAIT_MS,
                fetch_min_bytes=2**16 if membership else 1,  # gathers live traffic into batches
                metadata_max_age_ms=5000,
                session_timeout_ms=settings.session_timeout // 1000,
                heartbeat_interval_ms=1000,
            )

    def subscribe(self, topics: Collection[str], on_rebalance: RebalanceCallback) -> None:
        self._on_rebalance = on_rebalance
        self._is_joining = True
        with _translate_errors(self._settings):
            self._consumer.subscribe(list(topics), listener=self)
            self._consumer.topics()  # fetches metadata, without which a group leader assigns nothing

    def on_partitions_assigned(self, assigned: Collection[Any]) -> None:
        for partition in assigned:
            self._consumer.seek(partition, 0)  # or the client would look for a position in the group
        self._consumer.pause(*assigned)
        self._on_rebalance([Partition(*partition) for partition in assigned])
        self._is_joining = False

    def on_partitions_revoked(self, revoked: Collection[Any]) -> None:
        self._on_rebalance(None)
        self._is_joining = True
        # kafka-python 3.0 forgets a rejoin that was triggered by new metadata if it outlasts one poll, and then idles.
        self._consumer._coordinator.request_rejoin()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._consumer.assign([kafka.TopicPartition(*partition) for partition in offsets])
        for partition, offset in offsets.items():
            self.seek(partition, offset)

    def poll(self) -> dict[Partition, Fetched]:
        with _translate_errors(self._settings):
            consumer = self._consumer
            records_by_partition = consumer.poll(WAIT_MS)
            # A join that ends between two polls is thrown away, and costs the whole group another rebalance.
            deadline = time.monotonic() + _JOIN_WAIT_S
            while self._is_joining and not records_by_partition and time.monotonic() < deadline:
                records_by_partition = consumer.poll(WAIT_MS)

            polled = {}
            for partition, records in records_by_partition.items():
                offsets = [record.offset for record in records]
                values = [record.value for record in records]
                timestamps = [record.timestamp for record in records]
                polled[Partition(*partition)] = Fetched(offsets, values, timestamps, offsets[-1] + 1)
            # A partition that gave no records may still have moved past transaction markers.
            with suppress(*_REVOKED_ERRORS):
                for partition in consumer.assignment() - consumer.paused() - polled.keys():
                    polled[Partition(*partition)] = Fetched([], [], [], consumer.position(partition, 0) or 0)
            return polled

    def seek(self, partition: Partition, offset: int) -> None:
        with suppress(*_REVOKED_ERRORS):
            self._consumer.seek(kafka.TopicPartition(*partition), offset)

    def set_paused(self, partition: Partition, paused: bool) -> None:
        with suppress(*_REVOKED_ERRORS):
            if paused:
                self._consumer.pause(kafka.TopicPartition(*partition))
            else:
                self._consumer.resume(kafka.TopicPartition(*partition))

    def commit(self, offsets: Mapping[Partition, int]) -> None:
        positions = {
            kafka.TopicPartition(*partition): kafka.OffsetAndMetadata(offset, "", -1)
            for partition, offset in offsets.items()
        }
        with suppress(errors.KafkaError):
            self._consumer.commit_async(positions)

    def close(self) -> None:
        self._consumer.close(timeout_ms=5000)


class KafkaPythonClient:
    """A `Client` on kafka-python. Each of its connections is opened on first use."""

    def __init__(self, settings: Kafka, clock: Clock) -> None:
        self.clock = clock
        self._settings = settings

    @cached_property
    def _admin(self) -> Any:
        return kafka.KafkaAdminClient(**_connection_options(self._settings), request_timeout_ms=TIMEOUT_S * 1000)

    @cached_property
    def _offset_consumer(self) -> Any:
        """A consumer that only looks up offsets, so that no lookup has to wait behind a fetch."""
        return _new_consumer(self._settings, request_timeout_ms=TIMEOUT_S * 1000)

    @cached_property
    def _stable_offset_consumer(self) -> Any:
        return _new_consumer(self._settings, request_timeout_ms=TIMEOUT_S * 1000, isolation_level="read_committed")

    @cached_property
    def _producer(self) -> Any:
        return kafka.KafkaProducer(
            **_connection_options(self._settings),
            batch_size=2**18,
            linger_ms=1000,  # every send ends with a flush
            max_request_size=MAX_ROW_BYTES,
            max_block_ms=TIMEOUT_S * 1000,
            request_timeout_ms=TIMEOUT_S * 1000,
            delivery_timeout_ms=3 * TIMEOUT_S * 1000,
            compression_type="zstd",
            metrics_enabled=False,
        )

    def consumer(self, membership: Membership | None = None) -> KafkaPythonConsumer:
        return KafkaPythonConsumer(self._settings, membership)

    def topics(self) -> set[str]:
        with _translate_errors(self._settings):
            return set(self._admin.list_topics())

    def describe(self, topic: str) -> Topic:
        with _translate_errors(self._settings):
            [description] = self._admin.describe_topics([topic])
            if description["error_code"] == errors.TopicAuthorizationFailedError.errno:
                raise errors.TopicAuthorizationFailedError(topic)
        partitions = sorted(Partition(topic, entry["partition_index"]) for entry in description["partitions"])
        return Topic(str(description["topic_id"]) if description.get("topic_id") else None, partitions)

    def group(self, name: str) -> Group:
        with _translate_errors(self._settings):
            try:
                offsets = self._admin.list_group_offsets(name)[name]  # first, as it alone raises the broker's errors
                members = self._admin.describe_groups([name])[name]["members"]
            except errors.KafkaError:
                admin = vars(self).pop("_admin", None)  # if it were kept, it would go on asking a former coordinator
                if admin:
                    admin.close()
                raise
        return Group({member["client_id"] for member in members}, bool(offsets))

    def first_offsets(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(lambda asked: self._offset_consumer.beginning_offsets(asked), partitions)

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(lambda asked: self._offset_consumer.end_offsets(asked), partitions)

    def stable_ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(lambda asked: self._stable_offset_consumer.end_offsets(asked), partitions)

    def _offsets(self, ask: Callable[[list[Any]], Any], partitions: Collection[Partition]) -> dict[Partition, int]:
        asked = [kafka.TopicPartition(*partition) for partition in partitions]
        for _ in range(10):
            # The library raises KeyError for a partition that it knows no leader of, and then looks for one.
            with _translate_errors(self._settings), suppress(KeyError):
                return {Partition(*partition): offset for partition, offset in ask(asked).items()}
            time.sleep(WAIT_MS / 1000)
        raise UnavailableError(f"Kafka at {self._settings.bootstrap}: a partition has no leader")

    def topic_settings(self, topic: str) -> dict[str, str] | None:
        with _translate_errors(self._settings):
            description = self._admin.describe_configs([ConfigResource("TOPIC", topic)], config_filter="all")
        settings = {name: entry["value"] for name, entry in description["topic"][topic].items()}
        return settings or None  # without the permission, the answer is empty

    def create_topic(self, topic: str, partitions: int, settings: Mapping[str, str]) -> None:
        with _translate_errors(self._settings), suppress(errors.TopicAlreadyExistsError):
            self._admin.create_topics({topic: {"num_partitions": partitions, "configs": settings}})

    def send(self, topic: str, rows: Iterable[tuple[bytes, bytes]], partition: int | None = None) -> None:
        with _translate_errors(self._settings):
            try:
                futures = [self._producer.send(topic, value, key, None, partition) for key, value in rows]
                self._producer.flush()
                for future in futures:
                    if not future.succeeded():
                        future.get()  # raises its error
            except errors.KafkaError:
                producer = vars(self).pop("_producer", None)  # it may be stuck on a sequence number
                if producer:
                    _discard(producer)
                raise

    def close(self) -> None:
        for name in ("_producer", "_offset_consumer", "_stable_offset_consumer", "_admin"):
            if name in vars(self):  # it has been opened
                getattr(self, name).close()
