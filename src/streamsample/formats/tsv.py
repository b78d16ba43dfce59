"""Tab-separated rows. Some programs quote their cells as in CSV; to others, a quote is a character like any other."""

import csv
from collections import deque
from collections.abc import Iterator


def is_record(cells: list[str], header: list[str]) -> bool:
    """Whether a row is neither empty nor the header again."""
    return cells != header and bool("".join(cells).strip())


class TsvReader:
    """A strict `csv.reader`, except that a line whose quotes are not CSV quoting is split at its tabs.

    Each row is judged on its own, so that a file's earlier rows stay the same when it grows.
    """

    def __init__(self, lines: Iterator[str], header: list[str], quoted_rows: int) -> None:
        self.line_num = 0
        self._lines = _Lookahead(lines)
        self._header = header
        self._quoted_rows = quoted_rows  # how many more rows are read as CSV, whatever their quotes
        self._reader = csv.reader(self._lines, delimiter="\t", skipinitialspace=True, strict=True)

    def __iter__(self) -> "TsvReader":
        return self

    def __next__(self) -> list[str]:
        taken = self._lines.taken
        taken.clear()
        try:
            cells = next(self._reader)
        except csv.Error:
            if self._quoted_rows or self._is_cut_short():
                raise
            return self._split_first_line()
        if self._quoted_rows:
            self._quoted_rows -= is_record(cells, self._header)
        elif self._has_swallowed(cells):
            return self._split_first_line()
        self.line_num += len(taken)
        return cells

    def _has_swallowed(self, cells: list[str]) -> bool:
        """Whether two stray quotes have paired up, and enclosed cells of lines that are full rows as they stand."""
        taken = self._lines.taken
        if len(taken) == 1 and len(cells) >= len(self._header):
            return False
        return taken[0].count("\t") == taken[-1].count("\t") == len(self._header) - 1

    def _is_cut_short(self) -> bool:
        """Whether the file ends within a quoted cell of several lines, which cannot be rows since they have no tabs."""
        later_lines = [line for line in self._lines.taken[1:] if line.strip()]
        return self._lines.is_at_end and bool(later_lines) and not any("\t" in line for line in later_lines)

    def _split_first_line(self) -> list[str]:
        first, *later_lines = self._lines.taken
        self._lines.put_back(later_lines)
        self.line_num += 1
        return first.rstrip("\r\n").split("\t")


class _Lookahead:
    """An iterator of lines that records those it gives, and can take them back."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.taken: list[str] = []
        self.is_at_end = False
        self._lines = lines
        self._returned: deque[str] = deque()

    def __iter__(self) -> "_Lookahead":
        return self

    def __next__(self) -> str:
        line = self._returned.popleft() if self._returned else next(self._lines, "")
        self.is_at_end = not line
        if self.is_at_end:
            raise StopIteration
        self.taken.append(line)
        return line

    def put_back(self, lines: list[str]) -> None:
        self._returned.extendleft(reversed(lines))
