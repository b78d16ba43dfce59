"""Reads tab-separated rows. Some programs quote their cells as in CSV; to others, a quote is an ordinary character."""

import csv
from collections import deque
from collections.abc import Iterator


def is_record(cells: list[str], header: list[str]) -> bool:
    """Returns whether a row is neither empty nor a repeat of the header."""
    return cells != header and bool("".join(cells).strip())


class TsvReader:
    """A strict `csv.reader`, except that a line whose quotes are not CSV quoting is split at its tabs.

    Each row is judged on its own, so that a file's earlier rows stay the same when it grows. The first `quoted_rows`
    records are read as CSV, whatever their quotes.
    """

    def __init__(self, lines: Iterator[str], header: list[str], quoted_rows: int) -> None:
        self.line_num = 0  # as in `csv.reader`: the number of lines read so far
        self._lines = _RewindableLines(lines)
        self._header = header
        self._quoted_rows_left = quoted_rows
        self._csv_reader = csv.reader(self._lines, delimiter="\t", skipinitialspace=True, strict=True)

    def __iter__(self) -> "TsvReader":
        return self

    def __next__(self) -> list[str]:
        row_lines = self._lines.consumed
        row_lines.clear()
        try:
            cells = next(self._csv_reader)
        except csv.Error:
            if self._quoted_rows_left or self._ends_within_quoted_cell():
                raise
            return self._split_first_line()
        if self._quoted_rows_left:
            if is_record(cells, self._header):
                self._quoted_rows_left -= 1
        elif self._has_paired_stray_quotes(cells):
            return self._split_first_line()
        self.line_num += len(row_lines)
        return cells

    def _has_paired_stray_quotes(self, cells: list[str]) -> bool:
        """Returns whether the quotes enclose cells of lines that are full rows as they stand."""
        row_lines = self._lines.consumed
        if len(row_lines) == 1 and len(cells) >= len(self._header):
            return False
        return row_lines[0].count("\t") == row_lines[-1].count("\t") == len(self._header) - 1

    def _ends_within_quoted_cell(self) -> bool:
        """Returns whether the file ends in a quoted cell of several lines. Lines without tabs cannot be rows."""
        later_lines = [line for line in self._lines.consumed[1:] if line.strip()]
        return self._lines.is_at_end and bool(later_lines) and not any("\t" in line for line in later_lines)

    def _split_first_line(self) -> list[str]:
        """Returns the row's first line, split at its tabs. Its other lines will be read again."""
        first_line, *later_lines = self._lines.consumed
        self._lines.put_back(later_lines)
        self.line_num += 1
        return first_line.rstrip("\r\n").split("\t")


class _RewindableLines:
    """An iterator of lines that records those it has yielded, and can take them back."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.consumed: list[str] = []
        self.is_at_end = False
        self._lines = lines
        self._put_back: deque[str] = deque()

    def __iter__(self) -> "_RewindableLines":
        return self

    def __next__(self) -> str:
        line = self._put_back.popleft() if self._put_back else next(self._lines, "")
        self.is_at_end = not line
        if self.is_at_end:
            raise StopIteration
        self.consumed.append(line)
        return line

    def put_back(self, lines: list[str]) -> None:
        self._put_back.extendleft(reversed(lines))
