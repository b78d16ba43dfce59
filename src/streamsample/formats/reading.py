"""Reads a JSON Lines, CSV or Parquet file, gzipped or not, as one record per row."""

import csv
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from streamsample.core.values import Record
from streamsample.decoding.parsing import parse
from streamsample.errors import InputError, RecordError
from streamsample.formats.csv_formulas import unescaped_record
from streamsample.formats.csv_rows import Scan, WantedColumns
from streamsample.formats.registry import RawRows, format_of, has_escaped_formulas, is_gzipped


def row_name(row_number: int) -> str:
    """Returns the words by which every message names a record of a file."""
    return f"row {row_number} (from 0)"


def read_rows(path: Path, columns: WantedColumns, scan: Scan | None = None) -> RawRows:
    """Yields each row as unparsed JSON, and in its original form, which no setting changes.

    Raises an InputError that names the file if it cannot be read as a whole.
    """
    file_format = format_of(path)
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            if file_format is None:
                raise InputError("its name should end in .jsonl, .csv or .parquet, with or without .gz")
            yield from file_format.read(path, cast(IO[bytes], file), columns, scan or Scan())
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (InputError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def read_records_or_errors(path: Path, columns: WantedColumns) -> Iterator[Record | RecordError]:
    """Yields each row as a record, with any formula escaping undone, or else the reason why it cannot be parsed."""
    is_escaped = has_escaped_formulas(path)
    for row, _ in read_rows(path, columns):
        try:
            record, _ = parse(row)
        except RecordError as error:
            yield error
        else:
            yield unescaped_record(record) if is_escaped else record


def read_records(path: Path, columns: WantedColumns) -> Iterator[Record]:
    """Yields each row as a record, and raises an InputError at the first that cannot be parsed."""
    for row_number, record in enumerate(read_records_or_errors(path, columns)):
        if isinstance(record, RecordError):
            raise InputError(f"{path}, {row_name(row_number)}: {record}")
        yield record
