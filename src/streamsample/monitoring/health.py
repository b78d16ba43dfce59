"""Health is progress, not a live process."""

import time

from streamsample.pipeline.worker import Worker
from streamsample.records import times


def stalled_for(worker: Worker) -> float:
    """Seconds since the loop last turned, or since a partition with records last gave any."""
    return max(time.monotonic() - worker.last_turn, *(feed.stalled_for() for feed in worker.feeds))


def why_not_alive(worker: Worker, stall_after: int) -> str | None:
    """What a restart might mend. A worker that is waiting for a server is alive."""
    stalled = round(stalled_for(worker) * times.SECOND)
    return f"no progress for {times.span(stalled)}" if stalled > stall_after else None


def why_not_ready(worker: Worker, stall_after: int) -> str | None:
    if trouble := worker.trouble:
        return f"waiting: {trouble}"
    if not all(feed.source.has_joined for feed in worker.feeds):
        return "joining the consumer group"
    return why_not_alive(worker, stall_after)
