"""Carries fresh labels to every worker's model. One that falls far behind skips the oldest."""

from collections.abc import Iterator, Sequence

import msgspec
import zstandard
from msgspec import Struct

from streamsample.records.rows import ANSWER, FEEDBACK
from streamsample.records.values import Label
from streamsample.store.shards import Commit, Store

_ENTRIES_KEPT = {FEEDBACK: 32, ANSWER: 1000}  # apart, so that a flood of feedback never pushes answers out


class Lesson(Struct, array_like=True, gc=False):
    event: bytes
    label: Label


_decode = msgspec.msgpack.Decoder(list[Lesson]).decode


def publish(commit: Commit, task: str, source: str, lessons: Sequence[Lesson]) -> None:
    if lessons:
        packed = zstandard.compress(msgspec.msgpack.encode(lessons), 1)
        key = commit.shard.key("lessons", task, source)
        commit.call("XADD", key, "MAXLEN", _ENTRIES_KEPT[source], "*", "lessons", packed)


class Subscription:
    """Follows a task's lessons from now on."""

    def __init__(self, store: Store, task: str) -> None:
        self._client = store.client
        keys = [shard.key("lessons", task, FEEDBACK) for shard in store.shards]
        self._cursors = {
            key: next((entry_id for entry_id, _ in self._client.xrevrange(key, count=1)), b"0-0")
            for key in (*keys, store.home.key("lessons", task, ANSWER))
        }

    def fresh(self) -> Iterator[Lesson]:
        pipeline = self._client.pipeline(transaction=False)
        for key, cursor in self._cursors.items():
            pipeline.xrange(key, b"(" + cursor)
        for key, entries in zip(list(self._cursors), pipeline.execute(), strict=True):
            for self._cursors[key], fields in entries:
                yield from _decode(zstandard.decompress(fields[b"lessons"]))
