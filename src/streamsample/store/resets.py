"""Deletes the state of a sample or task, and keeps the generation that each reset begins."""

from collections.abc import Collection, Mapping

from streamsample.store.fingerprints import fingerprints_key
from streamsample.store.shards import Commit, Store


def generations(store: Store) -> dict[str, int]:
    """Returns the generation of each sample and task that has been reset, by its name in `stages`."""
    stored = store.client.hgetall(store.home.key("generations"))
    return {name.decode(): int(generation) for name, generation in stored.items()}


def restore_generations(store: Store, restored: Mapping[str, int]) -> None:
    """Sets the generations for shards that are about to be initialised."""
    commit = Commit(store.home)
    commit.put(store.home.key("generations"), restored)
    commit.apply()
    for shard in store.shards:
        store.client.unlink(shard.key("resets"))


def lost_by_some_shards(store: Store) -> list[str]:
    """Returns the samples and tasks whose latest reset only some shards know of, as after a cluster node's failover."""
    home, *others = (store.client.hgetall(shard.key("resets")) for shard in store.shards)
    return sorted({name.decode() for other in others for name, _ in home.items() ^ other.items()})


def unfinished(store: Store) -> str | None:
    """Returns the arguments of a reset that began and did not finish, such as "task fraud"."""
    stored = store.client.hget(fingerprints_key(store), "resetting")
    return stored.decode() if stored else None


def begin(store: Store, arguments: str) -> None:
    store.home.set_field(fingerprints_key(store), "resetting", arguments)


def keys_of(store: Store, stage_names: Collection[str]) -> list[bytes]:
    patterns = [shard.key(stage, "*") for shard in store.shards for stage in stage_names]
    return [key for pattern in patterns for key in store.client.scan_iter(pattern, count=1000)]


def finish(store: Store, names: Collection[str], stage_names: Collection[str], generation: int) -> None:
    """Deletes the stages' keys and fingerprints, and starts a generation of the samples and tasks in `names`."""
    for key in keys_of(store, stage_names):
        store.client.unlink(key)
    for shard in store.shards:
        for name in names:
            shard.set_field(shard.key("resets"), name, generation)
    commit = Commit(store.home)
    commit.put(store.home.key("generations"), dict.fromkeys(names, generation))
    commit.call("HDEL", fingerprints_key(store), "resetting", *stage_names)
    commit.apply()
