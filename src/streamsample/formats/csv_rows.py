"""Reads CSV as people and spreadsheets save it: with any usual separator, a title above the header, or empty rows."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec

from streamsample.core.values import pages
from streamsample.decoding.parsing import MAX_BYTES, MISSHAPEN
from streamsample.errors import InputError
from streamsample.formats.csv_header import Header, column_names, find_header
from streamsample.formats.csv_types import ColumnProfile, ColumnReader, column_readers
from streamsample.formats.tsv import TsvReader, is_record

_HEADER_SEARCH_LINES = 200
_MAX_LINE_LENGTH = 4 * MAX_BYTES
_PAGE_ROWS = 512

NumberedRow = tuple[int, list[str]]  # the line that a row starts on, and its cells
Page = list[NumberedRow]


class WantedColumns(NamedTuple):
    """The columns that a config or a command names. A CSV header may have them in any letter case."""

    required: Collection[str] = ()
    optional: Collection[str] = ()
    verbatim: Collection[str] = ()  # ids and categories, in which 1.10 is not 1.1


@dataclass(slots=True)
class Scan:
    """The options and the findings of one pass over a CSV file, which may still be growing."""

    # Set by the caller.
    limit: int | None = None  # read only this many rows, and infer the columns' types from them
    quoted_rows: int = 0  # in a TSV, take every quote in this many first rows for CSV quoting
    # Set by the reader.
    lacks_line_end: bool = False  # the last row has no line end
    lacks_cells: bool = False  # the last row is shorter than the header, and no other row is


def csv_rows(file: IO[str], columns: WantedColumns, scan: Scan) -> Iterator[tuple[bytes, bytes]]:
    """Yields each row as a JSON object of typed values, and as a JSON list of its cells as they are written.

    The rows are buffered in a temporary file, since even the last one may change a column's type.
    """
    csv.field_size_limit(_MAX_LINE_LENGTH)
    lines = _lines(file, scan)
    first_lines = list(islice(lines, _HEADER_SEARCH_LINES))
    if not "".join(first_lines).strip():
        return
    header = find_header(first_lines, columns.required)
    names = column_names(header, [*columns.optional, *columns.required])
    rows = _numbered_rows(chain(first_lines, lines), header, scan)
    profiles = [ColumnProfile(name in columns.verbatim) for name in names]
    with TemporaryFile() as buffer:
        # The first pass infers the columns' types.
        for page in pages(islice(rows, scan.limit), _PAGE_ROWS):
            for profile, cells in zip(profiles, _columns_of(page, len(names)), strict=True):
                profile.add(cells)
            buffer.write(msgspec.json.encode(page) + b"\n")
        # The second pass converts the cells.
        readers = column_readers(names, profiles, header.separator)
        buffer.seek(0)
        for page in map(msgspec.json.Decoder(Page).decode, buffer):
            yield from _typed_rows(page, names, readers)


def _lines(file: IO[str], scan: Scan) -> Iterator[str]:
    """Yields the file's lines, up to the first that has no line end."""
    line_number = 0
    while line := file.readline(_MAX_LINE_LENGTH):
        line_number += 1
        if len(line) == _MAX_LINE_LENGTH:
            raise InputError(f"line {line_number} is over the limit of {_MAX_LINE_LENGTH:,} characters")
        yield line
        if line[-1] not in "\r\n":
            scan.lacks_line_end = True
            return  # what a writer adds from here on is the rest of this line, not a new one


def _numbered_rows(lines: Iterator[str], header: Header, scan: Scan) -> Iterator[NumberedRow]:
    """Yields the rows below the header, without empty rows and repeated headers. Notes in `scan` how they end."""
    header_reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    header_cells = next(islice(header_reader, header.row_index, None))
    # Strict, since a quote left open would otherwise take in all the rows after it.
    csv_reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    reader = TsvReader(lines, header_cells, scan.quoted_rows) if header.separator == "\t" else csv_reader
    first_line_number = header_reader.line_num + 1
    line_number = first_line_number
    short_rows = 0
    cells: list[str] = []
    try:
        for cells in reader:
            if is_record(cells, header_cells):
                if len(cells) < len(header_cells):
                    short_rows += 1
                yield line_number, cells
            line_number = first_line_number + reader.line_num
    except csv.Error as error:
        raise InputError(f"the row that starts on line {line_number} has a quote out of place: {error}") from None
    scan.lacks_line_end = scan.lacks_line_end and is_record(cells, header_cells)
    scan.lacks_cells = len(cells) < len(header_cells) and short_rows == 1


def _typed_rows(page: Page, names: list[str], readers: list[ColumnReader]) -> Iterator[tuple[bytes, bytes]]:
    """Yields a page as `csv_rows` does. A row with too many cells gives a marker, which `parse` refuses."""
    encode = msgspec.json.Encoder().encode
    width = len(names)
    values_by_column = [read(cells) for read, cells in zip(readers, _columns_of(page, width), strict=True)]
    values_by_row = zip(*values_by_column, strict=True)
    records = map(dict, map(zip, repeat(names), values_by_row))
    for (line_number, cells), record in zip(page, records, strict=True):
        if len(cells) == width:
            row = encode(record)
        elif _has_extra_cells(cells, width):
            row = MISSHAPEN + f"line {line_number} has {len(cells)} cells, and the header {width}".encode()
        else:
            row = encode({name: record[name] for name in names[: len(cells)]})
        yield row, encode(cells)


def _columns_of(page: Page, width: int) -> Iterator[tuple[str, ...]]:
    """Returns the page's cells, column by column."""
    rows = [cells if len(cells) == width else _resized(cells, width) for _, cells in page]
    return zip(*rows, strict=True)


def _resized(cells: list[str], width: int) -> list[str]:
    """Pads a short row with empty cells. A row with too many is emptied, so that it affects no column's type."""
    empty_row = [""] * width
    if _has_extra_cells(cells, width):
        return empty_row
    return (cells + empty_row)[:width]


def _has_extra_cells(cells: list[str], width: int) -> bool:
    return len(cells) > width and bool("".join(cells[width:]).strip())
