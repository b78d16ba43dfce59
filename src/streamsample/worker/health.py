"""Health is progress, not a live process."""

import time

from streamsample.core import times
from streamsample.worker.loop import Worker


def stalled_for(worker: Worker) -> float:
    """Seconds since the loop last turned, a partition with records last gave any, or a wait became needless."""
    since = worker.stuck_since or worker.last_turn
    return max(time.monotonic() - since, *(consumer.stalled_for() for consumer in worker.consumers))


def why_not_alive(worker: Worker, stall_after: int) -> str | None:
    """What a restart might mend. A worker that waits for a server is alive, unless a new worker would not wait."""
    stalled = round(stalled_for(worker) * times.SECOND)
    return f"no progress for {times.span(stalled)}" if stalled > stall_after else None


def why_not_ready(worker: Worker, stall_after: int) -> str | None:
    if trouble := worker.trouble:
        return f"waiting: {trouble}"
    if not all(consumer.source.has_joined for consumer in worker.consumers):
        return "joining the consumer group"
    return why_not_alive(worker, stall_after)
