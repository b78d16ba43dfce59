"""Stops, in the worker, the events that can no longer enter a reservoir."""

import math
from collections import defaultdict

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

    def admit(self, draw: Draw) -> Offers:
        """Per cell, the entries that could be kept or become its threshold."""
        own_cells, places = draw.cells()
        cells = [(w, s if s <= self._last_strata.get(w, SHARED) else SHARED) for w, s in own_cells]
        oldest = self.oldest_window(*(window for window, _ in cells))
        bars = [
            self._thresholds.get(cell, math.inf) if oldest is None or cell[0] >= oldest else -math.inf for cell in cells
        ]
        rows = np.flatnonzero(draw.keys < np.array(bars)[places])
        rows = rows[np.argsort(draw.keys[rows])]
        offers: Offers = defaultdict(list)
        taken: dict[Cell, set[str]] = defaultdict(set)
        for row, place in zip(rows.tolist(), places[rows].tolist(), strict=True):
            ids = taken[cells[place]]
            if len(ids) <= self.capacity:
                ids.add(draw.batch.ids[row])
                offers[cells[place]].append(draw.entry(row))
        return offers
