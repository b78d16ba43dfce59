"""Puts records on topics and reads them back."""

import json
import uuid
from contextlib import closing

import confluent_kafka
import kafka

from support.servers import wait_for


class Topics:
    """The topics of one broker."""

    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def admin(self):
        return closing(kafka.KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def create(self, partitions=1, settings=None, name=None):
        """Creates a topic, and returns its name."""
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            admin.create_topics(
                {name: {"num_partitions": partitions, "configs": settings or {}}}, wait_for_metadata=True
            )
        return name

    def recreate(self, topic, partitions=1):
        """Deletes a topic and creates an empty one of the same name, which has a new topic id."""
        with self.admin() as admin:
            admin.delete_topics([topic])
            wait_for(lambda: topic not in admin.list_topics())
        self.create(partitions, name=topic)

    def trim(self, topic, before=-1):
        """Deletes each partition's records before an offset, as retention does. -1 is its end."""
        with self.admin() as admin:
            [description] = admin.describe_topics([topic])
            numbers = [partition["partition_index"] for partition in description["partitions"]]
            admin.delete_records({kafka.TopicPartition(topic, number): before for number in numbers})

    def committed(self, group):
        """Returns the sum of a consumer group's offsets."""
        with self.admin() as admin:
            return sum(committed.offset for committed in admin.list_group_offsets(group)[group].values())

    def producer(self, **options):
        defaults = {"linger_ms": 20, "batch_size": 2**17, "metrics_enabled": False}
        return closing(kafka.KafkaProducer(bootstrap_servers=self.bootstrap, **defaults | options))

    def send(self, topic, records, key=None, partition=None, **options):
        """Produces records with kafka-python. `key` names the field to key by; without it, all share one key."""
        with self.producer(**options) as producer:
            for record in records:
                value = json.dumps(record).encode() if isinstance(record, dict) else record
                producer.send(topic, value, str(record[key]).encode() if key else b"key", partition=partition)
            producer.flush()

    def pour(self, topic, records):
        """Produces many records quickly with confluent-kafka, round-robin over the partitions."""
        producer = confluent_kafka.Producer(
            {"bootstrap.servers": self.bootstrap, "enable.idempotence": True, "compression.type": "lz4", "log_level": 3}
        )
        partitions = len(producer.list_topics(topic, 30).topics[topic].partitions)
        for number, record in enumerate(records):
            value = record if isinstance(record, bytes) else json.dumps(record).encode()
            producer.produce(topic, value, partition=number % partitions)
            if number % 20_000 == 19_999:
                producer.flush()
        assert producer.flush(60) == 0

    def rows(self, topic):
        """Yields the JSON value of each of a topic's messages."""
        return (json.loads(message.value) for message in self.messages(topic))

    def messages(self, topic):
        """Yields a topic's messages, up to where its partitions end now."""
        with closing(kafka.KafkaConsumer(bootstrap_servers=self.bootstrap, auto_offset_reset="earliest")) as consumer:
            partitions = [kafka.TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                for messages in consumer.poll(timeout_ms=200, max_records=100_000).values():
                    yield from messages

    def read(self, topic):
        return list(self.rows(topic))
