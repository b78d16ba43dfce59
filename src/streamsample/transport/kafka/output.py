"""Writes the output to Kafka, with one topic per channel and each row keyed by its id."""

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
_JOURNAL_PAGE_ROWS = 1000


class _RowId(msgspec.Struct):
    id: str


_decode_row_id = msgspec.json.Decoder(_RowId).decode


class KafkaOutput:
    """An `Output` of topics, which it creates as they are needed.

    `epoch_of` returns the epoch for a topic's name and id. It remembers the ids, so that a recreated topic is noticed.
    """

    def __init__(self, client: Client, settings: Outputs, epoch_of: Callable[[str, str], OutputEpoch]) -> None:
        self._client = client
        self._settings = settings
        self._epoch_of = epoch_of
        self._known_to_exist: set[Channel] = set()
        self._journal_reader = _JournalReader(client)

    def describe(self, channel: Channel) -> str:
        return f"{self._settings.topic}" if channel == "labelled" else f"{self._settings.topic}.{channel}"

    def write(self, channel: Channel, lines: bytes) -> None:
        """Produces the rows. Their timestamp is the time of writing, so retention does not delete old events early."""
        if channel not in self._known_to_exist:
            self._epoch(channel, self._ensure_topic(channel))  # records the topic's id
        self._known_to_exist.discard(channel)  # if the send fails, the topic may have been deleted
        rows = ((_decode_row_id(row).id.encode(), row) for row in lines.splitlines())
        self._client.send(self.describe(channel), rows, 0 if channel == "journal" else None)
        self._known_to_exist.add(channel)

    def read(self, channel: Channel, bookmark: Bookmark | None = None) -> Iterator[bytes]:
        topic = self._client.describe(self.describe(channel))
        if not topic.partitions:
            return
        if bookmark is None:
            bookmark = Bookmark()
        first_offsets = self._client.first_offsets(topic.partitions)
        deleted_rows = sum(first_offsets.values())
        if deleted_rows and not bookmark and self._settings.kept_for(channel) is None:
            log.warning("Kafka has deleted the oldest %d rows of %s", deleted_rows, self.describe(channel))
        starts = {
            partition: max(first, bookmark.get((topic.id, partition.number), 0))
            for partition, first in first_offsets.items()
        }
        for chunk in read_ranges(self._client, starts, self._client.stable_ends(topic.partitions)):
            yield from filter(None, chunk.values)
            bookmark[topic.id, chunk.partition] = chunk.stop

    def journal_after(self, offset: int) -> tuple[list[bytes], int, bool]:
        """Reads on in the journal. Offsets include the topic's epoch, so a recreated journal is read from its start."""
        topic = self._ensure_topic("journal")
        self._journal_reader.follow(topic.id)
        epoch_start = self._epoch("journal", topic).number * EPOCH_SPAN
        partition = topic.partitions[0]
        end = self._client.ends([partition])[partition]
        is_in_this_topic = epoch_start <= offset <= epoch_start + end
        start = offset - epoch_start if is_in_this_topic else 0
        try:
            rows, stop = self._journal_reader.read_page(partition, start, end)
        except OutOfRangeError as error:
            raise UnavailableError(f"{partition.stream} was cut while it was being read") from error
        return rows, epoch_start + stop, stop >= end

    def deleted_before(self, channel: Channel) -> int | None:
        topic = self._client.describe(self.describe(channel))
        if not topic.partitions:
            return None
        epoch = self._epoch(channel, topic)
        bounds = [epoch.first_seen] if epoch.number else []  # the rows of earlier epochs went with their topics
        first_offsets = self._client.first_offsets(topic.partitions)
        trimmed = {partition: first for partition, first in first_offsets.items() if first}
        if trimmed:
            bounds += self._oldest_row_times(trimmed)
        return max(bounds, default=None)

    def flaws(self) -> list[Flaw]:
        # This raises for a refused password. Below, that would pass for a missing permission, once per channel.
        self._client.describe(self.describe("journal"))
        return [flaw for channel in get_args(Channel) for flaw in self._channel_flaws(channel)]

    def expire(self) -> None:
        """Does nothing, since the broker applies the retention."""

    def close(self) -> None:
        self._journal_reader.close()

    def _oldest_row_times(self, first_offsets: dict[Partition, int]) -> list[int]:
        """Returns, per partition, a time just after its oldest row was written, or now if it has no rows left."""
        ends = self._client.stable_ends(list(first_offsets))
        stops = {partition: min(first + 1, ends[partition]) for partition, first in first_offsets.items()}
        written_at: dict[int, int] = {}
        with closing(read_ranges(self._client, first_offsets, stops)) as chunks:
            for chunk in chunks:
                if len(chunk.arrivals):
                    written_at[chunk.partition] = chunk.arrivals.item(0) + 1000  # timestamps are whole milliseconds
        return [written_at.get(partition.number, self._client.clock()) for partition in first_offsets]

    def _channel_flaws(self, channel: Channel) -> list[Flaw]:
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

    def _ensure_topic(self, channel: Channel) -> Topic:
        """Describes the channel's topic, after creating it if there is none."""
        name = self.describe(channel)
        topic = self._client.describe(name)
        if topic.partitions:
            return topic
        partition_count = 1 if channel == "journal" else -1  # the journal needs one total order
        self._client.create_topic(name, partition_count, wanted_settings(self._settings.kept_for(channel)))
        deadline = time.monotonic() + TIMEOUT_S
        while True:
            topic = self._client.describe(name)
            if topic.partitions:
                return topic
            if time.monotonic() > deadline:
                raise UnavailableError(f"Kafka has not finished creating {name}")
            time.sleep(0.02)


class _JournalReader:
    """Reads the journal's partition a page at a time.

    An annotator waits while an answer is read back, so one consumer stays open between calls.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._topic_id: str | None = None
        self._chunks: Generator[Chunk, None, None] | None = None  # holds the open consumer
        self._last_chunk: Chunk | None = None  # None means that the next read opens a new consumer

    def follow(self, topic_id: str | None) -> None:
        """Notes the topic's current id, and forgets what was fetched if that has changed."""
        if topic_id != self._topic_id:
            self._topic_id = topic_id
            self._last_chunk = None

    def read_page(self, partition: Partition, offset: int, end: int) -> tuple[list[bytes], int]:
        """Returns the next rows from `offset`, and the offset after them. All offsets are the broker's."""
        if offset == end:
            return [], end
        chunk = self._last_chunk
        self._last_chunk = None  # until this call has succeeded
        if chunk is None or not _can_read_on(chunk, offset, end):
            self.close()
            first = self._client.first_offsets([partition])[partition]
            if first > offset:
                log.warning("Kafka has deleted %d entries of %s; reading the rest", first - offset, partition.stream)
                offset = first
            if offset >= end:
                return [], offset
            self._chunks = read_ranges(self._client, {partition: offset}, {partition: sys.maxsize})
            chunk = next(self._chunks)
        while chunk.stop <= offset and self._chunks:
            chunk = next(self._chunks)
        self._last_chunk = chunk
        page = chunk.between(offset, chunk.stop).first(_JOURNAL_PAGE_ROWS)
        return list(filter(None, page.values)), page.stop

    def close(self) -> None:
        if self._chunks:
            self._chunks.close()


def _can_read_on(last_chunk: Chunk, offset: int, end: int) -> bool:
    """Returns whether `offset` is in or shortly after the last chunk, and the log has not been cut since."""
    return last_chunk.start <= offset <= last_chunk.stop + _JOURNAL_PAGE_ROWS and last_chunk.stop <= end
