"""Tables and counts as text."""

from collections.abc import Mapping, Sequence

_MOST_ROWS = 50


def tally(counts: Mapping[str, int]) -> str:
    ordered = sorted(counts.items(), key=lambda item: -item[1])
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in ordered) or "none"


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column may hold any text of the user's."""
    rows = [["".join(c if c.isprintable() else " " for c in row[0][:60]), *row[1:]] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    shown = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows[: _MOST_ROWS + 1]]
    return shown + ([f"  and {len(rows) - len(shown):,} more; see --json"] if len(rows) > len(shown) else [])
