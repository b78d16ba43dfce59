"""Reservoirs: how they are trimmed and merged, and the inclusion probabilities that they give."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from xxhash import xxh3_64_intdigest

# A sample has one reservoir per cell. A cell is the start of a window and the hash of a stratum; either is 0 if the
# sample has none.
Cell = tuple[int, int]
# In each window, the `max_strata` lowest hashes get a reservoir each. All other strata share the one with this hash.
OVERFLOW_STRATUM = 2**64 - 1


class Entry(Struct, array_like=True, gc=False):
    """One event in a reservoir."""

    id: str
    time: int
    key: float
    log_weight: float
    stratum: str | None
    body: bytes  # the event or the labelled row, as JSON

    def rank(self) -> tuple[float, int, int]:
        """Returns what entries are sorted by, lowest first. Time and content decide between records with one id."""
        return self.key, self.time, xxh3_64_intdigest(self.body)


@dataclass(slots=True)
class Reservoir:
    """Holds every offered entry whose key is below `threshold`."""

    entries: list[Entry] = field(default_factory=list)
    threshold: float = math.inf

    def trimmed(self, size: int) -> "Reservoir":
        """Returns a reservoir of the `size` lowest entries, one per id. The next key becomes its threshold."""
        lowest_by_id: dict[str, Entry] = {}
        for entry in sorted(self.entries, key=Entry.rank):
            if entry.key < self.threshold:
                lowest_by_id.setdefault(entry.id, entry)
        ranked = list(lowest_by_id.values())
        threshold = ranked[size].key if len(ranked) > size else self.threshold
        return Reservoir(ranked[:size], threshold)

    def probability(self, entry: Entry) -> float:
        """Returns an entry's inclusion probability, given the other events' draws."""
        return math.exp(min(0.0, entry.log_weight + self.threshold))


Cells = Mapping[Cell, Reservoir]


def merge(parts: Iterable[tuple[Cell, Reservoir]], size: int, max_strata: int) -> dict[Cell, Reservoir]:
    """Returns the reservoirs that one sampler would hold had it seen all that the parts saw, in order of cell."""
    parts = list(parts)
    strata_by_window = defaultdict(set)
    for (window, stratum), _ in parts:
        strata_by_window[window].add(stratum)
    within_cap = {window: set(sorted(strata)[:max_strata]) for window, strata in strata_by_window.items()}

    merged: dict[Cell, Reservoir] = defaultdict(Reservoir)
    for (window, stratum), part in parts:
        reservoir = merged[window, stratum if stratum in within_cap[window] else OVERFLOW_STRATUM]
        reservoir.entries += part.entries
        reservoir.threshold = min(reservoir.threshold, part.threshold)
    return {cell: merged[cell].trimmed(size) for cell in sorted(merged)}


def members(cells: Cells) -> Iterator[tuple[Cell, Entry, float]]:
    """Yields each entry with its cell and its inclusion probability."""
    for cell, reservoir in cells.items():
        for entry in reservoir.entries:
            yield cell, entry, reservoir.probability(entry)
