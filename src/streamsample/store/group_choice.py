"""What a pipeline's workers must agree on to share a Kafka consumer group. See services/consumer_group.py."""

from typing import Literal

from streamsample.store.shards import Store

Field = Literal["token", "name", "origin"]


def get(store: Store, field: Field) -> str | None:
    stored = store.client.hget(_key(store), field)
    return stored.decode() if stored else None


def set_once(store: Store, field: Field, value: str) -> str:
    """Stores the value unless another worker has stored one, and returns the one that is stored."""
    _, stored = store.home.read(("HSETNX", _key(store), field, value), ("HGET", _key(store), field))
    return str(stored.decode())


def overwrite(store: Store, field: Field, value: str) -> None:
    store.home.set_field(_key(store), field, value)


def _key(store: Store) -> str:
    return store.home.key("group")
