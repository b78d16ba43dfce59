"""Writes CSV."""

import csv
import io
from collections.abc import Iterable
from typing import IO, Any

from streamsample.core.values import canonical_string
from streamsample.formats.csv_formulas import escaped
from streamsample.formats.flat_table import flat_table

_NUMBER_TYPES = frozenset({int, float})


def write_csv(file: IO[bytes], rows: Iterable[Any]) -> None:
    """Writes structs or dicts as CSV. Objects are spread over columns with dotted names, and lists are JSON."""
    with flat_table(rows) as table:
        text_file = io.TextIOWrapper(file, "utf-8", newline="")
        writer = csv.writer(text_file, quoting=csv.QUOTE_NONNUMERIC)
        if table.columns:
            writer.writerow(map(escaped, table.columns))
        for page in table.pages:
            writer.writerows(zip(*map(_cells, page), strict=True))
        text_file.detach()  # flushes, and leaves the caller's file open


def _cells(values: list[Any]) -> list[Any]:
    """Returns a column's cells: numbers as they are, and anything else as escaped text."""
    cells = []
    for value in values:
        if type(value) in _NUMBER_TYPES:
            cells.append(value)
        elif value is None:
            cells.append("")
        else:
            cells.append(escaped(canonical_string(value) or ""))
    return cells
