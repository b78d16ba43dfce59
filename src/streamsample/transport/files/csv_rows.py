"""CSV as people and spreadsheets save it: any usual separator, a title above the header, empty rows."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import IO, Any, NamedTuple

import msgspec

from streamsample.errors import InputError, RecordError
from streamsample.records.fields import top_keys
from streamsample.records.parsing import MAX_BYTES, MISSHAPEN, parse

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_MAX_LINE = 4 * MAX_BYTES
_WORDS = {"": None, "true": True, "false": False}
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,14})(\.0)?", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII),
    ",": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?([eE][-+]?\d\d?)?", re.ASCII),
}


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
    header = [cell.strip() for cell in rows[header_at]]
    names = [name if name in spellings.values() else spellings.get(_folded(name), name) for name in header]
    names = [name or f"column_{place + 1}" for place, name in enumerate(names)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f'its header has the column "{twice[0]}" twice')
    typed = {mark: lru_cache(2**16)(partial(_value, mark)) for mark in _GROUPED}
    marks = _decimal_marks(rows[header_at + 1 :], len(names), separator)
    readers: list[Callable[[str], Any]] = [
        _verbatim if name in columns.verbatim else typed[mark] for name, mark in zip(names, marks, strict=True)
    ]

    encode, width = msgspec.json.Encoder().encode, len(names)
    for line, cells in islice(_numbered_rows(chain(head, lines), separator), header_at + 1, None):
        if not "".join(cells).strip() or cells == rows[header_at]:
            continue
        if len(cells) > width and "".join(cells[width:]).strip():
            row = MISSHAPEN + f"line {line} has {len(cells)} cells, and the header {width}".encode()
        else:
            row = encode({name: read(cell) for name, read, cell in zip(names, readers, cells, strict=False)})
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


def _layout(head: list[str], required: Collection[str]) -> tuple[str, int, list[list[str]]]:
    """The separator, the header's place among the rows, and the rows."""
    options = []
    for separator in _SEPARATORS:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        filled = [{_folded(cell) for cell in row} - {""} for row in rows]
        usual = Counter(len(row) for row, cells in zip(rows, filled, strict=True) if cells).most_common(1)
        for at, cells in enumerate(filled if usual else ()):
            found = sum(any(_folded(key) in cells for key in top_keys(field)) for field in required)
            is_full = len(rows[at]) == usual[0][0] and 2 * len(cells) > usual[0][0]
            options.append(((found, is_full and len(cells) > 1, is_full, -at, len(cells)), separator, at, rows))
    if not options:
        raise InputError("it has no header")
    (found, *_), separator, at, rows = max(options, key=lambda option: option[0])
    if found < len(required):
        cells = set(map(_folded, rows[at]))
        absent = next(field for field in required if not any(_folded(key) in cells for key in top_keys(field)))
        raise InputError(f'it has no column "{absent}"; its columns: {", ".join(rows[at])[:500]}')
    return separator, at, rows


def _decimal_marks(rows: list[list[str]], width: int, separator: str) -> list[str]:
    """Per column, by the numbers in its first rows that can be read one way only, such as 1,5. A column with none
    follows the others, unless commas separate the cells."""
    votes: list[Counter[str]] = [Counter() for _ in range(width)]
    for row in rows:
        for own, cell in zip(votes, row, strict=False):
            if len(marks := [mark for mark, number in _GROUPED.items() if number.fullmatch(cell.strip())]) == 1:
                own[marks[0]] += 1
    others: Counter[str] = Counter() if separator == "," else sum(votes, Counter())
    return ["," if (own or others)[","] > (own or others)["."] else "." for own in votes]


def _verbatim(cell: str) -> Any:
    """Only what reads back as it was typed becomes a number, so 007 and 1e5 stay text."""
    cell = cell.strip()
    return int(whole[1]) if (whole := _WHOLE.fullmatch(cell)) else _WORDS.get(cell.lower(), cell)


def _value(decimal_mark: str, cell: str) -> Any:
    """Each cell is typed on its own, so that later rows never change how earlier ones read."""
    cell = cell.strip()
    if len(cell) <= 5 and cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    if _GROUPED[decimal_mark].fullmatch(cell) and not cell.startswith("+") and " " not in cell:
        digits = re.sub(rf"[^-+\deE{decimal_mark}]", "", cell).replace(",", ".")
        if _NUMBER.fullmatch(digits):
            return msgspec.Raw(digits.encode())
    if _NUMBER.fullmatch(cell):
        return msgspec.Raw(cell.encode())
    if cell[0] in "[{":
        with suppress(RecordError):
            return parse(b'{"cell":%b}' % cell.encode())[0]["cell"]
    return cell
