"""Keeps a running worker from going on with state that is not the one it started with."""

import time

from streamsample.errors import ReopenError
from streamsample.store import fingerprints, resets
from streamsample.store.shards import Store

_CHECK_S = 0.5


class StateGuard:
    """A worker holds the config and the reset generations of its start, while Redis may go back to before that."""

    def __init__(self, store: Store, recorded_at: int) -> None:
        self._store = store
        self._recorded_at = recorded_at
        self._generations = resets.generations(store)
        self._lost_resets = resets.lost_by_some_shards(store)  # of samples and tasks that have left the config
        self._next_check = 0.0
        store.on_invalidation(self._check_soon)

    def check(self) -> None:
        """Raises ReopenError if the state has changed, so that the checks of a start are made again."""
        if time.monotonic() < self._next_check:
            return
        store = self._store
        if fingerprints.written_at(store) < self._recorded_at:
            raise ReopenError("Redis has lost what this worker stored at its start")
        if resets.generations(store) != self._generations or resets.lost_by_some_shards(store) != self._lost_resets:
            raise ReopenError("a reset has been made or lost since this worker started")
        self._next_check = time.monotonic() + _CHECK_S

    def _check_soon(self) -> None:
        self._next_check = 0.0
