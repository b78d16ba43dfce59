"""Classifies and converts single CSV cells: numbers in any usual spelling, booleans, JSON, codes and words."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamsample.core.labels import MISSING
from streamsample.core.values import canonical_string
from streamsample.decoding.parsing import parse
from streamsample.errors import RecordError

_LITERALS = {"": None, "true": True, "false": False}
_LONGEST_LITERAL = max(map(len, _LITERALS))
_MISSING_NUMBERS = {*MISSING, "none", "-", "inf", "-inf", "infinity", "-infinity"}
# Maps the minus sign, the en dash, and full-width digits and punctuation to ASCII.
TO_ASCII = str.maketrans({"\u2212": "-", "\u2013": "-"} | {chr(ord(char) + 0xFEE0): char for char in "0123456789-.,"})

_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+)?([eE][-+]?\d\d?|[eE]-\d{3})?", re.ASCII)
WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,14})(\.0)?", re.ASCII)
# By decimal mark: a number that may have thousands separators, such as 1,234.5 or 1.234,5.
LOCAL_NUMBER = {
    ".": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII),
    ",": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?([eE][-+]?\d\d?)?", re.ASCII),
}
_MISSING_ZERO = re.compile(r"\A(-?)(?=\.\d+\Z)")  # the place before the point of .5
# $7.50, 75%, 7.5 kg, (7.50) and 7.50-. N stands for the digits.
_FORMATTED_NUMBER = r"-?[$€£¥]\s?-?N|-?N(\s?[$€£¥%]|\s[A-Za-z]{1,3})|\(N\)|N-".replace("N", r"\d[\d.,]*")
USUAL_CODE = r"[A-Za-z]++[-_]?\d[\w.-]*+|\d++[-/:]\d.*+"  # V58.6, A-12, 10115-1234, and also dates and times
_HEX_LIKE_CODE = r"(?!\d[eE]\d\d?\Z)\d++[A-Za-z][A-Za-z\d]*+"  # 4a1f0 and 12e34, but not 1e3
# Each group is named for a kind of cell.
_KINDS = re.compile(
    r"(?P<digits_code>0\d+(\.\d+)?|\d{20,})"  # 007, or too long for a number
    rf"|(?P<other_code>{USUAL_CODE}|{_HEX_LIKE_CODE})"
    rf"|(?P<number>{_JSON_NUMBER.pattern}|{LOCAL_NUMBER['.'].pattern}|{LOCAL_NUMBER[','].pattern}|-?\.\d+)"
    rf"|(?P<formatted_number>{_FORMATTED_NUMBER})"
)


def cell_kind(cell: str) -> str:
    """Returns what a stripped cell looks like.

    >>> [cell_kind(cell) for cell in ("NA", "true", "1,234.5", "75%", "007", "A-12", "fraud")]
    ['missing', 'boolean_or_json', 'number', 'formatted_number', 'digits_code', 'other_code', 'word']
    """
    if not cell or cell.lower() in _MISSING_NUMBERS:
        return "missing"
    if cell.lower() in _LITERALS or cell[0] in "[{":
        return "boolean_or_json"
    match = _KINDS.fullmatch(cell)
    return str(match.lastgroup) if match else "word"


def json_numbers(cells: Sequence[str]) -> list[msgspec.Raw | None]:
    """Converts cells that are known to be empty or valid JSON numbers, without parsing them."""
    return [msgspec.Raw(cell) if cell else None for cell in cells]


def verbatim_value(cell: str) -> Any:
    """Converts an id or a category. Only plain whole numbers become numbers, so 007 and 1e5 stay text."""
    cell = cell.strip()
    match = WHOLE_NUMBER.fullmatch(cell)
    return int(match[1]) if match else _LITERALS.get(cell.lower(), cell)


def verbatim_text(cell: str) -> str | None:
    """Converts an id or a category to text, with 603.0 still the same id as 603."""
    return canonical_string(verbatim_value(cell))


def text_values(is_mostly_numbers: bool, cells: Sequence[str]) -> list[Any]:
    """Converts cells of a column of codes or words. If they mostly look like numbers, a word such as NA is None."""
    values: list[Any] = []
    for cell in map(str.strip, cells):
        if not cell or (is_mostly_numbers and cell.lower() in _MISSING_NUMBERS):
            values.append(None)
        elif cell[0] in "[{":
            values.append(_json_or_text(cell))
        else:
            values.append(cell)
    return values


def typed_value(decimal_mark: str, is_mostly_numbers: bool, cell: str) -> Any:
    """Converts a cell of any other column. NA is None only among numbers; among words it may be Namibia.

    A number is returned as raw JSON, which keeps all its digits.
    """
    cell = cell.strip()
    if len(cell) <= _LONGEST_LITERAL and cell.lower() in _LITERALS:
        return _LITERALS[cell.lower()]
    normalised = cell if cell.isascii() else cell.translate(TO_ASCII)
    normalised = _MISSING_ZERO.sub(r"\g<1>0", normalised)
    is_json_number = _JSON_NUMBER.fullmatch(normalised)
    # Where the decimal mark is a comma, even 1.234 has a thousands separator.
    may_be_local = (decimal_mark == "," or not is_json_number) and not normalised.startswith("+")
    if may_be_local and " " not in normalised and LOCAL_NUMBER[decimal_mark].fullmatch(normalised):
        ungrouped = re.sub(rf"[^-+\deE{decimal_mark}]", "", normalised).replace(",", ".")
        if _JSON_NUMBER.fullmatch(ungrouped):
            return msgspec.Raw(ungrouped.encode())
    if is_json_number:
        return msgspec.Raw(normalised.encode())
    if cell[0] in "[{":
        return _json_or_text(cell)
    if is_mostly_numbers and normalised.lower() in _MISSING_NUMBERS:
        return None
    return cell


def _json_or_text(cell: str) -> Any:
    """Returns the object or list that the cell spells, or else the cell. `parse` applies the limit on nesting."""
    with suppress(RecordError):
        record, _ = parse(b'{"cell":%b}' % cell.encode())
        return record["cell"]
    return cell
