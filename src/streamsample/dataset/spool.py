"""Sorts more rows than memory holds, in a temporary SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from operator import itemgetter
from typing import Any, Self

import msgspec

from streamsample.errors import InputError
from streamsample.records.rows import LabelledRow

_decode = msgspec.json.Decoder(LabelledRow).decode
# No index: SQLite's merge sort reads and writes in sequence, which takes half the time of following one.
_SET_UP = "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; CREATE TABLE rows (key TEXT, row BLOB)"


class Spool:
    """Iterating gives the rows in the order of their keys, as often as wanted."""

    def __init__(self, keyed: Iterable[tuple[str, LabelledRow]]) -> None:
        self._database, encode = sqlite3.connect(""), msgspec.json.Encoder().encode
        with _room():
            self._database.executescript(_SET_UP)
            self._database.executemany("INSERT INTO rows VALUES (?, ?)", ((key, encode(row)) for key, row in keyed))

    def count(self, below: str = "\U0010ffff") -> int:
        return int(self._database.execute("SELECT count(*) FROM rows WHERE key < ?", [below]).fetchone()[0])

    def __iter__(self) -> Iterator[LabelledRow]:
        return map(_decode, self._sorted("row"))

    def key_at(self, place: int) -> str:
        return str(next(islice(self._sorted("key"), place, None)))

    def _sorted(self, column: str) -> Iterator[Any]:
        with _room():
            return map(itemgetter(0), self._database.execute(f"SELECT {column} FROM rows ORDER BY key"))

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
