"""The file formats: which ending names each one, and how it is read and written."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

from streamsample.formats.csv_rows import Scan, WantedColumns, csv_rows
from streamsample.formats.csv_writing import write_csv
from streamsample.formats.json_lines import json_rows, write_lines

# Each row as JSON, and in its original form. No setting changes the original form, so digests are made of it.
RawRows = Iterator[tuple[bytes, bytes]]
Reader = Callable[[Path, IO[bytes], WantedColumns, Scan], RawRows]
Writer = Callable[[IO[bytes], Iterable[Any]], None]


@dataclass(frozen=True, slots=True)
class FileFormat:
    """How one kind of file is read and written. Every kind can be read through gzip."""

    endings: tuple[str, ...]
    read: Reader
    write: Writer | None  # None if the format is only read
    can_write_gzipped: bool = True
    escapes_formulas: bool = False  # see `csv_formulas`


def _read_json_lines(path: Path, file: IO[bytes], columns: WantedColumns, scan: Scan) -> RawRows:
    return ((row, row) for row in json_rows(path, file))


def _read_csv(path: Path, file: IO[bytes], columns: WantedColumns, scan: Scan) -> RawRows:
    return csv_rows(TextIOWrapper(file, "utf-8-sig", newline=""), columns, scan)


def _read_parquet(path: Path, file: IO[bytes], columns: WantedColumns, scan: Scan) -> RawRows:
    from streamsample.formats.parquet_reading import parquet_rows  # pyarrow is slow to import

    return parquet_rows(file, columns.verbatim)


def _write_parquet(file: IO[bytes], rows: Iterable[Any]) -> None:
    from streamsample.formats.parquet_writing import write_parquet  # pyarrow is slow to import

    write_parquet(file, rows)


JSON_LINES = FileFormat((".jsonl", ".ndjson", ".json"), _read_json_lines, write_lines)
CSV = FileFormat((".csv",), _read_csv, write_csv, escapes_formulas=True)
DELIMITED_TEXT = FileFormat((".tsv", ".txt"), _read_csv, write=None)
PARQUET = FileFormat((".parquet", ".pq"), _read_parquet, _write_parquet, can_write_gzipped=False)

FORMATS = (JSON_LINES, CSV, DELIMITED_TEXT, PARQUET)
_BY_ENDING = {ending: file_format for file_format in FORMATS for ending in file_format.endings}


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def format_ending(path: Path) -> str:
    """Returns the ending that names the file's format, in lower case.

    >>> format_ending(Path("events.CSV.gz")), format_ending(Path("events"))
    ('.csv', '')
    """
    return Path(path.name.lower().removesuffix(".gz")).suffix


def format_of(path: Path) -> FileFormat | None:
    """Returns the format that the file's name promises, or None if there is no such format."""
    return _BY_ENDING.get(format_ending(path))


def has_escaped_formulas(path: Path) -> bool:
    """Returns whether the file's text may have been escaped when it was written.

    An export that was renamed to `rows.csv.txt` counts too, since it is still read as CSV.
    """
    actual = format_of(path)
    named = (_BY_ENDING.get(ending.lower()) for ending in path.suffixes)
    return any(each.escapes_formulas and (actual is None or each.read is actual.read) for each in named if each)
