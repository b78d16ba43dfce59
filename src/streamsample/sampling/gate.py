"""Stops, in the worker, the events that can no longer enter a reservoir."""

import math
from collections import defaultdict
from itertools import repeat

import numpy as np

from streamsample.sampling.design import Draw
from streamsample.sampling.reservoir import SHARED, Cell, Entry

Offers = dict[Cell, list[Entry]]
_MAX_CACHED = 200_000


class Gate:
    """Thresholds only ever fall, so stale ones let more through than needed, never less."""

    def __init__(self, capacity: int, max_strata: int, kept_for: int | None = None) -> None:
        self.capacity, self.max_strata, self.kept_for = capacity, max_strata, kept_for
        self.forget()

    def forget(self) -> None:
        self._thresholds: dict[Cell, float] = {}
        self._last_strata: dict[int, int] = {}
        self._newest_window: int | None = None

    def learn(self, cell: Cell, threshold: float, last_stratum: int = SHARED) -> None:
        """`last_stratum` is the highest hash that keeps a reservoir of its own in the cell's window."""
        if len(self._thresholds) > _MAX_CACHED:
            self.forget()
        self._thresholds[cell] = threshold
        self._newest_window = max(cell[0], cell[0] if self._newest_window is None else self._newest_window)
        if last_stratum != SHARED:
            self._last_strata[cell[0]] = last_stratum

    def oldest_window(self, *windows: int) -> int | None:
        """The earliest start that retention allows, given these windows and those seen before."""
        seen = [*windows, *([] if self._newest_window is None else [self._newest_window])]
        return max(seen) - self.kept_for + 1 if self.kept_for and seen else None

    def cells(self, draw: Draw) -> list[Cell]:
        cells, last = draw.cells(), self._last_strata
        return [(w, s if s <= last.get(w, SHARED) else SHARED) for w, s in cells] if last else cells

    def admit(self, draw: Draw) -> Offers:
        """Per cell, the entries that could be kept or become its threshold."""
        if not len(draw.batch):
            return {}
        cells = self.cells(draw)
        thresholds = np.fromiter(map(self._thresholds.get, cells, repeat(math.inf)), np.float64, len(cells))
        hopeful = draw.keys < thresholds
        if (oldest := self.oldest_window(int(draw.windows.max()))) is not None:
            hopeful &= draw.windows >= oldest
        rows = np.flatnonzero(hopeful)
        offers: Offers = defaultdict(list)
        taken: dict[Cell, set[str]] = defaultdict(set)
        for row in rows[np.argsort(draw.keys[rows])].tolist():
            ids = taken[cells[row]]
            if len(ids) <= self.capacity:
                ids.add(draw.batch.ids[row])
                offers[cells[row]].append(draw.entry(row))
        return offers
