"""Escapes text that a spreadsheet would run as a formula (CSV injection), and undoes that on reading."""

import re

from streamsample.core.values import Record

# Text that starts with -, =, + or @, also in full width, or with a tab or a line end; but not a signed number.
# Apostrophes in front are passed over, so that text which already starts with one survives the round trip.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?\Z)'*(\s*[-=+@\uff0d\uff1d\uff0b\uff20]|[\t\r\n])")


def escaped(value: str) -> str:
    """Returns the text with an apostrophe in front, if it looks like a formula.

    >>> escaped("=1+2"), escaped("-1.5"), unescaped(escaped("'@home"))
    ("'=1+2", '-1.5', "'@home")
    """
    return f"'{value}" if _FORMULA.match(value) else value


def unescaped(cell: str) -> str:
    """Returns the text that `escaped` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def unescaped_record(record: Record) -> Record:
    return {name: unescaped(value) if isinstance(value, str) else value for name, value in record.items()}
