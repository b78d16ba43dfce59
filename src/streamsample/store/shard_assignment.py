"""Assigns a task's shards to its live workers, so that each keeps only its part of a large join index.

There is no coordinator: each worker sorts the same list of live workers, and takes its turn of the shards. Workers may
disagree for a moment, which does no harm, since a match step also needs the shard's lease.
"""

import secrets
import time

from xxhash import xxh3_64_intdigest

from streamsample.store.shards import Store

HEARTBEAT_INTERVAL_S = 1.0
WORKER_TIMEOUT_MS = 10_000  # a worker that has sent no heartbeat for this long loses its shards


class ShardAssignment:
    """One worker's view of who matches which shard of a task."""

    def __init__(self, store: Store, task: str) -> None:
        self.worker_id = secrets.token_hex(8).encode()
        self._home = store.home
        self._workers_key = store.home.key("join", task, "rota")  # the stored name of the set of live workers
        # Each task starts at another worker, so that tasks with a single shard do not all fall to the same one.
        self._first_worker = xxh3_64_intdigest(task.encode())
        self._live_workers: list[bytes] = []
        self._next_heartbeat = 0.0

    def is_ours(self, shard_number: int) -> bool:
        """Returns whether the shard is assigned to this worker. Asking also sends the worker's heartbeat."""
        if time.monotonic() >= self._next_heartbeat:
            live_workers = self._home.run("heartbeat", [self._workers_key], [self.worker_id, WORKER_TIMEOUT_MS])
            self._live_workers = sorted(live_workers)
            self._next_heartbeat = time.monotonic() + HEARTBEAT_INTERVAL_S
        assignee = self._live_workers[(self._first_worker + shard_number) % len(self._live_workers)]
        return assignee == self.worker_id
