"""What Redis remembers of Kafka's topics: their ids, and the end offsets of their partitions.

A topic that is deleted and created again keeps its name but gets a new id. Each id is one epoch of the name.
"""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from streamsample.core.offsets import epoch_start
from streamsample.core.partitions import OutputEpoch, Partition
from streamsample.core.watermarks import Position
from streamsample.labelling.journal import TopicEpoch
from streamsample.store.shards import Commit, Store


def source_epochs(store: Store) -> dict[str, TopicEpoch]:
    """Returns the latest epoch of each source topic, by the topic's name."""
    stored = store.client.hgetall(store.home.key("epochs"))
    return {topic.decode(): msgspec.json.decode(epoch, type=TopicEpoch) for topic, epoch in stored.items()}


def save_source_epoch(store: Store, epoch: TopicEpoch) -> None:
    """Stores an epoch as the latest of its source topic."""
    store.home.set_field(store.home.key("epochs"), epoch.id, msgspec.json.encode(epoch))


def output_epoch(store: Store, topic: str, topic_id: str) -> OutputEpoch:
    """Records the id of an output topic. Returns how many ids it had before, and when this one was first seen."""
    if not store.home.is_initialised():  # before the first start, a topic has no rows to lose
        return OutputEpoch(0, store.clock())
    key = store.home.key("topic-ids", topic)
    _, earlier_ids, first_seen = store.home.read(
        ("ZADD", key, "NX", store.clock(), topic_id), ("ZRANK", key, topic_id), ("ZSCORE", key, topic_id)
    )
    return OutputEpoch(earlier_ids, int(float(first_seen)))


def save_end_offsets(store: Store, ends: Mapping[Partition, int]) -> None:
    """Stores partitions' end offsets, so that `status` can show the lag of those that no worker is reading too."""
    commit = Commit(store.home)
    for topic in {partition.stream for partition in ends}:
        topic_ends = {partition.number: end for partition, end in ends.items() if partition.stream == topic}
        commit.put(store.home.key("ends", topic), topic_ends)
    commit.apply()


def with_current_lag(store: Store, topic: str, positions: Mapping[int, Position]) -> dict[int, Position]:
    """Returns the positions, with their lag measured against the latest end offsets that any worker has seen."""
    updated = dict(positions)
    for stored_partition, stored_end in store.client.hgetall(store.home.key("ends", topic)).items():
        partition = int(stored_partition)
        end = int(stored_end)
        position = updated.get(partition, Position())
        lag = end - max(position.offset or 0, epoch_start(end))
        if lag > (position.lag or 0):
            updated[partition] = replace(position, lag=lag)
    return updated
