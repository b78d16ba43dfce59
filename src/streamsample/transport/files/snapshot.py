"""A temporary copy of a file's rows, which can be read in any order."""

import mmap
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_digest, xxh3_64_hexdigest

from streamsample.core.values import Ints, pages
from streamsample.formats.csv_rows import Scan, WantedColumns
from streamsample.formats.progress import progress_bar
from streamsample.formats.reading import read_rows

_COPY_ROWS = 256
_PAGE_ROWS = 4096
_PAGE_BYTES = 8 * 2**20
_DIGEST_BYTES = 8


class Snapshot:
    """The rows that a file had at one moment, as JSON, including a last CSV row that may still be being written.

    The rows are in a nameless, memory-mapped file. Only their byte offsets and digests take memory.
    """

    def __init__(self, path: Path, columns: WantedColumns, quoted_rows: int) -> None:
        """In a TSV, quotes in the first `quoted_rows` rows are read as CSV quoting."""
        self.scan = Scan(quoted_rows=quoted_rows)
        lengths = [np.zeros(1, np.int64)]
        digests = bytearray()
        with tempfile.TemporaryFile() as copy, progress_bar(f"reading {path.name}") as bar:
            for page in pages(read_rows(path, columns, self.scan), _COPY_ROWS):
                records, originals = zip(*page, strict=True)
                copy.write(b"".join(records))
                lengths.append(np.fromiter(map(len, records), np.int64))
                digests += b"".join(map(xxh3_64_digest, originals))
                bar.update(len(page))
            copy.write(b"\0")  # an empty file cannot be mapped
            copy.flush()
            self._content = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
        self._byte_offsets = np.cumsum(np.concatenate(lengths))  # where each row starts, and where the last one ends
        self._row_digests = memoryview(digests)

    def __len__(self) -> int:
        return len(self._byte_offsets) - 1

    def digest(self, row_count: int) -> str:
        """Returns a hash of the first rows in their original form."""
        return xxh3_64_hexdigest(self._row_digests[: _DIGEST_BYTES * row_count])

    def values(self, row_numbers: Ints) -> list[bytes]:
        """Returns these rows as JSON."""
        content = self._content
        starts = self._byte_offsets[row_numbers].tolist()
        stops = self._byte_offsets[row_numbers + 1].tolist()
        return [content[start:stop] for start, stop in zip(starts, stops, strict=True)]

    def pages(self, start: int, stop: int) -> Iterator[Ints]:
        """Yields the row numbers from `start` up to `stop`, in pages of a bounded number of rows and bytes."""
        while start < stop:
            stop_by_bytes = int(np.searchsorted(self._byte_offsets, self._byte_offsets[start] + _PAGE_BYTES))
            page_stop = min(stop, start + _PAGE_ROWS, stop_by_bytes)
            yield np.arange(start, page_stop)
            start = page_stop

    def limit_bytes(self, row_numbers: Ints) -> Ints:
        """Returns the first of these rows, up to and including the one that fills a page's bytes."""
        sizes = self._byte_offsets[row_numbers + 1] - self._byte_offsets[row_numbers]
        return row_numbers[: 1 + np.searchsorted(np.cumsum(sizes), _PAGE_BYTES)]
