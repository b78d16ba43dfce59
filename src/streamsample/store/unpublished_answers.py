"""Changes to answered items that have yet to reach the task's samples and training log.

Whoever follows the journal adds them, under the journal offset that it reached. `LabelPublisher` takes them in order.
"""

from collections.abc import Sequence

import msgspec

from streamsample.joining.matching import Change
from streamsample.store import stages
from streamsample.store.shards import Commit, Store

_decode = msgspec.json.Decoder(list[Change]).decode


class UnpublishedAnswers:
    def __init__(self, store: Store, task: str) -> None:
        self._shard = store.home
        self._key = store.home.key(stages.queue(task), "unpublished")

    def add(self, commit: Commit, journal_offset: int, changes: Sequence[Change]) -> None:
        if changes:
            commit.put(self._key, {journal_offset: msgspec.json.encode(changes)})

    def offsets(self) -> list[int]:
        """Returns the journal offsets under which changes wait, oldest first."""
        return sorted(map(int, self._shard.client.hkeys(self._key)))

    def take(self, commit: Commit, journal_offset: int) -> list[Change]:
        """Returns the changes under an offset. The commit removes them, and fails if another has done so first."""
        stored = self._shard.client.hget(self._key, journal_offset)
        commit.expect(self._key, str(journal_offset), stored)
        commit.call("HDEL", self._key, journal_offset)
        return _decode(stored) if stored else []
