"""Reservoirs as sets of entries: how they merge, shrink and give probabilities."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from msgspec import Struct
from xxhash import xxh3_64_intdigest

Cell = tuple[int, int]  # one reservoir: its window's start and its stratum's hash
SHARED = 2**64 - 1  # stands for every stratum past the cap


class Entry(Struct, array_like=True, gc=False):
    id: str
    time: int
    key: float
    log_weight: float
    stratum: str | None
    body: bytes

    def rank(self) -> tuple[float, int, int]:
        """The lowest ranks are kept. Time and content settle which of two records with one id wins."""
        return self.key, self.time, xxh3_64_intdigest(self.body)


@dataclass(slots=True)
class Reservoir:
    """Holds every offered entry whose key is below `threshold`."""

    entries: list[Entry] = field(default_factory=list)
    threshold: float = math.inf

    def trimmed(self, size: int) -> "Reservoir":
        winners: dict[str, Entry] = {}
        for entry in sorted(self.entries, key=Entry.rank):
            if entry.key < self.threshold:
                winners.setdefault(entry.id, entry)
        ranked = list(winners.values())
        return Reservoir(ranked[:size], ranked[size].key if len(ranked) > size else self.threshold)

    def probability(self, entry: Entry) -> float:
        return math.exp(min(0.0, entry.log_weight + self.threshold))


Cells = Mapping[Cell, Reservoir]


def merge(parts: Iterable[tuple[Cell, Reservoir]], size: int, max_strata: int) -> dict[Cell, Reservoir]:
    """What one sampler would hold had it seen everything that the parts saw."""
    listed = list(parts)
    strata = defaultdict(set)
    for (window, stratum), _ in listed:
        strata[window].add(stratum)
    kept = {window: set(sorted(hashes)[:max_strata]) for window, hashes in strata.items()}
    merged: dict[Cell, Reservoir] = defaultdict(Reservoir)
    for (window, stratum), part in listed:
        whole = merged[window, stratum if stratum in kept[window] else SHARED]
        whole.entries += part.entries
        whole.threshold = min(whole.threshold, part.threshold)
    return {cell: merged[cell].trimmed(size) for cell in sorted(merged)}


def members(cells: Cells) -> Iterator[tuple[Cell, Entry, float]]:
    """Each entry with its cell and its inclusion probability."""
    for cell, reservoir in cells.items():
        for entry in reservoir.entries:
            yield cell, entry, reservoir.probability(entry)
