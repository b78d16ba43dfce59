"""Which workers are running, for `status`, and for commands that need them stopped."""

import msgspec

from streamsample.core import times
from streamsample.store.shards import Store

_GONE_AFTER = 15 * times.SECOND


class Heartbeat(msgspec.Struct):
    time: int
    trouble: str | None


def beat(store: Store, worker: str, trouble: str | None) -> None:
    store.home.set_field(store.home.key("workers"), worker, msgspec.json.encode(Heartbeat(store.clock(), trouble)))


def leave(store: Store, worker: str) -> None:
    store.client.hdel(store.home.key("workers"), worker)


def running(store: Store) -> dict[str, Heartbeat]:
    """Forgets those that have gone without a word."""
    found = {}
    for name, stored in store.client.hgetall(store.home.key("workers")).items():
        if (heartbeat := msgspec.json.decode(stored, type=Heartbeat)).time > store.clock() - _GONE_AFTER:
            found[name.decode()] = heartbeat
        else:
            leave(store, name)
    return found
