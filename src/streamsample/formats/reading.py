"""Reads a JSON Lines, CSV or Parquet file, gzipped or not, as one JSON record per row."""

import csv
import gzip
import io
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

from streamsample.core.values import Record
from streamsample.decoding.parsing import MAX_BYTES, parse
from streamsample.errors import InputError, RecordError
from streamsample.formats.csv_formulas import unescaped_cells
from streamsample.formats.csv_rows import Scan, WantedColumns, csv_rows
from streamsample.formats.labelled_table import row_name

log = logging.getLogger(__name__)
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read_rows(path: Path, columns: WantedColumns, scan: Scan | None = None) -> Iterator[tuple[bytes, bytes]]:
    """Each row as JSON, and in its original form, which no setting changes."""
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as opened:
            file = cast(IO[bytes], opened)
            if kind in (".jsonl", ".ndjson", ".json"):
                yield from ((row, row) for row in _json_rows(path, file))
            elif kind in (".csv", ".tsv", ".txt"):
                yield from csv_rows(io.TextIOWrapper(file, "utf-8-sig", newline=""), columns, scan or Scan())
            elif kind in (".parquet", ".pq"):
                from streamsample.formats.parquet_rows import parquet_rows

                yield from parquet_rows(file, columns.verbatim)
            else:
                raise InputError("its name should end in .jsonl, .csv or .parquet, with or without .gz")
    except UnicodeDecodeError:
        raise InputError(f"{path}: it is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except (InputError, EOFError, zlib.error, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def read_records(path: Path, columns: WantedColumns) -> Iterator[Record]:
    """For a table that is used whole, so that a row that cannot be read is an error."""
    for number, (row, _) in enumerate(read_rows(path, columns)):
        try:
            yield unescaped_cells(path, parse(row)[0])
        except RecordError as error:
            raise InputError(f"{path}, {row_name(number)}: {error}") from None


def _json_rows(path: Path, file: IO[bytes]) -> Iterator[bytes]:
    is_first = True
    while line := file.readline(MAX_BYTES + 3):
        end = line
        while end and not end.endswith(b"\n"):  # an oversized line is cut, and becomes a dead letter
            end = file.readline(MAX_BYTES)
        if not (row := line.removeprefix(_BYTE_ORDER_MARK).strip()):
            continue
        if is_first and (row.startswith(b"[") or row == b"{"):
            raise InputError("it is one JSON document, not JSON Lines; `jq -c '.[]'` puts each object on a line")
        if is_first and b"}\r{" in row:
            raise InputError("its lines end in a carriage return alone; JSON Lines needs a line feed")
        is_first = False
        if not end and len(row) <= MAX_BYTES:
            try:
                parse(row)
            except RecordError:
                log.warning("%s ends in an unfinished line, which is left for when it is complete", path)
                return
        yield row
