"""Train, validation and test splits that go forward in time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

from streamsample.core.rows import SPLITS, TEST, TRAIN
from streamsample.core.times import format_duration
from streamsample.errors import InputError

# The reasons for which a row is left out of every split.
IN_GAP = "in_a_gap"
ENTITY_SEEN = "entity_in_an_earlier_split"


class Splitter:
    """Assigns rows to splits, one row at a time and in time order.

    `rows` is how many there are, and `time_at(n)` gives the time of the nth in time order. Rows within `gap` before the
    start of a later split are left out.
    """

    def __init__(self, shares: Sequence[float], rows: int, time_at: Callable[[int], float], gap: int = 0) -> None:
        if len(shares) not in (2, 3) or not all(0 < share < float("inf") for share in shares):
            raise InputError("a split takes two or three shares above zero, such as 80 20 or 70 15 15")
        self.names = SPLITS if len(shares) == 3 else (TRAIN, TEST)
        self.starts: list[float] = []  # When each split after the first begins.
        if rows:
            for earlier_shares in accumulate(shares[:-1]):
                first_row = min(rows - 1, round(rows * earlier_shares / sum(shares)))
                self.starts.append(time_at(first_row))
        self.counts: Counter[str] = Counter()  # Rows by split, or by the reason for leaving them out.
        self._gap = gap
        self._split_by_entity_hash: dict[int, int] = {}

    def end(self, time: float) -> float | None:
        """Returns when the split that covers `time` ends, or None for the last split."""
        index = bisect_right(self.starts, time)
        return self.starts[index] if index < len(self.starts) else None

    def assign(self, time: float, entity: Hashable | None = None) -> str | None:
        """Counts the next row and returns its split, or None if it is left out.

        An entity belongs to the first split that has it, and its rows in later splits are left out.
        """
        index = bisect_right(self.starts, time)
        if index < len(self.starts) and time + self._gap >= self.starts[index]:
            outcome = IN_GAP
        elif entity is not None and self._split_by_entity_hash.setdefault(hash(entity), index) != index:
            outcome = ENTITY_SEEN
        else:
            outcome = self.names[index]
        self.counts[outcome] += 1
        return outcome if outcome in self.names else None

    def refuse_empty(self) -> None:
        """Raises an InputError if a split has got no rows. Call it after the last row."""
        empty = [name for name in self.names if not self.counts[name]]
        if not empty:
            return
        message = f"the {empty[0]} split would be empty: there are {self.counts.total():,} rows"
        if self.counts[IN_GAP]:
            message += f", {self.counts[IN_GAP]:,} in the gaps of {format_duration(self._gap)}"
        if self.counts[ENTITY_SEEN]:
            message += f", {self.counts[ENTITY_SEEN]:,} of entities in an earlier split"
        raise InputError(message)
