"""Time series for charts and rates: the events per hour and per minute, and a week of gauges such as the lag."""

from bisect import bisect_right
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamsample.core.times import DAY, HOUR, MINUTE
from streamsample.core.values import Ints, factorize_sorted
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.shards import Commit, Store

_HOURS_KEPT = 10_000
_MINUTES_KEPT = 14 * DAY // MINUTE
_GAUGE_MINUTES_KEPT = 7 * DAY // MINUTE
_PACKED_INT = "<i4"  # a minute and its count are stored as two of these
_GAUGES = "readings"  # the stored name of the gauges


def count_traffic(commit: Commit, checkpoint: Checkpoint, times: Ints) -> None:
    """Adds events with these times to the counts of their hours and of their minutes."""
    if not len(times):
        return
    minute_numbers, minute_of_event = factorize_sorted(times // MINUTE)
    minute_counts = np.bincount(minute_of_event)

    hour_numbers, hour_of_minute = factorize_sorted(np.array(minute_numbers) * MINUTE // HOUR)
    hour_counts = np.bincount(hour_of_minute, minute_counts).astype(np.int64).tolist()
    for hour, count in zip(hour_numbers, hour_counts, strict=True):
        commit.call("HINCRBY", _hours_key(checkpoint), hour, count)

    first_kept = bisect_right(minute_numbers, minute_numbers[-1] - _MINUTES_KEPT)
    recent = np.column_stack([minute_numbers, minute_counts])[first_kept:]
    args = (_MINUTES_KEPT, recent.astype(_PACKED_INT).tobytes())
    commit.step("count_minutes", [_minutes_key(checkpoint)], args, work=2 * len(recent))


def minutes(checkpoint: Checkpoint) -> dict[int, int]:
    """Returns how many events a stage has taken in during each recent minute, by the minute's start, in order."""
    stored = checkpoint.shard.client.hvals(_minutes_key(checkpoint))
    pairs = np.frombuffer(b"".join(stored), _PACKED_INT).reshape(-1, 2).tolist()
    return dict(sorted((minute * MINUTE, count) for minute, count in pairs))


def hours(checkpoint: Checkpoint) -> dict[int, int]:
    """Returns how many events a stage has taken in during each hour, by the hour's start, in order."""
    stored = checkpoint.shard.client.hgetall(_hours_key(checkpoint))
    return dict(sorted((int(hour) * HOUR, int(count)) for hour, count in stored.items()))


def trim_hours(checkpoint: Checkpoint) -> None:
    """Deletes the oldest hourly counts, if there are more than are kept."""
    if checkpoint.shard.client.hlen(_hours_key(checkpoint)) <= _HOURS_KEPT:
        return
    old_starts = list(hours(checkpoint))[:-_HOURS_KEPT]
    commit = Commit(checkpoint.shard)
    commit.call("HDEL", _hours_key(checkpoint), *(start // HOUR for start in old_starts))
    commit.apply()


def add_gauges(store: Store, time: int, values: Mapping[str, Any]) -> None:
    """Stores the gauges' values at a wall time, in place of any from the same minute, and deletes old ones."""
    key = store.home.key(_GAUGES)
    minute = time // MINUTE
    commit = Commit(store.home)
    commit.call("ZREMRANGEBYSCORE", key, minute, minute)
    commit.call("ZREMRANGEBYSCORE", key, "-inf", minute - _GAUGE_MINUTES_KEPT)
    commit.call("ZADD", key, minute, msgspec.json.encode(values))
    commit.apply()


def gauges(store: Store, since: int) -> list[dict[str, Any]]:
    """Returns the gauges' values for each minute from a wall time on, in order."""
    stored = store.client.zrangebyscore(store.home.key(_GAUGES), since // MINUTE, "+inf")
    return list(map(msgspec.json.decode, stored))


def _hours_key(checkpoint: Checkpoint) -> str:
    return checkpoint.shard.key(checkpoint.stage, "hours")


def _minutes_key(checkpoint: Checkpoint) -> str:
    return checkpoint.shard.key(checkpoint.stage, "minutes")
