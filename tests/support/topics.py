"""Puts records on topics and reads them back."""

import json
import uuid
from contextlib import closing

import kafka


class Topics:
    def __init__(self, bootstrap):
        self.bootstrap = bootstrap

    def admin(self):
        return closing(kafka.KafkaAdminClient(bootstrap_servers=self.bootstrap))

    def create(self, partitions=1):
        name = f"topic-{uuid.uuid4().hex[:8]}"
        with self.admin() as admin:
            admin.create_topics({name: {"num_partitions": partitions, "replication_factor": 1}}, wait_for_metadata=True)
        return name

    def producer(self, **options):
        defaults = {"linger_ms": 20, "batch_size": 2**17, "metrics_enabled": False}
        return closing(kafka.KafkaProducer(bootstrap_servers=self.bootstrap, **defaults | options))

    def send(self, topic, records, key=None, partition=None, **options):
        with self.producer(**options) as producer:
            for record in records:
                value = json.dumps(record).encode() if isinstance(record, dict) else record
                producer.send(topic, value, str(record[key]).encode() if key else b"key", partition=partition)
            producer.flush()

    def messages(self, topic):
        with closing(kafka.KafkaConsumer(bootstrap_servers=self.bootstrap, auto_offset_reset="earliest")) as consumer:
            partitions = [kafka.TopicPartition(topic, number) for number in consumer.partitions_for_topic(topic)]
            consumer.assign(partitions)
            ends, found = consumer.end_offsets(partitions), []
            while any(consumer.position(partition) < end for partition, end in ends.items()):
                found += (message for part in consumer.poll(200, 100_000).values() for message in part)
        return found

    def read(self, topic):
        return [json.loads(message.value) for message in self.messages(topic)]
