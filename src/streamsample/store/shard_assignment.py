"""Deals a task's shards out among its workers, so that each keeps only its part of a large index."""

import secrets
import time

from xxhash import xxh3_64_intdigest

from streamsample.store.shards import Store

_ABSENT_AFTER_MS, _CALL_EVERY_S = 10_000, 1.0


class ShardAssignment:
    def __init__(self, store: Store, task: str) -> None:
        self.name = secrets.token_hex(8).encode()
        self._home, self._key = store.home, store.home.key("join", task, "rota")
        self._first = xxh3_64_intdigest(task.encode())  # so that tasks of one shard do not all fall to one worker
        self._present: list[bytes] = []
        self._next_call = 0.0

    def is_ours(self, shard: int) -> bool:
        """Asking is what keeps this worker on the rota."""
        if time.monotonic() >= self._next_call:
            self._present = sorted(self._home.run("roll_call", [self._key], [self.name, _ABSENT_AFTER_MS]))
            self._next_call = time.monotonic() + _CALL_EVERY_S
        return self._present[(self._first + shard) % len(self._present)] == self.name
