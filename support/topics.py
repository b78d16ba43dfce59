"""Puts records on topics and reads them back."""

import json
import uuid
from contextlib import closing

import confluent_kafka
import kafka

from support.servers import wait_for


class Topics:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def admin(self):
        return closing(kafka.KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def create(self, partitions=1, settings=None, name=None):
        name = name or f"topic-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            admin.create_topics(
                {name: {"num_partitions": partitions, "configs": settings or {}}}, wait_for_metadata=True
            )
        return name

    def recreate(self, topic, partitions=1):
        with self.admin() as admin:
            admin.delete_topics([topic])
            wait_for(lambda: topic not in admin.list_topics())
        self.create(partitions, name=topic)

    def trim(self, topic, before=-1):
        """Deletes each partition's records before an offset, as retention does. -1 is its end."""
        with self.admin() as admin:
            [found] = admin.describe_topics([topic])
            numbers = [partition["partition_index"] for partition in found["partitions"]]
            admin.delete_records({kafka.TopicPartition(topic, number): before for number in numbers})

    def committed(self, group):
        """The sum of a consumer group's offsets."""
        with self.admin() as admin:
            return sum(at.offset for at in admin.list_group_offsets(group)[group].values())

    def producer(self, **options):
        defaults = {"linger_ms": 20, "batch_size": 2**17, "metrics_enabled": False}
        return closing(kafka.KafkaProducer(bootstrap_servers=self.bootstrap, **defaults | options))

    def send(self, topic, records, key=None, partition=None, **options):
        with self.producer(**options) as producer:
            for record in records:
                value = json.dumps(record).encode() if isinstance(record, dict) else record
                producer.send(topic, value, str(record[key]).encode() if key else b"key", partition=partition)
            producer.flush()

    def pour(self, topic, records):
        """Many records, quickly, dealt to the partitions in turn."""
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
        return (json.loads(message.value) for message in self.messages(topic))

    def messages(self, topic):
        with closing(kafka.KafkaConsumer(bootstrap_servers=self.bootstrap, auto_offset_reset="earliest")) as consumer:
            partitions = [kafka.TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                yield from (message for part in consumer.poll(200, 100_000).values() for message in part)

    def read(self, topic):
        return list(self.rows(topic))
