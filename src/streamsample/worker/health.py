"""Judges a worker's health by its progress, not by its process being alive."""

import time

from streamsample.core import times
from streamsample.worker.loop import Worker


def stalled_for(worker: Worker) -> float:
    """Returns the seconds for which the loop, or one of its consumers, has made no progress that it could have."""
    since = worker.stuck_since or worker.last_turn
    return max(time.monotonic() - since, *(consumer.stalled_for() for consumer in worker.consumers))


def why_not_alive(worker: Worker, stall_after: int) -> str | None:
    """Returns a problem that a restart might mend. Waiting for a server is none, unless a new worker would not wait."""
    stalled = round(stalled_for(worker) * times.SECOND)
    return f"no progress for {times.format_duration(stalled)}" if stalled > stall_after else None


def why_not_ready(worker: Worker, stall_after: int) -> str | None:
    """Returns why the worker is not reading, if it is not."""
    if trouble := worker.trouble:
        return f"waiting: {trouble}"
    if not all(consumer.source.has_joined for consumer in worker.consumers):
        return "joining the consumer group"
    return why_not_alive(worker, stall_after)
