"""Files as a source: each sorted by time, and all merged on one clock."""

import logging
import mmap
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.partitions import Partition, Tail
from streamsample.core.values import Ints
from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import NO_TIME, Decoder
from streamsample.errors import InputError
from streamsample.formats.csv_rows import Scan, WantedColumns
from streamsample.formats.labelled_table import row_name
from streamsample.formats.progress import progress_bar
from streamsample.formats.reading import read_rows

log = logging.getLogger(__name__)
_SCAN_ROWS = 4096
_STEP_ROWS, _STEP_BYTES = 4096, 8 * 2**20
_FIRST_STEP_ROWS = 128  # early steps are short, so that the model has learned something by the next one
_WATCH_S = 1  # for how long a new file is watched for growth, if its last row has no line end
_QUIET_S = 60  # after this long without a change, a file is no longer being written


@dataclass(frozen=True, slots=True)
class InputFile:
    """One reading of a file. An event file that is its own feedback is read twice, in two orders."""

    stream: str
    path: Path
    decoder: Decoder
    columns: WantedColumns
    # Given a function that extends the stored tails, stores and returns the result.
    update_tails: Callable[[Callable[[list[Tail]], list[Tail]]], list[Tail]]


class Cursor:
    """Holds a file's rows in a nameless temporary file, and only their order in memory."""

    def __init__(self, table: InputFile, clock: times.Clock) -> None:
        self._clock = clock
        self.table = table
        self.offset: int | None = None
        self._stamp: object = None
        self._orders: dict[tuple[int, Tail], tuple[Ints, Ints]] = {}
        self._tails: list[Tail] = []
        self._scan = Scan()
        self.refresh()

    def __len__(self) -> int:
        return self._tails[-1].stop if self._tails else 0

    @property
    def _row_count(self) -> int:
        """Of the file, including a last row that is still being written."""
        return len(self._edges) - 1

    def refresh(self) -> None:
        """Take in what has been added to the file."""
        if (stamp := self._current_stamp()) != self._stamp:
            self._stamp = stamp
            self._spool()
            self._tails = self.table.update_tails(self._extend)

    def _current_stamp(self) -> object:
        path = self.table.path
        return path.exists() and (path.stat().st_size, path.stat().st_mtime_ns)

    def seek(self, offset: int) -> int:
        if self.offset is not None:  # going back, perhaps because Redis lost the latest tail
            self._tails = self.table.update_tails(self._extend)
        self.offset = offset
        return offset

    def _spool(self) -> None:
        table, lengths, digests = self.table, [np.zeros(1, np.int64)], bytearray()
        self._scan = Scan(quoted_rows=self._scan.quoted_rows)
        rows = read_rows(table.path, table.columns, self._scan)
        with tempfile.TemporaryFile() as spool, progress_bar(f"reading {table.path.name}") as bar:
            while part := list(islice(rows, 256)):
                records, originals = zip(*part, strict=True)
                spool.write(b"".join(records))
                lengths.append(np.fromiter(map(len, records), np.int64))
                digests += b"".join(map(xxh3_64_digest, originals))
                bar.update(len(part))
            spool.write(b"\0")  # an empty file cannot be mapped
            spool.flush()
            self._content = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
        self._edges, self._digests = np.cumsum(np.concatenate(lengths)), memoryview(digests)

    def _digest(self, stop: int) -> str:
        return xxh3_64_hexdigest(self._digests[: 8 * stop])

    def _tail_digest(self, stop: int) -> str:
        """The digest, followed by the `quoted_rows` that it takes to read the same rows again, if any."""
        quoted_rows = self._scan.quoted_rows
        return f"{self._digest(stop)}:{quoted_rows}" if quoted_rows else self._digest(stop)

    def _extend(self, tails: list[Tail]) -> list[Tail]:
        """Check that the rows read so far are unchanged, and add a tail for the new ones."""
        read = tails[-1].stop if tails else 0
        if tails and not self._still_has(tails[-1]):
            tails = [*tails[:-1], self._read_as_quoted(tails[-1])]
        if tails and not self._still_has(tails[-1]):
            raise InputError(
                f"{self.table.path}: its first {read:,} rows have been read, and are no longer the same. A file "
                "may only grow: restore it, or start afresh with another name and a new output in the config"
            )
        if tails and self._tail_digest(read) != tails[-1].digest:
            # It had all its cells, and nothing showed that the file was being written.
            log.warning(
                "%s: %s has changed since it was read, and stands as it was", self.table.path, row_name(read - 1)
            )
            tails = [*tails[:-1], replace(tails[-1], digest=self._tail_digest(read))]
        stop = self._row_count
        if stop > read and self._is_last_row_unfinished(has_grown=bool(tails)):
            log.warning("%s ends in a row without a line end, which is left for when it is complete", self.table.path)
            stop -= 1
        self.table.decoder.detect_day_order(row for part in self._parts(0, stop) for row in self._values(part))
        if read == stop:
            return tails
        tail = Tail(stop, self._tail_digest(stop), self._digest(stop - 1), self._clock())
        self._order(read, tail, CircuitBreaker(self.table.decoder))  # a tail that nearly all fails is refused whole
        return [*tails, tail]

    def _still_has(self, tail: Tail) -> bool:
        """Whether the file starts with the rows up to the tail's end, of which only the last may have changed."""
        return tail.stop <= self._row_count and self._digest(tail.stop - 1) == tail.digest_before_last

    def _read_as_quoted(self, tail: Tail) -> Tail:
        """Read the file again as version 0.1.0 read the tail's rows: with every quote in a TSV taken for CSV quoting.

        Stored positions count on those row numbers. Returns the tail with a note of how many rows that applies to.
        """
        digest, _, noted = tail.digest.partition(":")
        self._scan.quoted_rows = int(noted or tail.stop)
        with suppress(InputError):  # then the rows have really changed
            self._spool()
        return replace(tail, digest=f"{digest}:{self._scan.quoted_rows}")

    def _is_last_row_unfinished(self, has_grown: bool) -> bool:
        """Whether a CSV row is still being written. A missing line end alone does not show it: many files lack one."""
        if not self._scan.lacks_line_end:
            return False
        if self._scan.lacks_cells:
            return True
        quiet_s = self._clock() / times.SECOND - self.table.path.stat().st_mtime
        if has_grown and quiet_s < _QUIET_S:
            return True
        time.sleep(min(_WATCH_S, max(0, _WATCH_S - quiet_s)))
        return self._current_stamp() != self._stamp

    def _parts(self, start: int, stop: int) -> Iterator[Ints]:
        while start < stop:
            fitting = int(np.searchsorted(self._edges, self._edges[start] + _STEP_BYTES))
            yield np.arange(start, start := min(stop, start + _SCAN_ROWS, fitting))

    def _values(self, rows: Ints) -> list[bytes]:
        content, starts, stops = self._content, self._edges[rows].tolist(), self._edges[rows + 1].tolist()
        return [content[start:stop] for start, stop in zip(starts, stops, strict=True)]

    def _chunk(self, start: int, rows: Ints, arrival: int) -> Chunk:
        offsets, arrivals = range(start, start + len(rows)), np.full(len(rows), arrival)
        return Chunk(self.table.stream, 0, start, offsets.stop, offsets, self._values(rows), arrivals, rows)

    def _order(self, start: int, tail: Tail, breaker: CircuitBreaker | None = None) -> tuple[Ints, Ints]:
        """The tail's rows in time order, and their times. Rows without a time come first."""
        if (start, tail) not in self._orders:
            found = []
            with progress_bar(f"sorting {self.table.path.name}", tail.stop - start) as bar:
                for rows in self._parts(start, tail.stop):
                    for decoded in self.table.decoder.decode_in_parts(self._chunk(0, rows, tail.arrival)):
                        found.append(decoded.watermark_times)
                        bar.update(len(decoded.watermark_times))
                        if breaker:
                            breaker.add(decoded)
            if breaker:
                breaker.check(at_least=1 if start == 0 else CircuitBreaker.USUAL_MINIMUM)
            moments = np.concatenate(found)
            order = np.argsort(moments, kind="stable")
            self._orders = {(start, tail): (order + start, moments[order])}
        return self._orders[start, tail]

    def _ahead(self) -> tuple[Ints, Ints, int]:
        """The rest of the current tail: its rows, their times, and its arrival."""
        start, offset = 0, len(self) if self.offset is None else self.offset
        for tail in self._tails:
            if offset < tail.stop:
                rows, moments = self._order(start, tail)
                return rows[offset - start :], moments[offset - start :], tail.arrival
            start = tail.stop
        return np.empty(0, np.int64), np.empty(0, np.int64), 0

    def horizon(self, count: int) -> int | None:
        """The time that a step of this many rows would reach; None at the end."""
        moments = self._ahead()[1][:count]
        return int(moments[-1]) if len(moments) else None

    def take(self, count: int, horizon: int) -> Chunk | None:
        rows, moments, arrival = self._ahead()
        rows = rows[: np.searchsorted(moments[:count], horizon, "right")]
        rows = rows[: 1 + np.searchsorted(np.cumsum(self._edges[rows + 1] - self._edges[rows]), _STEP_BYTES)]
        if not len(rows) or self.offset is None:
            return None
        chunk = self._chunk(self.offset, rows, arrival)
        self.offset = chunk.stop
        return chunk


class FileSource:
    """The events' table goes first, so that an event is scored before its label can be learned."""

    def __init__(self, tables: Sequence[InputFile], clock: times.Clock) -> None:
        self._cursors = {Partition(table.stream, 0): Cursor(table, clock) for table in tables}
        self._held_back: Collection[Partition] = ()
        self._taken = 0
        self._bar = progress_bar("processing", 0)
        self.has_joined = True

    def poll(self) -> list[Chunk]:
        cursors = [cursor for partition, cursor in self._cursors.items() if partition not in self._held_back]
        count = min(_STEP_ROWS, max(_FIRST_STEP_ROWS, self._taken // 8))
        horizons = [horizon for cursor in cursors if (horizon := cursor.horizon(count)) is not None]
        chunks = [chunk for cursor in cursors if (chunk := cursor.take(count, min(horizons, default=NO_TIME)))]
        taken = sum(len(chunk.values) for chunk in chunks)
        self._taken += taken
        if taken:
            self._bar.total = self._taken + sum(len(cursor) - (cursor.offset or 0) for cursor in cursors)
            self._bar.update(taken)
        else:
            self._bar.close()
        return chunks

    def positions(self) -> Mapping[Partition, int | None]:
        return {partition: cursor.offset for partition, cursor in self._cursors.items()}

    def seek(self, partition: Partition, offset: int | None) -> int:
        return self._cursors[partition].seek(offset or 0)

    def ends(self) -> Mapping[Partition, int]:
        for cursor in self._cursors.values():
            if cursor.offset == len(cursor):
                cursor.refresh()
        return {partition: len(cursor) for partition, cursor in self._cursors.items()}

    def open_transactions(self) -> Mapping[Partition, int]:
        return {}

    def pause(self, partitions: Collection[Partition]) -> None:
        self._held_back = partitions

    def acknowledge(self, offsets: Mapping[Partition, int]) -> None:
        """Files have no outside readers to tell."""

    def close(self) -> None:
        self._bar.close()
