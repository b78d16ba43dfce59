"""Commits for work that moves no checkpoint."""

from contextlib import suppress

from streamsample.errors import FullError
from streamsample.store.connection import redis_errors
from streamsample.store.shards import Commit, Shard, Store


def dead_letter_commit(shard: Shard) -> Commit:
    """Returns a commit for replayed dead letters, which fails if another replay commits to the shard before it."""
    key = shard.key("replays")
    commit = Commit(shard, needs_room=True)
    commit.expect(key, "count", shard.client.hget(key, "count"))
    commit.call("HINCRBY", key, "count", 1)
    return commit


def has_room(store: Store) -> bool:
    """Tells whether every shard would take a commit that needs memory."""
    with suppress(FullError), redis_errors():
        for shard in store.shards:
            probe = Commit(shard, needs_room=True)
            probe.call("HEXISTS", shard.key("probe"), "field")
            probe.apply()
        return True
    return False
