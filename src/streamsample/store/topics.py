"""What Redis remembers of Kafka's topics: their ids, and where their partitions end."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from streamsample.core.offsets import epoch_start
from streamsample.core.partitions import OutputEpoch, Partition
from streamsample.core.watermarks import Position
from streamsample.labelling.journal import TopicEpoch
from streamsample.store.shards import Commit, Store


def source_epochs(store: Store) -> dict[str, TopicEpoch]:
    """The latest epoch of each source topic, by its name."""
    stored = store.client.hgetall(store.home.key("epochs"))
    return {topic.decode(): msgspec.json.decode(epoch, type=TopicEpoch) for topic, epoch in stored.items()}


def keep_source_epoch(store: Store, epoch: TopicEpoch) -> None:
    store.home.set_field(store.home.key("epochs"), epoch.id, msgspec.json.encode(epoch))


def output_epoch(store: Store, topic: str, topic_id: str) -> OutputEpoch:
    """Notes the id of an output topic, and returns its place among the ids that the topic has had."""
    if not store.home.is_initialised():  # before the first start, a topic has no rows to lose
        return OutputEpoch(0, store.clock())
    key = store.home.key("topic-ids", topic)
    _, number, first_seen = store.home.read(
        ("ZADD", key, "NX", store.clock(), topic_id), ("ZRANK", key, topic_id), ("ZSCORE", key, topic_id)
    )
    return OutputEpoch(number, int(float(first_seen)))


def keep_ends(store: Store, ends: Mapping[Partition, int]) -> None:
    """Stores where partitions end, so that those that no worker reads show their lag too."""
    commit = Commit(store.home)
    for topic in {partition.stream for partition in ends}:
        key = store.home.key("ends", topic)
        commit.put(key, {partition.number: end for partition, end in ends.items() if partition.stream == topic})
    commit.apply()


def with_current_lag(store: Store, topic: str, positions: Mapping[int, Position]) -> dict[int, Position]:
    """The positions, with their lag measured against the latest ends that anyone has seen."""
    current = dict(positions)
    for number, end in store.client.hgetall(store.home.key("ends", topic)).items():
        position = current.get(int(number), Position())
        lag = int(end) - max(position.offset or 0, epoch_start(int(end)))
        if lag > (position.lag or 0):
            current[int(number)] = replace(position, lag=lag)
    return current
