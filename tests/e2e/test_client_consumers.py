"""Each client library's consumer gives every record from where it was told to seek."""

import time
import uuid
from contextlib import ExitStack, closing

import pytest

from streamsample.config.servers import Kafka
from streamsample.core.times import system_clock
from streamsample.transport.kafka.client import Membership, OutOfRangeError
from streamsample.transport.kafka.connect import open_client
from support.kafka_scenarios import CLIENTS, events
from support.servers import wait_for


@pytest.fixture(params=CLIENTS)
def new_consumer(topics, request):
    settings = Kafka.parse({"bootstrap": topics.bootstrap, "client": request.param})
    with closing(open_client(settings, system_clock)) as client, ExitStack() as stack:
        yield lambda: stack.enter_context(closing(client.consumer(Membership(uuid.uuid4().hex, "test"))))


def join_group(consumer, topic):
    """Polls until the consumer owns the topic's partitions, and returns them."""
    owned = []
    consumer.subscribe([topic], lambda partitions: owned.extend(partitions or ()))

    def poll_for_partitions():
        consumer.poll()
        return owned

    return wait_for(poll_for_partitions)


def polled_offsets(consumer):
    return [offset for fetched in consumer.poll().values() for offset in fetched.offsets]


def read_from(consumer, partition, offset):
    consumer.seek(partition, offset)
    consumer.set_paused(partition, False)


def test_a_seek_straight_after_an_assignment_is_not_overridden_later(topics, new_consumer):
    topic = topics.create(6)
    topics.pour(topic, events(0, 60))
    for _ in range(3):
        consumer = new_consumer()
        owned = []
        consumer.subscribe([topic], lambda partitions, owned=owned: owned.extend(partitions or ()))
        while not owned:
            time.sleep(0.2)  # so that the poll has no time left to wait in
            consumer.poll()
        for partition in owned:
            read_from(consumer, partition, 0)
        time.sleep(0.7)
        offsets = {partition: [] for partition in owned}
        deadline = time.monotonic() + 10
        while sum(map(len, offsets.values())) < 60 and time.monotonic() < deadline:
            for partition, fetched in consumer.poll().items():
                offsets[partition] += fetched.offsets
                assert fetched.stop == len(offsets[partition])
        assert list(offsets.values()) == [list(range(10))] * 6


def test_reading_goes_on_after_an_offset_was_out_of_range(topics, new_consumer):
    topic = topics.create()
    topics.pour(topic, events(0, 30))
    topics.trim(topic, 10)
    consumer = new_consumer()
    [partition] = join_group(consumer, topic)
    read_from(consumer, partition, 0)
    with pytest.raises(OutOfRangeError):
        wait_for(lambda: polled_offsets(consumer), 15)

    read_from(consumer, partition, 20)
    assert wait_for(lambda: polled_offsets(consumer), 15) == list(range(20, 30))
