"""Sorts more rows than memory holds. The rows wait in a temporary file, and SQLite sorts their offsets in it."""

import errno
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from tempfile import TemporaryFile
from typing import Self

import msgspec

from streamsample.core.rows import LabelledRow
from streamsample.errors import InputError

_decode = msgspec.json.Decoder(LabelledRow).decode
_BUFFER_BYTES = 2**20


class Spool:
    """Stores (key, row) pairs on disk. Iterating gives the rows in the order of their keys, as often as wanted."""

    def __init__(self, keyed_rows: Iterable[tuple[str, LabelledRow]]) -> None:
        self._database = sqlite3.connect("")  # the empty name opens a temporary database on disk
        self._file = TemporaryFile(buffering=_BUFFER_BYTES)  # noqa: SIM115
        with _explaining_a_full_disk():
            self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE offsets (key TEXT, size, start)")
            self._database.executemany("INSERT INTO offsets VALUES (?, ?, ?)", self._write(keyed_rows))

    def _write(self, keyed_rows: Iterable[tuple[str, LabelledRow]]) -> Iterator[tuple[str, int, int]]:
        """Appends each row to the file, and yields its key, its size and where it starts."""
        encode = msgspec.json.Encoder().encode
        start = 0
        for key, row in keyed_rows:
            size = self._file.write(encode(row))
            yield key, size, start
            start += size
        self._file.flush()

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM offsets").fetchone()[0])

    def __iter__(self) -> Iterator[LabelledRow]:
        return self._read_from(0)

    def __getitem__(self, index: int) -> LabelledRow:
        """Returns one row. Each call sorts all the offsets, so it suits only a few look-ups."""
        return next(self._read_from(index))

    def _read_from(self, first_index: int) -> Iterator[LabelledRow]:
        with _explaining_a_full_disk():
            offsets = self._database.execute("SELECT size, start FROM offsets ORDER BY key")
        descriptor = self._file.fileno()
        return (_decode(os.pread(descriptor, size, start)) for size, start in islice(offsets, first_index, None))

    def close(self) -> None:
        """Deletes the temporary files."""
        self._database.close()
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOSPC:
            raise
        raise InputError(f"the rows cannot be sorted: {error}; TMPDIR names a folder with more room") from None
