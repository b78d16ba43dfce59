"""Broadcasts new training examples to every worker's model, through capped Redis streams.

Each task has one stream per shard for labels from feedback, and one for annotators' answers, so that a flood of
feedback never pushes answers out. A worker that falls far behind misses the oldest examples.
"""

from collections.abc import Iterator, Sequence

import msgspec
import zstandard
from msgspec import Struct

from streamsample.core.rows import ANSWER, FEEDBACK
from streamsample.core.values import Label
from streamsample.store.shards import Commit, Store

_ENTRIES_KEPT = {FEEDBACK: 32, ANSWER: 1000}  # an entry has the examples of one commit
_EXAMPLES = "lessons"  # the stored name of training examples, in the streams' keys and as their entries' field


class TrainingExample(Struct, array_like=True, gc=False):
    id: str
    event: bytes  # as JSON
    label: Label | None  # None withdraws an earlier example with this id


_decode_examples = msgspec.msgpack.Decoder(list[TrainingExample]).decode


def publish(commit: Commit, task: str, source: str, examples: Sequence[TrainingExample]) -> None:
    """Adds examples to the task's stream for `source`, which is FEEDBACK or ANSWER, as part of the commit."""
    if examples:
        packed = zstandard.compress(msgspec.msgpack.encode(examples), 1)
        key = commit.shard.key(_EXAMPLES, task, source)
        commit.call("XADD", key, "MAXLEN", _ENTRIES_KEPT[source], "*", _EXAMPLES, packed)


class Subscription:
    """Reads the training examples that are published for a task from now on."""

    def __init__(self, store: Store, task: str) -> None:
        self._client = store.client
        self._source_by_key = {shard.key(_EXAMPLES, task, FEEDBACK): FEEDBACK for shard in store.shards}
        self._source_by_key[store.home.key(_EXAMPLES, task, ANSWER)] = ANSWER
        self._last_read_ids = {key: self._newest_id(key) for key in self._source_by_key}

    def read_new(self) -> Iterator[tuple[str, list[TrainingExample]]]:
        """Yields the examples that are new since the last call, in lists, each with its source."""
        for key, source in self._source_by_key.items():
            for entry_id, fields in self._client.xrange(key, b"(" + self._last_read_ids[key]):
                self._last_read_ids[key] = entry_id
                yield source, _decode_examples(zstandard.decompress(fields[_EXAMPLES.encode()]))

    def _newest_id(self, key: str) -> bytes:
        newest_entries = self._client.xrevrange(key, count=1)
        return bytes(newest_entries[0][0]) if newest_entries else b"0-0"
