"""CSV as people and spreadsheets save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import call
from typing import IO, NamedTuple

import msgspec

from streamsample.errors import InputError
from streamsample.records.fields import top_keys
from streamsample.records.parsing import MAX_BYTES, MISSHAPEN
from streamsample.transport.files.csv_values import cell_readers

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_MAX_LINE = 4 * MAX_BYTES


class Columns(NamedTuple):
    """What the config says of a file's columns. All are found in any letter case."""

    required: Collection[str] = ()
    optional: Collection[str] = ()
    verbatim: Collection[str] = ()  # ids and categories, in which 1.10 is not 1.1


def csv_rows(file: IO[str], columns: Columns) -> Iterator[tuple[bytes, bytes]]:
    csv.field_size_limit(_MAX_LINE)
    lines = _lines(file)
    head = list(islice(lines, _HEAD_LINES))
    if not "".join(head).strip():
        return
    spellings = {_folded(key): key for field in (*columns.optional, *columns.required) for key in top_keys(field)}
    separator, header_at, rows = _layout(head, columns.required)
    header = [cell.strip() for cell in rows[header_at][: _width(rows)]]
    names = [name if name in spellings.values() else spellings.get(_folded(name), name) for name in header]
    names = [name or f"column_{place + 1}" for place, name in enumerate(names)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'its header has the column "{twice[0]}" twice')
    readers = cell_readers(names, rows[header_at + 1 :], separator, columns.verbatim)

    encode, width = msgspec.json.Encoder().encode, len(names)
    for line, cells in islice(_numbered_rows(chain(head, lines), separator), header_at + 1, None):
        if not "".join(cells).strip() or cells == rows[header_at]:
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            row = MISSHAPEN + f"line {line} has {len(cells)} cells, and the header {width}".encode()
        else:
            row = encode(dict(zip(names, map(call, readers, cells), strict=False)))
        yield row, encode(cells)


def _lines(file: IO[str]) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE), ""), 1):
        if len(line) == _MAX_LINE:
            raise InputError(f"line {number} is over the limit of {_MAX_LINE:,} characters")
        yield line


def _numbered_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Strict, since a quote left open would swallow the rows after it."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"the row that starts on line {line} has a quote out of place: {error}") from None


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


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
