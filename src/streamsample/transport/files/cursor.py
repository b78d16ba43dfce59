"""Reads one growing file as if it were a Kafka partition.

The rows that a file has gained when it is read form a *tail*. Each tail is sorted by time on its own, and an offset is
a place in that order, so offsets never shift when the file grows. The tails are stored with digests of their rows,
which show whether a file has only grown.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamsample.core import times
from streamsample.core.batch import Chunk
from streamsample.core.partitions import Tail
from streamsample.core.values import Ints
from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import Decoder
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.progress import progress_bar
from streamsample.formats.reading import row_name
from streamsample.transport.files.snapshot import Snapshot

log = logging.getLogger(__name__)
_WATCH_S = 1  # for how long a new file is watched for growth, if its last row has no line end
_QUIET_S = 60  # after this long without a change, a file is no longer being written

ExtendTails = Callable[[list[Tail]], list[Tail]]


@dataclass(frozen=True, slots=True)
class InputFile:
    """A file and how it is read. An event file that is also its own feedback is two of these, sorted differently."""

    stream: str
    path: Path
    decoder: Decoder
    columns: WantedColumns
    # Applies a function to the stored tails, and stores and returns the result.
    update_tails: Callable[[ExtendTails], list[Tail]]


class _SortedRows(NamedTuple):
    """Rows of one tail, in time order."""

    numbers: Ints
    times: Ints
    arrival: int


class FileCursor:
    """A position in a file's time order. Its length is the number of rows in the stored tails."""

    def __init__(self, file: InputFile, clock: times.Clock) -> None:
        self.offset: int | None = None  # None until `seek`
        self._file = file
        self._clock = clock
        self._sorted_tail: dict[tuple[int, Tail], _SortedRows] = {}  # a cache of one tail, by its start and itself
        self._quoted_rows = 0  # see `_reread_with_csv_quoting`
        self._load()

    def __len__(self) -> int:
        return self._tails[-1].stop if self._tails else 0

    def refresh(self) -> None:
        """Takes in the rows that have been added to the file, if it has changed."""
        if self._current_version() != self._version:
            self._load()

    def seek(self, offset: int) -> int:
        if self.offset is not None:  # going back, perhaps because Redis lost the latest tail
            self._tails = self._file.update_tails(self._extend_tails)
        self.offset = offset
        return offset

    def time_after(self, count: int) -> int | None:
        """Returns the time that taking `count` more rows would reach, or None at the end of the file."""
        row_times = self._rest_of_tail().times[:count]
        return int(row_times[-1]) if len(row_times) else None

    def take(self, count: int, until: int) -> Chunk | None:
        """Returns up to `count` of the next rows, none of them later than `until`, and moves past them."""
        rest = self._rest_of_tail()
        due_count = np.searchsorted(rest.times[:count], until, "right")
        row_numbers = self._snapshot.limit_bytes(rest.numbers[:due_count])
        if not len(row_numbers) or self.offset is None:
            return None
        chunk = self._chunk(self.offset, row_numbers, rest.arrival)
        self.offset = chunk.stop
        return chunk

    def _load(self) -> None:
        """Copies the file's rows, and stores a tail for the new ones."""
        self._version = self._current_version()
        self._snapshot = Snapshot(self._file.path, self._file.columns, self._quoted_rows)
        self._tails = self._file.update_tails(self._extend_tails)

    def _current_version(self) -> tuple[int, int] | None:
        """Returns the file's size and modification time, or None if it is gone."""
        if not self._file.path.exists():
            return None
        status = self._file.path.stat()
        return status.st_size, status.st_mtime_ns

    def _extend_tails(self, tails: list[Tail]) -> list[Tail]:
        """Checks that the rows read so far are unchanged, and adds a tail for the new ones."""
        start = 0
        if tails:
            tails = [*tails[:-1], self._verify(tails[-1])]
            start = tails[-1].stop
        stop = len(self._snapshot)
        if stop > start and self._is_last_row_unfinished(has_grown=bool(tails)):
            log.warning("%s ends in a row without a line end, which is left for when it is complete", self._file.path)
            stop -= 1
        all_rows = (row for page in self._snapshot.pages(0, stop) for row in self._snapshot.values(page))
        self._file.decoder.detect_day_order(all_rows)
        if start == stop:
            return tails
        tail = Tail(stop, self._tail_digest(stop), self._snapshot.digest(stop - 1), self._clock())
        # Sorting decodes every row, so a tail whose rows nearly all fail is refused here, before it is stored.
        self._sort(start, tail, CircuitBreaker(self._file.decoder))
        return [*tails, tail]

    def _verify(self, tail: Tail) -> Tail:
        """Raises if the rows up to the tail's end have changed. Returns the tail, with its digest brought up to date.

        Only the last row may differ: it may have been half written, although nothing showed that when it was read.
        """
        path = self._file.path
        if not self._has_same_rows(tail):
            tail = self._reread_with_csv_quoting(tail)
        if not self._has_same_rows(tail):
            raise InputError(
                f"{path}: its first {tail.stop:,} rows have been read, and are no longer the same. A file "
                "may only grow: restore it, or start afresh with another name and a new output in the config"
            )
        digest = self._tail_digest(tail.stop)
        if digest == tail.digest:
            return tail
        log.warning("%s: %s has changed since it was read, and stands as it was", path, row_name(tail.stop - 1))
        return replace(tail, digest=digest)

    def _has_same_rows(self, tail: Tail) -> bool:
        """Returns whether the file starts with the rows up to the tail's end, not counting a change to the last."""
        return tail.stop <= len(self._snapshot) and self._snapshot.digest(tail.stop - 1) == tail.digest_before_last

    def _tail_digest(self, stop: int) -> str:
        """Returns the digest of the first rows, followed by the `quoted_rows` that it takes to read them, if any."""
        digest = self._snapshot.digest(stop)
        return f"{digest}:{self._quoted_rows}" if self._quoted_rows else digest

    def _reread_with_csv_quoting(self, tail: Tail) -> Tail:
        """Reads the file again as version 0.1.0 read the tail's rows: with every quote in a TSV taken for CSV quoting.

        Stored offsets depend on those row numbers. Returns the tail with a note of how many rows this applies to.
        """
        digest, _, noted_rows = tail.digest.partition(":")
        self._quoted_rows = int(noted_rows or tail.stop)
        with suppress(InputError):  # then the rows have really changed, which the caller reports
            self._snapshot = Snapshot(self._file.path, self._file.columns, self._quoted_rows)
        return replace(tail, digest=f"{digest}:{self._quoted_rows}")

    def _is_last_row_unfinished(self, has_grown: bool) -> bool:
        """Returns whether a last CSV row is still being written. Many finished files lack a last line end too."""
        scan = self._snapshot.scan
        if not scan.lacks_line_end:
            return False
        if scan.lacks_cells:
            return True
        quiet_s = self._clock() / times.SECOND - self._file.path.stat().st_mtime
        if has_grown and quiet_s < _QUIET_S:
            return True
        time.sleep(min(_WATCH_S, max(0, _WATCH_S - quiet_s)))
        return self._current_version() != self._version

    def _rest_of_tail(self) -> _SortedRows:
        """Returns the rows from the cursor's offset to the end of the tail that it is in."""
        offset = len(self) if self.offset is None else self.offset
        start = 0
        for tail in self._tails:
            if offset < tail.stop:
                rows = self._sort(start, tail)
                return _SortedRows(rows.numbers[offset - start :], rows.times[offset - start :], rows.arrival)
            start = tail.stop
        return _SortedRows(np.empty(0, np.int64), np.empty(0, np.int64), 0)

    def _sort(self, start: int, tail: Tail, breaker: CircuitBreaker | None = None) -> _SortedRows:
        """Returns the rows of the tail that begins at row `start`, in time order. Rows without a time come first."""
        if (start, tail) not in self._sorted_tail:
            row_times = self._decode_times(start, tail, breaker)
            order = np.argsort(row_times, kind="stable")
            self._sorted_tail = {(start, tail): _SortedRows(order + start, row_times[order], tail.arrival)}
        return self._sorted_tail[start, tail]

    def _decode_times(self, start: int, tail: Tail, breaker: CircuitBreaker | None) -> Ints:
        """Returns the times of the tail's rows, in the file's order. The breaker raises if too many rows fail."""
        time_arrays = []
        with progress_bar(f"sorting {self._file.path.name}", tail.stop - start) as bar:
            for row_numbers in self._snapshot.pages(start, tail.stop):
                for decoded in self._file.decoder.decode_in_parts(self._chunk(0, row_numbers, tail.arrival)):
                    time_arrays.append(decoded.watermark_times)
                    bar.update(len(decoded.watermark_times))
                    if breaker:
                        breaker.add(decoded)
        if breaker:
            breaker.check(at_least=1 if start == 0 else CircuitBreaker.MIN_RECORDS)
        return np.concatenate(time_arrays)

    def _chunk(self, first_offset: int, row_numbers: Ints, arrival: int) -> Chunk:
        offsets = range(first_offset, first_offset + len(row_numbers))
        values = self._snapshot.values(row_numbers)
        arrivals = np.full(len(row_numbers), arrival)
        return Chunk(self._file.stream, 0, offsets.start, offsets.stop, offsets, values, arrivals, row_numbers)
