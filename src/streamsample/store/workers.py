"""Tracks which workers are running, by their heartbeats, for `status` and for commands that need them stopped."""

import msgspec

from streamsample.core import times
from streamsample.store.shards import Store

_HEARTBEAT_TIMEOUT = 15 * times.SECOND


class Heartbeat(msgspec.Struct):
    time: int
    trouble: str | None  # the error that is holding the worker up, if any


def send_heartbeat(store: Store, worker: str, trouble: str | None) -> None:
    """Stores a worker's heartbeat."""
    heartbeat = Heartbeat(store.clock(), trouble)
    store.home.set_field(store.home.key("workers"), worker, msgspec.json.encode(heartbeat))


def leave(store: Store, worker: str) -> None:
    """Removes a worker from those that are running."""
    store.client.hdel(store.home.key("workers"), worker)


def running(store: Store) -> dict[str, Heartbeat]:
    """Returns the last heartbeat of each running worker, by name. Workers whose heartbeat has timed out are removed."""
    heartbeats = {}
    for worker, stored in store.client.hgetall(store.home.key("workers")).items():
        heartbeat = msgspec.json.decode(stored, type=Heartbeat)
        if heartbeat.time > store.clock() - _HEARTBEAT_TIMEOUT:
            heartbeats[worker.decode()] = heartbeat
        else:
            leave(store, worker)
    return heartbeats
