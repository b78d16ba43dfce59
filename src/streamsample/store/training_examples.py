"""Carries fresh labels to every worker's model. One that falls far behind skips the oldest."""

from collections.abc import Iterator, Sequence

import msgspec
import zstandard
from msgspec import Struct

from streamsample.core.rows import ANSWER, FEEDBACK
from streamsample.core.values import Label
from streamsample.store.shards import Commit, Store

_ENTRIES_KEPT = {FEEDBACK: 32, ANSWER: 1000}  # apart, so that a flood of feedback never pushes answers out


class TrainingExample(Struct, array_like=True, gc=False):
    id: str
    event: bytes
    label: Label | None  # None takes an earlier lesson back


_decode = msgspec.msgpack.Decoder(list[TrainingExample]).decode


def publish(commit: Commit, task: str, source: str, lessons: Sequence[TrainingExample]) -> None:
    if lessons:
        packed = zstandard.compress(msgspec.msgpack.encode(lessons), 1)
        key = commit.shard.key("lessons", task, source)
        commit.call("XADD", key, "MAXLEN", _ENTRIES_KEPT[source], "*", "lessons", packed)


class Subscription:
    """Follows a task's lessons from now on."""

    def __init__(self, store: Store, task: str) -> None:
        self._client = store.client
        self._sources = {shard.key("lessons", task, FEEDBACK): FEEDBACK for shard in store.shards}
        self._sources[store.home.key("lessons", task, ANSWER)] = ANSWER
        self._cursors = {
            key: next((entry_id for entry_id, _ in self._client.xrevrange(key, count=1)), b"0-0")
            for key in self._sources
        }

    def fresh(self) -> Iterator[tuple[str, list[TrainingExample]]]:
        """Each with its source."""
        for key, cursor in list(self._cursors.items()):
            for entry_id, fields in self._client.xrange(key, b"(" + cursor):
                self._cursors[key] = entry_id
                yield self._sources[key], _decode(zstandard.decompress(fields[b"lessons"]))
