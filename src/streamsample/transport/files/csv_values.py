"""What CSV cells mean: numbers in any usual spelling, booleans, JSON, or nothing."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec

from streamsample.errors import RecordError
from streamsample.records.labels import MISSING
from streamsample.records.parsing import parse

log = logging.getLogger(__name__)
_WORDS = {"": None, "true": True, "false": False}
_NO_NUMBER = {*MISSING, "none", "-", "inf", "-inf", "infinity", "-infinity"}
_ASCII = str.maketrans(  # the minus sign, the en dash, and full-width forms
    {"\u2212": "-", "\u2013": "-"} | {chr(ord(char) + 0xFEE0): char for char in "0123456789-.,"}
)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII)
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,14})(\.0)?", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII),
    ",": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?([eE][-+]?\d\d?)?", re.ASCII),
}
_DRESSED = re.compile(r"-?[$€£¥]\s?-?N|-?N(\s?[$€£¥%]|\s[A-Za-z]{1,3})|\(N\)|N-".replace("N", r"\d[\d.,]*"))


def cell_readers(
    names: Sequence[str], rows: list[list[str]], separator: str, verbatim: Collection[str]
) -> list[Callable[[str], Any]]:
    """A function per column, chosen by the file's first rows. It types each cell on its own."""
    columns = [[row[at].strip().translate(_ASCII) for row in rows if at < len(row)] for at in range(len(names))]
    typed = {(mark, kind): lru_cache(2**16)(partial(_value, mark, kind)) for mark in ".," for kind in (False, True)}
    readers: list[Callable[[str], Any]] = []
    for name, cells, mark in zip(names, columns, _decimal_marks(columns, separator), strict=True):
        if name in verbatim:
            readers.append(_verbatim)
            continue
        values = [value for value in map(typed[mark, True], cells) if value is not None]
        words = [value for value in values if isinstance(value, str)]
        if 2 * sum(bool(_DRESSED.fullmatch(word)) for word in words) > len(words):
            problem = "has numbers with a unit, brackets or a trailing minus, which are read as text"
            log.warning('the column "%s" %s; save them as plain numbers', name, problem)
        readers.append(typed[mark, 2 * len(words) < len(values)])
    return readers


def _decimal_marks(columns: list[list[str]], separator: str) -> list[str]:
    """Per column, by its numbers that can be read one way only, such as 1,5. A column with none follows the others,
    unless commas separate the cells."""
    votes: list[Counter[str]] = [Counter() for _ in columns]
    for own, cells in zip(votes, columns, strict=True):
        for cell in cells:
            if len(marks := [mark for mark, number in _GROUPED.items() if number.fullmatch(cell)]) == 1:
                own[marks[0]] += 1
    others: Counter[str] = Counter() if separator == "," else sum(votes, Counter())
    return ["," if (own or others)[","] > (own or others)["."] else "." for own in votes]


def _verbatim(cell: str) -> Any:
    """Only what reads back as it was typed becomes a number, so 007 and 1e5 stay text."""
    cell = cell.strip()
    return int(whole[1]) if (whole := _WHOLE.fullmatch(cell)) else _WORDS.get(cell.lower(), cell)


def _value(decimal_mark: str, among_numbers: bool, cell: str) -> Any:
    """NA is a blank only among numbers; among words it may be Namibia."""
    cell = cell.strip()
    if len(cell) <= 5 and cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    plain = cell if cell.isascii() else cell.translate(_ASCII)
    is_bare = _NUMBER.fullmatch(plain)
    may_have_marks = (decimal_mark == "," or not is_bare) and not plain.startswith("+") and " " not in plain
    if may_have_marks and _GROUPED[decimal_mark].fullmatch(plain):
        digits = re.sub(rf"[^-+\deE{decimal_mark}]", "", plain).replace(",", ".")
        if _NUMBER.fullmatch(digits):
            return msgspec.Raw(digits.encode())
    if is_bare:
        return msgspec.Raw(plain.encode())
    if cell[0] in "[{":
        with suppress(RecordError):
            return parse(b'{"cell":%b}' % cell.encode())[0]["cell"]
    return None if among_numbers and plain.lower() in _NO_NUMBER else cell
