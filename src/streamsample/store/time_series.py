"""What is kept only to be plotted or divided by: events per hour and minute, and a week of readings by the minute."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamsample.core.times import DAY, HOUR, MINUTE
from streamsample.core.values import Ints, grouped
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.shards import Commit, Store

_HOURS_KEPT = 10_000
_MINUTES_KEPT = 14 * DAY // MINUTE
_MINUTE_COUNT = "<i4"  # a minute and its count are two of these
_READINGS_KEPT = 7 * DAY


def count_traffic(commit: Commit, checkpoint: Checkpoint, times: Ints) -> None:
    """Adds events to the counts of their hours and of their minutes."""
    if not len(times):
        return
    minutes, places = grouped(times // MINUTE)
    per_minute = np.bincount(places)
    found, places = grouped(np.array(minutes) * MINUTE // HOUR)
    for hour, count in zip(found, np.bincount(places, per_minute).astype(np.int64).tolist(), strict=True):
        commit.call("HINCRBY", checkpoint.shard.key(checkpoint.stage, "hours"), hour, count)
    recent = np.column_stack([minutes, per_minute])[bisect_right(minutes, minutes[-1] - _MINUTES_KEPT) :]
    key = checkpoint.shard.key(checkpoint.stage, "minutes")
    commit.step("count_minutes", [key], [_MINUTES_KEPT, recent.astype(_MINUTE_COUNT).tobytes()], 2 * len(recent))


def minutes(checkpoint: Checkpoint) -> dict[int, int]:
    """The events of the newest minutes, by their start, in order."""
    stored = checkpoint.shard.client.hvals(checkpoint.shard.key(checkpoint.stage, "minutes"))
    pairs = np.frombuffer(b"".join(stored), _MINUTE_COUNT).reshape(-1, 2).tolist()
    return dict(sorted((minute * MINUTE, count) for minute, count in pairs))


def hours(checkpoint: Checkpoint) -> dict[int, int]:
    """The events that a stage has taken in, by the start of their hour, in order."""
    stored = checkpoint.shard.client.hgetall(checkpoint.shard.key(checkpoint.stage, "hours"))
    return dict(sorted((int(hour) * HOUR, int(count)) for hour, count in stored.items()))


def forget_hours(checkpoint: Checkpoint) -> None:
    if checkpoint.shard.client.hlen(key := checkpoint.shard.key(checkpoint.stage, "hours")) > _HOURS_KEPT:
        commit = Commit(checkpoint.shard)
        commit.call("HDEL", key, *(start // HOUR for start in list(hours(checkpoint))[:-_HOURS_KEPT]))
        commit.apply()


def add_gauges(store: Store, time: int, reading: Mapping[str, Any]) -> None:
    """It takes the place of any other of the same minute."""
    commit, key, minute = Commit(store.home), store.home.key("readings"), time // MINUTE
    commit.call("ZREMRANGEBYSCORE", key, minute, minute)
    commit.call("ZREMRANGEBYSCORE", key, "-inf", minute - _READINGS_KEPT // MINUTE)
    commit.call("ZADD", key, minute, msgspec.json.encode(reading))
    commit.apply()


def gauges(store: Store, since: int) -> list[dict[str, Any]]:
    return list(
        map(msgspec.json.decode, store.client.zrangebyscore(store.home.key("readings"), since // MINUTE, "+inf"))
    )
