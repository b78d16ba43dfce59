"""CSV as people and spreadsheets save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, repeat
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec

from streamsample.core.fields import top_keys
from streamsample.core.values import pages
from streamsample.decoding.parsing import MAX_BYTES, MISSHAPEN
from streamsample.errors import InputError
from streamsample.formats.csv_formulas import unescaped
from streamsample.formats.csv_values import ColumnProfile, ColumnReader, column_readers
from streamsample.formats.tsv import TsvReader, is_record

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_MAX_LINE = 4 * MAX_BYTES
_PAGE_ROWS = 512

Page = list[tuple[int, list[str]]]  # some rows, each with the line that it starts on


class WantedColumns(NamedTuple):
    """What the config says of a file's columns. All are found in any letter case."""

    required: Collection[str] = ()
    optional: Collection[str] = ()
    verbatim: Collection[str] = ()  # ids and categories, in which 1.10 is not 1.1


@dataclass(slots=True)
class Scan:
    """One pass over a file that may still be growing: how to read it, and how it was found to end."""

    limit: int | None = None  # columns are typed by this many rows, and no more are read
    quoted_rows: int = 0  # in this many first rows of a TSV, every quote is taken for CSV quoting
    lacks_line_end: bool = False  # of the last row
    lacks_cells: bool = False  # of the last row, and of no other


def csv_rows(file: IO[str], columns: WantedColumns, scan: Scan) -> Iterator[tuple[bytes, bytes]]:
    """Each row as JSON, and its cells as they are written. Rows wait in a file, since the last may retype a column."""
    csv.field_size_limit(_MAX_LINE)
    lines = _lines(file, scan)
    head = list(islice(lines, _HEAD_LINES))
    if not "".join(head).strip():
        return
    separator, header_at, head_rows = _layout(head, columns.required)
    names = _names(head_rows[header_at][: _width(head_rows)], columns)
    rows = _numbered_rows(chain(head, lines), separator, header_at, scan)
    profiles = [ColumnProfile(name in columns.verbatim) for name in names]
    with TemporaryFile() as waiting:
        for page in pages(islice(rows, scan.limit), _PAGE_ROWS):
            for profile, cells in zip(profiles, _by_column(page, len(names)), strict=True):
                profile.add(cells)
            waiting.write(msgspec.json.encode(page) + b"\n")
        readers = column_readers(names, profiles, separator)
        waiting.seek(0)
        for page in map(msgspec.json.Decoder(Page).decode, waiting):
            yield from _typed_rows(page, names, readers)


def _by_column(page: Page, width: int) -> Iterator[tuple[str, ...]]:
    """The page's columns. Cells that a row lacks are empty, and so are those of a row with too many."""
    rows = [cells if len(cells) == width else _fitted(cells, width) for _, cells in page]
    return zip(*rows, strict=True)


def _fitted(cells: list[str], width: int) -> list[str]:
    return [""] * width if _has_extra_cells(cells, width) else (cells + [""] * width)[:width]


def _typed_rows(page: Page, names: list[str], readers: list[ColumnReader]) -> Iterator[tuple[bytes, bytes]]:
    encode = msgspec.json.Encoder().encode
    width = len(names)
    values = [read(cells) for read, cells in zip(readers, _by_column(page, width), strict=True)]
    records = map(dict, map(zip, repeat(names), zip(*values, strict=True)))
    for (line, cells), record in zip(page, records, strict=True):
        if len(cells) == width:
            row = encode(record)
        elif _has_extra_cells(cells, width):
            row = MISSHAPEN + f"line {line} has {len(cells)} cells, and the header {width}".encode()
        else:
            row = encode({name: record[name] for name in names[: len(cells)]})
        yield row, encode(cells)


def _names(header: list[str], columns: WantedColumns) -> list[str]:
    """The columns' names, spelled as the config has them."""
    spellings = {_folded(key): key for field in (*columns.optional, *columns.required) for key in top_keys(field)}
    names = [unescaped(cell.strip()) for cell in header]
    names = [name if name in spellings.values() else spellings.get(_folded(name), name) for name in names]
    names = [name or f"column_{place + 1}" for place, name in enumerate(names)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'its header has the column "{twice[0]}" twice')
    return names


def _has_extra_cells(cells: list[str], width: int) -> bool:
    return len(cells) > width and bool("".join(cells[width:]).strip())


def _lines(file: IO[str], scan: Scan) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE), ""), 1):
        if len(line) == _MAX_LINE:
            raise InputError(f"line {number} is over the limit of {_MAX_LINE:,} characters")
        yield line
        if line[-1] not in "\r\n":
            scan.lacks_line_end = True
            return  # what a writer adds from here on is the rest of this line, not a new one


def _numbered_rows(lines: Iterator[str], separator: str, header_at: int, scan: Scan) -> Iterator[tuple[int, list[str]]]:
    """The rows below the header, each with the line that it starts on. Empty rows and repeated headers are left out."""
    above = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    header = next(islice(above, header_at, None))
    # Strict, since a quote left open would swallow the rows after it.
    strict = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    reader = TsvReader(lines, header, scan.quoted_rows) if separator == "\t" else strict
    line = first_line = above.line_num + 1
    short_rows = 0
    cells: list[str] = []
    try:
        for cells in reader:
            if is_record(cells, header):
                short_rows += len(cells) < len(header)
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"the row that starts on line {line} has a quote out of place: {error}") from None
    scan.lacks_line_end &= is_record(cells, header)
    scan.lacks_cells = len(cells) < len(header) and short_rows == 1


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unescaped(name.strip()).casefold())


def _width(rows: list[list[str]]) -> int:
    """Less the empty columns that spreadsheets leave on the right."""
    return max((place for row in rows for place, cell in enumerate(row, 1) if cell.strip()), default=0)


def _layout(head: list[str], required: Collection[str]) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's place among the rows, and the rows."""
    options = []
    for separator in _SEPARATORS:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        filled = [{_folded(cell) for cell in row} - {""} for row in rows]
        usual = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells).most_common(1)
        width = _width(rows)
        for at, cells in enumerate(filled if usual else ()):
            found = sum(any(_folded(key) in cells for key in top_keys(field)) for field in required)
            is_full = len(rows[at]) == usual[0][0] and 2 * len(cells) > min(width, usual[0][0])
            options.append(((found, is_full and len(cells) > 1, is_full, -at, len(cells)), separator, at, rows))
    if not options:
        raise InputError("it has no header")
    (found, *_), separator, at, rows = max(options, key=lambda option: option[0])
    if found < len(required):
        cells = set(map(_folded, rows[at]))
        absent = next(field for field in required if not any(_folded(key) in cells for key in top_keys(field)))
        raise InputError(f'it has no column "{absent}"; its columns: {", ".join(rows[at])[:500]}')
    return separator, at, rows
