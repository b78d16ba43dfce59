"""Output as Kafka topics, one per channel, with each row keyed by its id."""

import logging
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import get_args

import msgspec

from streamsample.config.sources import Outputs
from streamsample.core.batch import Chunk
from streamsample.core.offsets import EPOCH_SPAN
from streamsample.core.partitions import OutputEpoch, Partition
from streamsample.core.rows import Channel
from streamsample.errors import ServerError, UnavailableError
from streamsample.transport.base import Bookmark, Flaw
from streamsample.transport.kafka.client import TIMEOUT_S, Client, OutOfRangeError, Topic, read_ranges
from streamsample.transport.kafka.settings import flaws_in, wanted_settings

log = logging.getLogger(__name__)
_JOURNAL_STEP = 1000


class _Keyed(msgspec.Struct):
    id: str


_decode_keyed = msgspec.json.Decoder(_Keyed).decode


class KafkaOutput:
    """`epoch_of` takes a topic's name and id, and remembers the ids, so that a recreated topic is noticed."""

    def __init__(self, client: Client, settings: Outputs, epoch_of: Callable[[str, str], OutputEpoch]) -> None:
        self._client = client
        self._settings = settings
        self._epoch_of = epoch_of
        self._existing: set[Channel] = set()
        self._journal: Generator[Chunk, None, None] | None = None
        self._journal_id: str | None = None
        self._last_chunk: Chunk | None = None

    def describe(self, channel: Channel) -> str:
        return f"{self._settings.topic}" if channel == "labelled" else f"{self._settings.topic}.{channel}"

    def write(self, channel: Channel, lines: bytes) -> None:
        """Rows get the time of writing as their timestamp, so retention never deletes them for their age."""
        if channel not in self._existing:
            self._epoch(channel, self._create(channel))
        self._existing.discard(channel)  # until this call has succeeded, since the topic may have been deleted
        rows = ((_decode_keyed(row).id.encode(), row) for row in lines.splitlines())
        self._client.send(self.describe(channel), rows, 0 if channel == "journal" else None)
        self._existing.add(channel)

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        topic = self._client.describe(self.describe(channel))
        if not topic.partitions:
            return
        bookmark = Bookmark() if bookmark is None else bookmark
        firsts = self._client.firsts(topic.partitions)
        if (deleted := sum(firsts.values())) and not bookmark and self._settings.kept_for(channel) is None:
            log.warning("Kafka has deleted the oldest %d rows of %s", deleted, self.describe(channel))
        starts = {at: max(first, bookmark.get((topic.id, at.number), 0)) for at, first in firsts.items()}
        for chunk in read_ranges(self._client, starts, self._client.stable_ends(topic.partitions)):
            yield from filter(None, chunk.values)
            bookmark[topic.id, chunk.partition] = chunk.stop

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """Its offsets include the topic's epoch, so a recreated journal is read from its start."""
        topic = self._create("journal")
        if topic.id != self._journal_id:
            self._journal_id = topic.id
            self._last_chunk = None
        start = self._epoch("journal", topic).number * EPOCH_SPAN
        journal = topic.partitions[0]
        end = self._client.ends([journal])[journal]
        try:
            rows, stop = self._journal_rows(journal, offset - start if start <= offset <= start + end else 0, end)
        except OutOfRangeError as error:
            raise UnavailableError(f"{journal.stream} was cut while it was being read") from error
        return rows, start + stop, stop >= end

    def deleted_before(self, channel: Channel) -> int | None:
        topic = self._client.describe(self.describe(channel))
        if not topic.partitions:
            return None
        epoch = self._epoch(channel, topic)
        bounds = [epoch.first_seen] if epoch.number else []
        if trimmed := {partition: first for partition, first in self._client.firsts(topic.partitions).items() if first}:
            bounds += self._first_written(trimmed)
        return max(bounds, default=None)

    def flaws(self) -> list[Flaw]:
        self._client.describe(self.describe("journal"))  # a refusal here, as of a password, ends the inspection
        return [flaw for channel in get_args(Channel) for flaw in self._flaws(channel)]

    def close(self) -> None:
        if self._journal:
            self._journal.close()

    def expire(self) -> None:
        """The broker does that."""

    def _journal_rows(self, journal: Partition, offset: int, end: int) -> tuple[list[bytes], int]:
        """The next rows and the offset after them. One consumer stays open, since an annotator waits for this."""
        if offset == end:
            return [], end
        chunk = self._last_chunk
        self._last_chunk = None  # until this call has succeeded
        if chunk is None or not chunk.start <= offset <= chunk.stop + _JOURNAL_STEP or end < chunk.stop:
            self.close()
            if (first := self._client.firsts([journal])[journal]) > offset:
                log.warning("Kafka has deleted %d entries of %s; reading the rest", first - offset, journal.stream)
                offset = first
            if offset >= end:
                return [], offset
            self._journal = read_ranges(self._client, {journal: offset}, {journal: sys.maxsize})
            chunk = next(self._journal)
        while chunk.stop <= offset and self._journal:
            chunk = next(self._journal)
        self._last_chunk = chunk
        wanted = chunk.between(offset, chunk.stop).first(_JOURNAL_STEP)
        return list(filter(None, wanted.values)), wanted.stop

    def _first_written(self, firsts: dict[Partition, int]) -> list[int]:
        """Just after when each partition's oldest row was written, or now for a partition that has none left."""
        ends = self._client.stable_ends(list(firsts))
        written: dict[int, int] = {}
        stops = {partition: min(first + 1, ends[partition]) for partition, first in firsts.items()}
        with closing(read_ranges(self._client, firsts, stops)) as chunks:
            for chunk in chunks:
                if len(chunk.arrivals):
                    written[chunk.partition] = chunk.arrivals.item(0) + 1000  # timestamps are whole milliseconds
        return [written.get(partition.number, self._client.clock()) for partition in firsts]

    def _flaws(self, channel: Channel) -> list[Flaw]:
        name = self.describe(channel)
        try:
            if not self._client.describe(name).partitions:
                return []
        except UnavailableError:
            raise
        except ServerError:
            return []  # a pipeline needs no permission for a channel that it never writes to
        settings = self._client.topic_settings(name)
        if settings is None:
            advice = "allow DescribeConfigs, or make sure that it is not compacted and keeps its rows"
            return [Flaw(f"the settings of the output topic {name} may not be read; {advice}", is_fatal=False)]
        return list(flaws_in(name, channel, settings, self._settings.kept_for(channel)))

    def _epoch(self, channel: Channel, topic: Topic) -> OutputEpoch:
        return self._epoch_of(self.describe(channel), topic.id) if topic.id else OutputEpoch(0, 0)

    def _create(self, channel: Channel) -> Topic:
        """Describes the channel's topic, after creating it if there is none."""
        name = self.describe(channel)
        if (topic := self._client.describe(name)).partitions:
            return topic
        settings = wanted_settings(self._settings.kept_for(channel))
        self._client.create_topic(name, 1 if channel == "journal" else -1, settings)
        deadline = time.monotonic() + TIMEOUT_S
        while not (topic := self._client.describe(name)).partitions:
            if time.monotonic() > deadline:
                raise UnavailableError(f"Kafka has not finished creating {name}")
            time.sleep(0.02)
        return topic
