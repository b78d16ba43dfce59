"""Finds a CSV file's separator and header in its first lines, and names its columns."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from streamsample.core.fields import top_keys
from streamsample.errors import InputError
from streamsample.formats.csv_formulas import unescaped

_SEPARATORS = ",;\t|"


class Header(NamedTuple):
    separator: str
    row_index: int  # how many rows lie above it, such as a title
    cells: list[str]
    width: int  # the number of columns, without the empty ones that spreadsheets leave on the right


class _Score(NamedTuple):
    """How much a row looks like the header. Scores compare field by field, so the first field matters most."""

    required_columns: int  # how many of them the row names
    is_full_with_several_names: bool
    is_full: bool  # it has the commonest number of cells, and more than half of them are filled
    earliness: int
    distinct_names: int


def find_header(first_lines: list[str], required: Collection[str]) -> Header:
    """Tries every row under every separator, and returns the likeliest header. It must have the `required` fields."""
    candidates = [candidate for separator in _SEPARATORS for candidate in _candidates(first_lines, separator, required)]
    if not candidates:
        raise InputError("it has no header")
    _, header = max(candidates, key=lambda candidate: candidate[0])
    names = set(map(_normalised, header.cells))
    for field in required:
        if not _has_field(names, field):
            raise InputError(f'it has no column "{field}"; its columns: {", ".join(header.cells)[:500]}')
    return header


def _candidates(lines: list[str], separator: str, required: Collection[str]) -> Iterator[tuple[_Score, Header]]:
    """Yields each row as a possible header, with its score."""
    rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
    names_by_row = [set(map(_normalised, row)) - {""} for row in rows]
    lengths = Counter(len(row) for row, names in zip(rows, names_by_row, strict=True) if names)
    if not lengths:
        return
    [(usual_length, _)] = lengths.most_common(1)
    width = max(position for row in rows for position, cell in enumerate(row, 1) if cell.strip())
    for index, (row, names) in enumerate(zip(rows, names_by_row, strict=True)):
        is_full = len(row) == usual_length and 2 * len(names) > min(width, usual_length)
        score = _Score(
            required_columns=sum(_has_field(names, field) for field in required),
            is_full_with_several_names=is_full and len(names) > 1,
            is_full=is_full,
            earliness=-index,
            distinct_names=len(names),
        )
        yield score, Header(separator, index, row, width)


def column_names(header: Header, wanted_fields: Iterable[str]) -> list[str]:
    """Returns the columns' names. One that matches a wanted field is spelled as that field is."""
    spellings = {_normalised(key): key for field in wanted_fields for key in top_keys(field)}
    names = []
    for position, cell in enumerate(header.cells[: header.width], 1):
        name = unescaped(cell.strip())
        if name not in spellings.values():
            name = spellings.get(_normalised(name), name)
        names.append(name or f"column_{position}")
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'its header has the column "{name}" twice')
    return names


def _has_field(normalised_names: Collection[str], field: str) -> bool:
    """Returns whether one of the columns is the field, or may hold it as JSON."""
    return any(_normalised(key) in normalised_names for key in top_keys(field))


def _normalised(name: str) -> str:
    """Returns the form in which names are compared: `Payment ID`, `payment-id` and `payment_id` are the same."""
    return re.sub(r"[\s_-]+", "_", unescaped(name.strip()).casefold())
