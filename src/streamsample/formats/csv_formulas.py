"""Rows as CSV in which no text becomes a spreadsheet's formula."""

import re
from pathlib import Path

from streamsample.core.values import Record

_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)'*(\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])")


def escaped(value: str) -> str:
    """
    >>> escaped("=1+2"), escaped("-1.5"), unescaped(escaped("'@home"))
    ("'=1+2", '-1.5', "'@home")
    """
    return f"'{value}" if _FORMULA.match(value) else value


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def unescaped_cells(path: Path, row: Record) -> Record:
    if ".csv" not in map(str.lower, path.suffixes):
        return row
    return {name: unescaped(value) if isinstance(value, str) else value for name, value in row.items()}
