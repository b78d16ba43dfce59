"""Sorts more rows than memory holds, in a temporary SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

import msgspec

from streamsample.errors import InputError
from streamsample.records.rows import LabelledRow

_decode = msgspec.json.Decoder(LabelledRow).decode


class Spool:
    """Iterating gives the rows in the order of their keys, as often as wanted."""

    def __init__(self, keyed: Iterable[tuple[str, LabelledRow]]) -> None:
        self._database, encode = sqlite3.connect(""), msgspec.json.Encoder().encode
        with _room():
            self._database.executescript("PRAGMA journal_mode = OFF; CREATE TABLE rows (key TEXT, row BLOB)")
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", ((key, encode(row)) for key, row in keyed))
            self._database.execute("CREATE INDEX ordered ON rows (key)")

    def count(self, below: str = "\U0010ffff") -> int:
        return int(self._database.execute("SELECT count(*) FROM rows WHERE key < ?", [below]).fetchone()[0])

    def __iter__(self) -> Iterator[LabelledRow]:
        return (_decode(row) for (row,) in self._database.execute("SELECT row FROM rows ORDER BY key"))

    def __getitem__(self, place: int) -> LabelledRow:
        return _decode(
            self._database.execute("SELECT row FROM rows ORDER BY key LIMIT 1 OFFSET ?", [place]).fetchone()[0]
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._database.close()


@contextmanager
def _room() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        raise InputError(f"the rows cannot be sorted: {error}; TMPDIR names a folder with more room") from None
