"""Formats tables and counts for the terminal."""

from collections.abc import Mapping, Sequence

_MAX_ROWS = 50  # below the heading
_MAX_NAME_LENGTH = 60


def tally(counts: Mapping[str, int]) -> str:
    """Returns the counts on one line, the largest first.

    >>> tally({"too_late": 2, "scored": 1500})
    '1,500 scored, 2 too late'
    """
    largest_first = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in largest_first) or "none"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Returns the rows as indented lines with aligned columns. A long table is cut short.

    The first column may hold any text of the user's, so it is made safe to print.
    """
    rows = [[_printable(name), *cells] for name, *cells in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows[: _MAX_ROWS + 1]]
    if len(rows) > len(lines):
        lines.append(f"  and {len(rows) - len(lines):,} more; see --json")
    return lines


def _printable(name: str) -> str:
    return "".join(character if character.isprintable() else " " for character in name[:_MAX_NAME_LENGTH])
