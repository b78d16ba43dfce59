"""What CSV cells mean: numbers in any usual spelling, booleans, JSON, or nothing."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import filterfalse
from typing import Any

import msgspec

from streamsample.core.labels import MISSING
from streamsample.core.values import text
from streamsample.decoding.parsing import parse
from streamsample.errors import RecordError

ColumnReader = Callable[[Sequence[str]], Iterable[Any]]  # from some of a column's cells to their values

log = logging.getLogger(__name__)
_WORDS = {"": None, "true": True, "false": False}
_NO_NUMBER = {*MISSING, "none", "-", "inf", "-inf", "infinity", "-infinity"}
_ASCII = str.maketrans(  # the minus sign, the en dash, and full-width forms
    {"\u2212": "-", "\u2013": "-"} | {chr(ord(char) + 0xFEE0): char for char in "0123456789-.,"}
)
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,18})(\.\d+)?([eE][-+]?\d\d?|[eE]-\d{3})?", re.ASCII)
_WHOLE = re.compile(r"(0|-?[1-9]\d{0,14})(\.0)?", re.ASCII)
_GROUPED = {
    ".": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([,' \xa0\u202f]\d{3})+)(\.\d+)?([eE][-+]?\d\d?)?", re.ASCII),
    ",": re.compile(r"[-+]?(0|[1-9]\d*|[1-9]\d{0,2}([.' \xa0\u202f]\d{3})+)(,\d+)?([eE][-+]?\d\d?)?", re.ASCII),
}
_DRESSED = re.compile(r"-?[$€£¥]\s?-?N|-?N(\s?[$€£¥%]|\s[A-Za-z]{1,3})|\(N\)|N-".replace("N", r"\d[\d.,]*"))
_LEADING_MARK = re.compile(r"\A(-?)(?=\.\d+\Z)")  # .5
_USUAL_CODE = r"[A-Za-z]++[-_]?\d[\w.-]*+|\d++[-/:]\d.*+"  # V58.6, A-12, 10115-1234, and also dates and times
_HEX_LIKE = r"(?!\d[eE]\d\d?\Z)\d++[A-Za-z][A-Za-z\d]*+"  # 4a1f0 and 12e34, but not 1e3
_SPELLINGS = re.compile(
    r"(?P<digits_code>0\d+(\.\d+)?|\d{20,})"  # 007, or too long for a number
    rf"|(?P<other_code>{_USUAL_CODE}|{_HEX_LIKE})"
    rf"|(?P<number>{_NUMBER.pattern}|{_GROUPED['.'].pattern}|{_GROUPED[','].pattern}|-?\.\d+)"
    rf"|(?P<dressed>{_DRESSED.pattern})"
)
_WORD_KINDS = ("word", "other_code", "dressed")
# Numbers as programs print them, with a line end after each. These need no closer look.
_PRINTED = re.compile(r"(?:-?+(?:0|[1-9]\d{0,14}+)(?:\.\d++(?:[eE][-+]?\d\d?+)?+|[eE][-+]\d\d?+)?+\n)*+", re.ASCII)
_POINT_NUMBERS = re.compile(r"^(?!-?[1-9]\d{0,2}\.\d{3}$)-?\d++\..+", re.ASCII | re.MULTILINE)  # 1.5, but not 1.234
# Likewise for the commonest kinds of text.
_PLAIN_TEXT = {
    "other_code": re.compile(rf"(?:(?:{_USUAL_CODE})\n)++"),
    "word": re.compile(r"(?:[A-Za-z]++[-_ @.][A-Za-z].*+\n)++"),
}
_LEAST_CODE_SHARE = 0.01  # fewer are taken for slips in a column of numbers


class ColumnProfile:
    """Counts the kinds of cell in a whole column, since they decide how each one is read."""

    def __init__(self, is_verbatim: bool) -> None:
        self.is_verbatim = is_verbatim
        self.kinds: Counter[str] = Counter()
        self.marks: Counter[str] = Counter()  # the decimal marks of numbers that can be read one way only, such as 1,5
        self.is_printed = True  # every cell is empty, or a number as JSON spells it
        self.is_whole = True  # every cell is empty, a boolean, or a whole number that reads back as it was typed
        self._number_lengths: set[int] = set()
        self._words: set[str] = set()  # enough to tell whether there are several

    def add(self, cells: Sequence[str]) -> None:
        if self.is_verbatim and self.is_whole:
            self.is_whole = not any(isinstance(_verbatim(cell), str) for cell in filterfalse(_WHOLE.fullmatch, cells))
        filled = list(filter(None, cells))
        lines = "\n".join([*filled, ""])
        has_line_per_cell = lines.count("\n") == len(filled)
        if has_line_per_cell and _PRINTED.fullmatch(lines):
            self.kinds["number"] += len(filled)
            self.marks["."] += len(_POINT_NUMBERS.findall(lines)) if "." in lines else 0
            self._number_lengths.update(map(len, filled))
            return
        self.is_printed = False
        for kind, pattern in _PLAIN_TEXT.items():
            if has_line_per_cell and pattern.fullmatch(lines):
                self.kinds[kind] += len(filled)
                self._words.update(filled if len(self._words) < 2 else ())
                return
        for cell, count in Counter(filled).items():
            self._add_cell(cell.strip(), count)

    def _add_cell(self, cell: str, count: int) -> None:
        cell = cell if cell.isascii() else cell.translate(_ASCII)
        kind = _kind(cell)
        self.kinds[kind] += count
        if kind in ("number", "digits_code"):
            self._number_lengths.add(len(cell))
        if kind == "number":
            marks = [mark for mark, number in _GROUPED.items() if number.fullmatch(cell)]
            if len(marks) == 1:
                self.marks[marks[0]] += count
        elif kind in _WORD_KINDS and len(self._words) < 2:
            self._words.add(cell)

    @property
    def word_count(self) -> int:
        return sum(self.kinds[kind] for kind in _WORD_KINDS)

    @property
    def is_among_numbers(self) -> bool:
        """Whether most cells are not words."""
        return self.word_count < self.kinds["number"] + self.kinds["digits_code"] + self.kinds["boolean_or_json"]

    @property
    def is_text(self) -> bool:
        """Whether it holds codes or words, so that a cell such as 10115 or 12e34 only looks like a number."""
        codes = self.kinds["digits_code"] + self.kinds["other_code"]
        if codes and codes >= _LEAST_CODE_SHARE * self.kinds["number"]:
            return True
        if self.kinds["digits_code"] and len(self._number_lengths) == 1:
            return True
        # One word alone, however common, stands in for a missing number.
        return len(self._words) > 1 and not self.is_among_numbers


def _kind(cell: str) -> str:
    if not cell or cell.lower() in _NO_NUMBER:
        return "missing"
    if cell.lower() in _WORDS or cell[0] in "[{":
        return "boolean_or_json"
    if found := _SPELLINGS.fullmatch(cell):
        return str(found.lastgroup)
    return "word"


def column_readers(names: Sequence[str], profiles: Sequence[ColumnProfile], separator: str) -> list[ColumnReader]:
    """For each column, the function that gives its cells' values."""
    # A column whose own numbers show no decimal mark follows the others, unless commas separate the cells.
    file_marks = sum((profile.marks for profile in profiles if separator != ","), Counter[str]())
    typed = {(mark, kind): lru_cache(2**16)(partial(_value, mark, kind)) for mark in ".," for kind in (False, True)}
    readers: list[ColumnReader] = []
    for name, profile in zip(names, profiles, strict=True):
        marks = +profile.marks or file_marks
        mark = "," if marks[","] > marks["."] else "."
        if not profile.is_verbatim and 2 * profile.kinds["dressed"] > profile.word_count:
            problem = "has numbers with a unit, brackets or a trailing minus, which are read as text"
            log.warning('the column "%s" %s; save them as plain numbers', name, problem)
        if profile.is_verbatim and not profile.is_whole:
            readers.append(partial(map, _verbatim_text))
        elif profile.is_verbatim:
            readers.append(
                _printed_numbers if profile.is_printed and not profile.marks["."] else partial(map, _verbatim)
            )
        elif profile.is_text:
            readers.append(partial(_texts, profile.is_among_numbers))
        elif profile.is_printed and mark == ".":
            readers.append(_printed_numbers)
        else:
            readers.append(partial(map, typed[mark, profile.is_among_numbers]))
    return readers


def _printed_numbers(cells: Sequence[str]) -> list[msgspec.Raw | None]:
    return [msgspec.Raw(cell) if cell else None for cell in cells]


def _verbatim(cell: str) -> Any:
    """Only what reads back as it was typed becomes a number, so 007 and 1e5 stay text."""
    cell = cell.strip()
    return int(whole[1]) if (whole := _WHOLE.fullmatch(cell)) else _WORDS.get(cell.lower(), cell)


def _verbatim_text(cell: str) -> str | None:
    """As text, but with 603.0 still the same id as 603."""
    return text(_verbatim(cell))


def _texts(among_numbers: bool, cells: Sequence[str]) -> list[Any]:
    """Cells of a column of codes or words."""
    stripped = map(str.strip, cells)
    filled = ("" if cell.lower() in _NO_NUMBER else cell for cell in stripped) if among_numbers else stripped
    return [None if not cell else _json_or_text(cell) if cell[0] in "[{" else cell for cell in filled]


def _value(decimal_mark: str, among_numbers: bool, cell: str) -> Any:
    """A cell in any other column. NA is a blank only among numbers; among words it may be Namibia."""
    cell = cell.strip()
    if len(cell) <= 5 and cell.lower() in _WORDS:
        return _WORDS[cell.lower()]
    plain = cell if cell.isascii() else cell.translate(_ASCII)
    plain = _LEADING_MARK.sub(r"\g<1>0", plain)
    is_bare = _NUMBER.fullmatch(plain)
    may_have_marks = (decimal_mark == "," or not is_bare) and not plain.startswith("+") and " " not in plain
    if may_have_marks and _GROUPED[decimal_mark].fullmatch(plain):
        digits = re.sub(rf"[^-+\deE{decimal_mark}]", "", plain).replace(",", ".")
        if _NUMBER.fullmatch(digits):
            return msgspec.Raw(digits.encode())
    if is_bare:
        return msgspec.Raw(plain.encode())
    if cell[0] in "[{":
        return _json_or_text(cell)
    return None if among_numbers and plain.lower() in _NO_NUMBER else cell


def _json_or_text(cell: str) -> Any:
    with suppress(RecordError):
        return parse(b'{"cell":%b}' % cell.encode())[0]["cell"]
    return cell
