"""Infers each CSV column's type and decimal mark from all of its cells."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from itertools import filterfalse
from typing import Any

from streamsample.formats.csv_cells import (
    LOCAL_NUMBER,
    TO_ASCII,
    USUAL_CODE,
    WHOLE_NUMBER,
    cell_kind,
    json_numbers,
    text_values,
    typed_value,
    verbatim_text,
    verbatim_value,
)

ColumnReader = Callable[[Sequence[str]], Iterable[Any]]  # converts some of a column's cells to their values

log = logging.getLogger(__name__)
_WORD_KINDS = ("word", "other_code", "formatted_number")
_MIN_CODES_PER_NUMBER = 0.01  # fewer codes than this are taken for typos in a column of numbers
_CACHED_CELLS = 2**16

# The fast paths. Each pattern matches many cells at once, with a line end after each.
_JSON_NUMBER_LINES = re.compile(
    r"(?:-?+(?:0|[1-9]\d{0,14}+)(?:\.\d++(?:[eE][-+]?\d\d?+)?+|[eE][-+]\d\d?+)?+\n)*+", re.ASCII
)
_TEXT_LINES_BY_KIND = {
    "other_code": re.compile(rf"(?:(?:{USUAL_CODE})\n)++"),
    "word": re.compile(r"(?:[A-Za-z]++[-_ @.][A-Za-z].*+\n)++"),
}
# Finds the lines whose point must be a decimal mark: 1.5, but not 1.234.
_DECIMAL_POINT_LINE = re.compile(r"^(?!-?[1-9]\d{0,2}\.\d{3}$)-?\d++\..+", re.ASCII | re.MULTILINE)


class ColumnProfile:
    """Counts the kinds of cell in a whole column, which decide how each cell is converted."""

    def __init__(self, is_verbatim: bool) -> None:
        self.is_verbatim = is_verbatim  # the column holds ids or categories
        self.kinds: Counter[str] = Counter()  # see `cell_kind`
        self.decimal_marks: Counter[str] = Counter()  # of the numbers that can be read one way only, such as 1,5
        self.is_all_json_numbers = True  # or empty cells
        self.is_all_whole_numbers = True  # or booleans, or empty cells; tracked for verbatim columns only
        self._number_lengths: set[int] = set()
        self._some_words: set[str] = set()  # just enough to tell whether there are several

    def add(self, cells: Sequence[str]) -> None:
        """Counts some more of the column's cells."""
        if self.is_verbatim and self.is_all_whole_numbers:
            other_cells = filterfalse(WHOLE_NUMBER.fullmatch, cells)
            self.is_all_whole_numbers = not any(isinstance(verbatim_value(cell), str) for cell in other_cells)

        filled = list(filter(None, cells))
        lines = "\n".join([*filled, ""])
        has_line_per_cell = lines.count("\n") == len(filled)
        if has_line_per_cell and _JSON_NUMBER_LINES.fullmatch(lines):
            self.kinds["number"] += len(filled)
            if "." in lines:
                self.decimal_marks["."] += len(_DECIMAL_POINT_LINE.findall(lines))
            self._number_lengths.update(map(len, filled))
            return

        self.is_all_json_numbers = False
        for kind, pattern in _TEXT_LINES_BY_KIND.items():
            if has_line_per_cell and pattern.fullmatch(lines):
                self.kinds[kind] += len(filled)
                if len(self._some_words) < 2:
                    self._some_words.update(filled)
                return

        for cell, count in Counter(filled).items():
            self._add_cell(cell.strip(), count)

    def _add_cell(self, cell: str, count: int) -> None:
        if not cell.isascii():
            cell = cell.translate(TO_ASCII)
        kind = cell_kind(cell)
        self.kinds[kind] += count
        if kind in ("number", "digits_code"):
            self._number_lengths.add(len(cell))
        if kind == "number":
            possible_marks = [mark for mark, pattern in LOCAL_NUMBER.items() if pattern.fullmatch(cell)]
            if len(possible_marks) == 1:
                self.decimal_marks[possible_marks[0]] += count
        elif kind in _WORD_KINDS and len(self._some_words) < 2:
            self._some_words.add(cell)

    @property
    def word_count(self) -> int:
        return sum(self.kinds[kind] for kind in _WORD_KINDS)

    @property
    def is_mostly_numbers(self) -> bool:
        """Whether words are fewer than the cells with digits only, booleans and JSON."""
        return self.word_count < self.kinds["number"] + self.kinds["digits_code"] + self.kinds["boolean_or_json"]

    @property
    def is_text(self) -> bool:
        """Whether the column holds codes or words, so that a cell such as 10115 or 12e34 only looks like a number."""
        code_count = self.kinds["digits_code"] + self.kinds["other_code"]
        if code_count and code_count >= _MIN_CODES_PER_NUMBER * self.kinds["number"]:
            return True
        if self.kinds["digits_code"] and len(self._number_lengths) == 1:  # codes of a fixed width, such as postcodes
            return True
        # One word alone, however common, is a placeholder for a missing number.
        return len(self._some_words) > 1 and not self.is_mostly_numbers


def column_readers(names: Sequence[str], profiles: Sequence[ColumnProfile], separator: str) -> list[ColumnReader]:
    """Returns, for each column, the function that converts its cells."""
    # A column whose numbers show no decimal mark follows the other columns, unless commas separate the cells.
    file_marks: Counter[str] = Counter()
    if separator != ",":
        for profile in profiles:
            file_marks += profile.decimal_marks
    # Columns share their caches, so that a wide file takes no more memory than a narrow one.
    cached_converters = {
        (mark, is_mostly_numbers): lru_cache(_CACHED_CELLS)(partial(typed_value, mark, is_mostly_numbers))
        for mark in LOCAL_NUMBER
        for is_mostly_numbers in (False, True)
    }
    readers: list[ColumnReader] = []
    for name, profile in zip(names, profiles, strict=True):
        if profile.is_verbatim:
            readers.append(_verbatim_reader(profile))
            continue
        if 2 * profile.kinds["formatted_number"] > profile.word_count:
            problem = "has numbers with a unit, brackets or a trailing minus, which are read as text"
            log.warning('the column "%s" %s; save them as plain numbers', name, problem)
        marks = profile.decimal_marks if profile.decimal_marks.total() else file_marks
        decimal_mark = "," if marks[","] > marks["."] else "."
        if profile.is_text:
            readers.append(partial(text_values, profile.is_mostly_numbers))
        elif profile.is_all_json_numbers and decimal_mark == ".":
            readers.append(json_numbers)
        else:
            readers.append(partial(map, cached_converters[decimal_mark, profile.is_mostly_numbers]))
    return readers


def _verbatim_reader(profile: ColumnProfile) -> ColumnReader:
    """Returns the reader of a column of ids or categories, which holds numbers only if they are all whole."""
    if not profile.is_all_whole_numbers:
        return partial(map, verbatim_text)
    if profile.is_all_json_numbers and not profile.decimal_marks["."]:
        return json_numbers
    return partial(map, verbatim_value)
