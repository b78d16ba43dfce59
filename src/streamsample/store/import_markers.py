"""Short-lived markers on the items that are being imported into Label Studio, so that no process repeats an import."""

from collections.abc import Iterable

from streamsample.store import stages
from streamsample.store.shards import Store


class ImportMarkers:
    """An item that an audit has asked again is imported a second time, under a different marker."""

    def __init__(self, store: Store, task: str, project_id: int) -> None:
        self._shard = store.home
        self._task = task
        self._project_id = project_id

    def acquire(self, item_id: str, is_asked_again: bool, lifetime: int) -> bool:
        """Sets an item's marker, and returns True unless it was already set."""
        return bool(self._shard.client.set(self._key(item_id, is_asked_again), 1, nx=True, px=lifetime // 1000))

    def release(self, items: Iterable[tuple[str, bool]]) -> None:
        """Deletes the markers of items, each given as its id and whether it is asked again."""
        self._shard.client.delete(*(self._key(*item) for item in items))

    def _key(self, item_id: str, is_asked_again: bool) -> str:
        kind = "sent-again" if is_asked_again else "sent"
        return self._shard.key(stages.queue(self._task), f"{kind}:{self._project_id}:{item_id}")
