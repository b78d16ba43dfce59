"""Reads a stage's record counts shard by shard, to check that they add up."""

from collections import Counter

from streamsample.store.shards import Store


def counts_by_shard(store: Store, stage: str) -> list[Counter[str]]:
    """Returns, for each shard, the number of records that the stage has taken, and the number with each outcome."""
    stored = (store.client.hgetall(shard.key(stage, "counts")) for shard in store.shards)
    return [Counter({name.decode(): int(count) for name, count in counts.items()}) for counts in stored]
