"""What is kept only to be plotted or divided by: events per hour, and a week of readings by the minute."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamsample.records.times import DAY, HOUR, MINUTE
from streamsample.records.values import Ints, grouped
from streamsample.store.positions import Track
from streamsample.store.shards import Commit, Store

_HOURS_KEPT = 10_000
_READINGS_KEPT = 7 * DAY


def count_hours(commit: Commit, track: Track, times: Ints) -> None:
    found, places = grouped(times // HOUR)
    for hour, count in zip(found, np.bincount(places).tolist(), strict=True):
        commit.call("HINCRBY", track.shard.key(track.stage, "hours"), hour, count)


def hours(track: Track) -> dict[int, int]:
    """The events that a stage has taken in, by the start of their hour, in order."""
    stored = track.shard.client.hgetall(track.shard.key(track.stage, "hours"))
    return dict(sorted((int(hour) * HOUR, int(count)) for hour, count in stored.items()))


def forget_hours(track: Track) -> None:
    if track.shard.client.hlen(key := track.shard.key(track.stage, "hours")) > _HOURS_KEPT:
        commit = Commit(track.shard)
        commit.call("HDEL", key, *(start // HOUR for start in list(hours(track))[:-_HOURS_KEPT]))
        commit.apply()


def add_reading(store: Store, time: int, reading: Mapping[str, Any]) -> None:
    """It takes the place of any other of the same minute."""
    commit, key, minute = Commit(store.home), store.home.key("readings"), time // MINUTE
    commit.call("ZREMRANGEBYSCORE", key, minute, minute)
    commit.call("ZREMRANGEBYSCORE", key, "-inf", minute - _READINGS_KEPT // MINUTE)
    commit.call("ZADD", key, minute, msgspec.json.encode(reading))
    commit.apply()


def readings(store: Store, since: int) -> list[dict[str, Any]]:
    return list(
        map(msgspec.json.decode, store.client.zrangebyscore(store.home.key("readings"), since // MINUTE, "+inf"))
    )
