"""Files as a source: each is sorted by time, and they are merged so that their watermarks advance together."""

from collections.abc import Collection, Mapping, Sequence

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition
from streamsample.decoding.event_time import NO_TIME
from streamsample.formats.progress import progress_bar
from streamsample.transport.files.cursor import FileCursor, InputFile

__all__ = ["FileSource", "InputFile"]

# Polls start small and grow with the rows read so far, so that the model learns from early labels before it scores
# many more events.
_MIN_POLL_ROWS = 128
_MAX_POLL_ROWS = 4096
_ROWS_READ_PER_POLL_ROW = 8


class FileSource:
    """A `Source` in which each file is one partition.

    The events' file must come first in `files`, so that an event is scored before its label can be learned.
    """

    def __init__(self, files: Sequence[InputFile], clock: times.Clock) -> None:
        self.has_joined = True
        self._cursors = {Partition(file.stream, 0): FileCursor(file, clock) for file in files}
        self._paused: Collection[Partition] = ()
        self._rows_read = 0
        self._progress = progress_bar("processing", 0)

    def poll(self) -> list[Chunk]:
        """Returns the next rows of each file that is not paused, all up to the same event time."""
        cursors = [cursor for partition, cursor in self._cursors.items() if partition not in self._paused]
        count = min(_MAX_POLL_ROWS, max(_MIN_POLL_ROWS, self._rows_read // _ROWS_READ_PER_POLL_ROW))
        reachable_times = [cursor.time_after(count) for cursor in cursors]
        until = min((time for time in reachable_times if time is not None), default=NO_TIME)
        chunks = []
        for cursor in cursors:
            chunk = cursor.take(count, until)
            if chunk:
                chunks.append(chunk)

        row_count = sum(len(chunk.values) for chunk in chunks)
        self._rows_read += row_count
        if row_count:
            rows_left = sum(len(cursor) - (cursor.offset or 0) for cursor in cursors)
            self._progress.total = self._rows_read + rows_left
            self._progress.update(row_count)
        else:
            self._progress.close()
        return chunks

    def positions(self) -> Mapping[Partition, int | None]:
        return {partition: cursor.offset for partition, cursor in self._cursors.items()}

    def seek(self, partition: Partition, offset: int | None) -> int:
        return self._cursors[partition].seek(offset or 0)

    def ends(self) -> Mapping[Partition, int]:
        """Returns each file's number of rows. A file that has been read to its end is first checked for new ones."""
        for cursor in self._cursors.values():
            if cursor.offset == len(cursor):
                cursor.refresh()
        return {partition: len(cursor) for partition, cursor in self._cursors.items()}

    def open_transactions(self) -> Mapping[Partition, int]:
        return {}

    def pause(self, partitions: Collection[Partition]) -> None:
        self._paused = partitions

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        """Does nothing, since no outside tool tracks how far a file has been read."""

    def close(self) -> None:
        self._progress.close()
