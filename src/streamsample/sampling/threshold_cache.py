"""Filters out, in the worker, the events that can no longer enter a reservoir, so that few ever reach Redis."""

import math
import secrets
from itertools import islice, pairwise

import numpy as np

from streamsample.core.values import Ints, factorize, run_starts
from streamsample.sampling.design import Draw
from streamsample.sampling.reservoir import OVERFLOW_STRATUM, Cell, Entry

_MAX_CACHED = 200_000


class ThresholdCache:
    """The last known threshold of each reservoir of a sample.

    Thresholds only ever fall, so one that is out of date lets more events through than needed, never fewer. That
    holds unless the store loses writes. So `version` names the last write that the cache was updated from, and the
    next commit requires the store to still have that version under the cache's `name`.
    """

    def __init__(self, capacity: int, max_strata: int, kept_for: int | None = None) -> None:
        self.capacity = capacity  # of one reservoir
        self.max_strata = max_strata
        self.name = secrets.token_hex(8)
        self._kept_for = kept_for  # the retention of windows
        self.forget()

    def forget(self) -> None:
        """Empties the cache, after which it lets every event through."""
        self.version: str | None = None
        self._thresholds: dict[Cell, float] = {}
        self._last_strata: dict[int, int] = {}  # by window
        self._newest_window: int | None = None

    def update(self, cell: Cell, threshold: float, last_stratum: int | None = None) -> None:
        """Notes a reservoir's threshold.

        If the cell's window has more than `max_strata` strata, `last_stratum` is the highest hash that still has a
        reservoir of its own.
        """
        if len(self._thresholds) > _MAX_CACHED:
            self._thresholds.clear()
            self._last_strata.clear()
        window, _ = cell
        self._thresholds[cell] = threshold
        if self._newest_window is None or window > self._newest_window:
            self._newest_window = window
        if last_stratum is not None:
            self._last_strata[window] = last_stratum

    def oldest_window(self, *windows: int) -> int | None:
        """Returns the earliest start that retention allows, given these windows and those seen before.

        None means that there is no limit.
        """
        if self._newest_window is not None:
            windows += (self._newest_window,)
        if not self._kept_for or not windows:
            return None
        return max(windows) - self._kept_for + 1

    def admit(self, draw: Draw) -> dict[Cell, list[Entry]]:
        """Returns, per cell, the entries that could be kept or could become its threshold."""
        # A row competes in its own cell or, if its stratum is past the cap, in its window's overflow cell.
        drawn_cells, drawn_cell_of_row = draw.cells()
        targets, target_of_drawn_cell = factorize(
            [
                (window, stratum if stratum <= self._last_strata.get(window, OVERFLOW_STRATUM) else OVERFLOW_STRATUM)
                for window, stratum in drawn_cells
            ]
        )
        threshold_of_row = np.array(self._thresholds_of(targets))[target_of_drawn_cell][drawn_cell_of_row]
        rows = np.flatnonzero(draw.keys <= threshold_of_row)
        if not len(rows):
            return {}

        # Sort the rows that passed by cell and then by key, and keep the lowest of each cell.
        target_of_row = target_of_drawn_cell[drawn_cell_of_row[rows]]
        order = np.lexsort((draw.keys[rows], target_of_row))
        rows = rows[order]
        target_of_row = target_of_row[order]
        starts = np.flatnonzero(run_starts(target_of_row)).tolist()
        rows_by_cell = {
            targets[target_of_row[start]]: self._lowest(draw, rows[start:stop])
            for start, stop in pairwise([*starts, len(rows)])
        }
        entries = iter(draw.entries(np.concatenate(list(rows_by_cell.values()))))  # one call is quicker than many
        return {cell: list(islice(entries, len(cell_rows))) for cell, cell_rows in rows_by_cell.items()}

    def _thresholds_of(self, cells: list[Cell]) -> list[float]:
        """Returns each cell's threshold. A cell that is not cached admits every key, and one past retention none."""
        oldest = self.oldest_window(*(window for window, _ in cells))
        return [
            self._thresholds.get(cell, math.inf) if oldest is None or cell[0] >= oldest else -math.inf for cell in cells
        ]

    def _lowest(self, draw: Draw, rows: Ints) -> Ints:
        """Returns the first of these rows, sorted by key: enough distinct ids for a reservoir and its threshold."""
        ids_needed = self.capacity + 1
        if len(rows) <= ids_needed:
            return rows
        _, first_of_each_id = np.unique(draw.batch.digests[rows], return_index=True)
        if len(first_of_each_id) <= ids_needed:
            return rows
        return rows[: np.sort(first_of_each_id)[ids_needed]]
