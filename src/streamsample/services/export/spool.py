"""Sorts more rows than memory holds. They wait in a temporary file, and SQLite sorts their places in it."""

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
    """Iterating gives the rows in the order of their keys, as often as wanted."""

    def __init__(self, keyed: Iterable[tuple[str, LabelledRow]]) -> None:
        self._database, self._file = sqlite3.connect(""), TemporaryFile(buffering=_BUFFER_BYTES)  # noqa: SIM115
        with _room():
            self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE places (key TEXT, size, start)")
            self._database.executemany("INSERT INTO places VALUES (?, ?, ?)", self._stored(keyed))

    def _stored(self, keyed: Iterable[tuple[str, LabelledRow]]) -> Iterator[tuple[str, int, int]]:
        encode, start = msgspec.json.Encoder().encode, 0
        for key, row in keyed:
            yield key, (size := self._file.write(encode(row))), start
            start += size
        self._file.flush()

    def count(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM places").fetchone()[0])

    def __iter__(self) -> Iterator[LabelledRow]:
        return self._from(0)

    def __getitem__(self, place: int) -> LabelledRow:
        return next(self._from(place))

    def _from(self, first: int) -> Iterator[LabelledRow]:
        with _room():
            places, file = self._database.execute("SELECT size, start FROM places ORDER BY key"), self._file.fileno()
        return (_decode(os.pread(file, size, start)) for size, start in islice(places, first, None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()
        self._file.close()


@contextmanager
def _room() -> Iterator[None]:
    try:
        yield
    except (sqlite3.OperationalError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOSPC:
            raise
        raise InputError(f"the rows cannot be sorted: {error}; TMPDIR names a folder with more room") from None
