"""The stored format number, and the settings that each stage's state was made under."""

from collections.abc import Mapping
from typing import NamedTuple

from streamsample.store.shards import Commit, Store

FORMAT = 2


class StoredFingerprints(NamedTuple):
    format: int
    settings: dict[str, bytes]  # as JSON, by stage


def fingerprints_key(store: Store) -> str:
    return store.home.key("terms")


def read(store: Store) -> StoredFingerprints:
    fields = {name.decode(): value for name, value in store.client.hgetall(fingerprints_key(store)).items()}
    return StoredFingerprints(int(fields.pop("format", FORMAT)), fields)


def write(store: Store, settings: Mapping[str, bytes]) -> int:
    """Stores the stages' settings, and returns the new value of `written_at`."""
    moment = max(store.clock(), written_at(store) + 1)
    commit = Commit(store.home)
    commit.put(fingerprints_key(store), {"format": FORMAT, **settings})
    commit.call("ZADD", store.home.key("recorded"), "GT", moment, "terms")
    commit.apply()
    return moment


def written_at(store: Store) -> int:
    """Returns when the settings were last stored. That goes down only if Redis loses writes."""
    return int(store.client.zscore(store.home.key("recorded"), "terms") or 0)
