"""Stops, in the worker, the events that can no longer enter a reservoir."""

import math
import secrets
from itertools import islice, pairwise

import numpy as np

from streamsample.core.values import Ints, coded, run_starts
from streamsample.sampling.design import Draw
from streamsample.sampling.reservoir import SHARED, Cell, Entry

Offers = dict[Cell, list[Entry]]
_MAX_CACHED = 200_000


class ThresholdCache:
    """A cache of thresholds. They only ever fall, so old ones let more through than needed, never less.

    That holds until the store loses writes. `version` names the last write that the cache learned from, so that a
    commit can require the store to still have it.
    """

    def __init__(self, capacity: int, max_strata: int, kept_for: int | None = None) -> None:
        self.capacity, self.max_strata, self.kept_for = capacity, max_strata, kept_for
        self.name = secrets.token_hex(8)
        self.forget()

    def forget(self) -> None:
        self.version: str | None = None
        self._thresholds: dict[Cell, float] = {}
        self._last_strata: dict[int, int] = {}
        self._newest_window: int | None = None

    def learn(self, cell: Cell, threshold: float, last_stratum: int = SHARED) -> None:
        """`last_stratum` is the highest hash that keeps a reservoir of its own in the cell's window."""
        if len(self._thresholds) > _MAX_CACHED:
            self._thresholds.clear()
            self._last_strata.clear()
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
        cells, homes = coded([(w, s if s <= self._last_strata.get(w, SHARED) else SHARED) for w, s in own_cells])
        oldest = self.oldest_window(*(window for window, _ in cells))
        bars = [
            self._thresholds.get(cell, math.inf) if oldest is None or cell[0] >= oldest else -math.inf for cell in cells
        ]
        if not len(rows := np.flatnonzero(draw.keys <= np.array(bars)[homes][places])):
            return {}
        rows = rows[np.lexsort((draw.keys[rows], homes[places[rows]]))]
        starts = np.flatnonzero(run_starts(homes[places[rows]])).tolist()
        groups = [self._lowest(draw, rows[start:stop]) for start, stop in pairwise([*starts, len(rows)])]
        entries = iter(draw.entries(np.concatenate(groups)))
        return {cells[homes[places[group[0]]]]: list(islice(entries, len(group))) for group in groups}

    def _lowest(self, draw: Draw, rows: Ints) -> Ints:
        """Of rows in the order of their keys, as many as have one id more than a reservoir holds."""
        if len(rows) <= self.capacity + 1:
            return rows
        firsts = np.sort(np.unique(draw.batch.digests[rows], return_index=True)[1])
        return rows[: firsts[self.capacity + 1]] if len(firsts) > self.capacity + 1 else rows
