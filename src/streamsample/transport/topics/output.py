"""Output as Kafka topics, one per channel, with each row keyed by its id."""

import logging
import sys
import time
from collections.abc import Generator, Iterator

import msgspec

from streamsample.config.sources import Outputs
from streamsample.errors import UnavailableError
from streamsample.records.batch import Chunk
from streamsample.records.rows import Channel
from streamsample.transport.base import Bookmark, Partition
from streamsample.transport.topics.client import MAX_ROW_BYTES, TIMEOUT_S, Client, read_ranges
from streamsample.transport.topics.source import checked_offset

log = logging.getLogger(__name__)
_JOURNAL_STEP = 1000


class _Keyed(msgspec.Struct):
    id: str


_decode_keyed = msgspec.json.Decoder(_Keyed).decode


class KafkaOutput:
    def __init__(self, client: Client, settings: Outputs) -> None:
        self._client, self._settings = client, settings
        self._existing: set[str] = set()
        self._journal: Generator[Chunk, None, None] | None = None
        self._last_chunk: Chunk | None = None

    def describe(self, channel: Channel) -> str:
        return f"{self._settings.topic}" if channel == "labelled" else f"{self._settings.topic}.{channel}"

    def write(self, channel: Channel, lines: bytes) -> None:
        """Rows get the time of writing as their timestamp, so retention never deletes them for their age."""
        rows = ((_decode_keyed(row).id.encode(), row) for row in lines.splitlines())
        self._client.send(self._create(channel), rows, 0 if channel == "journal" else None)

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        if not (partitions := self._client.partitions(self.describe(channel))):
            return
        bookmark, firsts = Bookmark() if bookmark is None else bookmark, self._client.firsts(partitions)
        if (deleted := sum(firsts.values())) and not bookmark and self._settings.kept_for(channel) is None:
            log.warning("Kafka has deleted the oldest %d rows of %s", deleted, self.describe(channel))
        starts = {partition: max(first, bookmark.get(partition, 0)) for partition, first in firsts.items()}
        for chunk in read_ranges(self._client, starts, self._client.ends(partitions)):
            yield from filter(None, chunk.values)
            bookmark[Partition(chunk.stream, chunk.partition)] = chunk.stop

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """One consumer stays open and reads straight on, since an annotator waits for this."""
        journal = Partition(self._create("journal"), 0)
        if (end := self._client.ends([journal])[journal]) == offset:
            return [], offset, True
        chunk, self._last_chunk = self._last_chunk, None  # until this call has succeeded
        if chunk is None or not chunk.start <= offset <= min(end, chunk.stop + _JOURNAL_STEP) or end < chunk.stop:
            self.close()
            start = checked_offset(self._client, journal, offset)
            self._journal = read_ranges(self._client, {journal: start}, {journal: sys.maxsize})
            chunk = next(self._journal)
        while chunk.stop <= offset and self._journal:
            chunk = next(self._journal)
        self._last_chunk, wanted = chunk, chunk.between(offset, chunk.stop).first(_JOURNAL_STEP)
        return list(filter(None, wanted.values)), wanted.stop, wanted.stop >= end

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def expire(self) -> None:
        """The broker does that."""

    def _create(self, channel: Channel) -> str:
        topic, kept_for = self.describe(channel), self._settings.kept_for(channel)
        if topic not in self._existing and not self._client.partitions(topic):
            settings = {
                "retention.ms": str(kept_for // 1000 if kept_for else -1),
                "retention.bytes": "-1",
                "cleanup.policy": "delete",
                "max.message.bytes": str(MAX_ROW_BYTES),
            }
            self._client.create_topic(topic, 1 if channel == "journal" else -1, settings)
            deadline = time.monotonic() + TIMEOUT_S
            while not self._client.partitions(topic):
                if time.monotonic() > deadline:
                    raise UnavailableError(f"Kafka has not finished creating {topic}")
                time.sleep(0.02)
        self._existing.add(topic)
        return topic
