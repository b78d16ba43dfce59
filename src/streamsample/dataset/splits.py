"""Train, validation and test splits that go forward in time."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate

from streamsample.core.rows import SPLITS, TEST, TRAIN
from streamsample.core.times import span
from streamsample.errors import InputError

IN_GAP, ENTITY_SEEN = "in_a_gap", "entity_in_an_earlier_split"


class Splitter:
    """`time_at(place)` is the time of a row in time order. Rows in the `gap` before a later split are left out."""

    def __init__(self, shares: Sequence[float], rows: int, time_at: Callable[[int], float], gap: int = 0) -> None:
        if len(shares) not in (2, 3) or not all(0 < share < float("inf") for share in shares):
            raise InputError("a split takes two or three shares above zero, such as 80 20 or 70 15 15")
        self.names, self._gap = SPLITS if len(shares) == 3 else (TRAIN, TEST), gap
        places = (min(rows - 1, round(rows * part / sum(shares))) for part in accumulate(shares[:-1]))
        self.starts = list(map(time_at, places)) if rows else []  # of each split but the first
        self.counts: Counter[str] = Counter()
        self._homes: dict[int, int] = {}

    def end(self, time: float) -> float | None:
        """When the next split starts."""
        return self.starts[at] if (at := bisect_right(self.starts, time)) < len(self.starts) else None

    def side(self, time: float, entity: Hashable | None = None) -> str | None:
        """Rows must come in time order. An entity stays in the split that first has it."""
        at = bisect_right(self.starts, time)
        if at < len(self.starts) and time + self._gap >= self.starts[at]:
            fate = IN_GAP
        elif entity is not None and self._homes.setdefault(hash(entity), at) != at:
            fate = ENTITY_SEEN
        else:
            fate = self.names[at]
        self.counts[fate] += 1
        return fate if fate in self.names else None

    def refuse_empty(self) -> None:
        for name in self.names:
            if not self.counts[name]:
                causes = {IN_GAP: f"in the gaps of {span(self._gap)}", ENTITY_SEEN: "of entities in an earlier split"}
                lost = "".join(
                    f", {self.counts[fate]:,} {cause}" for fate, cause in causes.items() if self.counts[fate]
                )
                raise InputError(f"the {name} split would be empty: there are {self.counts.total():,} rows{lost}")
