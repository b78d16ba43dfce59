"""Finds crowds of near-identical events, by hashes under which such events collide."""

import math

import numpy as np
from numpy.typing import NDArray

from streamsample.core.values import Ints
from streamsample.learning.features import FeatureTable
from streamsample.learning.scaling import Scaler

BANDS, BUCKETS = 5, 2**14  # a crowd is caught if any one band keeps it in one bucket
_DIRECTIONS, _CELL = 8, 0.4  # numbers are alike if they share a cell, of this many spreads, in that many directions
_MIN_HASHES = 3
_SCALE_LIFE, _SCALE_ROWS = 100_000, 500  # events


class NearDuplicates:
    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**64
        self._odd = (
            np.random.default_rng(self._seed).integers(2**62, size=(2, BANDS, _DIRECTIONS), dtype=np.uint64) * 2 + 1
        )
        self._scaler: Scaler | None = None
        self._scaled_from = self._since_scaled = 0

    def buckets(self, table: FeatureTable) -> Ints:
        """A row per band, and a column per event."""
        codes = self._of_numbers(table) + self._of_tokens(table)
        return ((codes * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) % BUCKETS).astype(np.int64)

    def _of_numbers(self, table: FeatureTable) -> NDArray[np.uint64]:
        count = len(table.numbers)
        self._since_scaled += count
        # New scales move every cell, so they are taken seldom: from a larger batch, or when the old ones are stale.
        if not self._scaler or 2 * self._scaled_from <= min(count, _SCALE_ROWS) or self._since_scaled > _SCALE_LIFE:
            self._scaler, self._scaled_from, self._since_scaled = Scaler(table), count, 0
            rng, width = np.random.default_rng(self._seed), self._scaler.width
            cell = _CELL * min(1, (width or 1) / 4)  # or one or two features would leave too few cells
            self._shifts = rng.random(BANDS * _DIRECTIONS)
            self._directions = rng.normal(size=(width, BANDS * _DIRECTIONS)) / (cell * math.sqrt(width or 1))
        places = self._scaler(table) @ self._directions
        cells = np.floor(np.add(places, self._shifts, out=places), out=places).astype(np.int64).view(np.uint64)
        return np.einsum("nbd,bd->bn", cells.reshape(count, BANDS, _DIRECTIONS), self._odd[0])  # type: ignore[no-any-return]

    def _of_tokens(self, table: FeatureTable) -> NDArray[np.uint64]:
        """Min-hashes: two sets of tokens agree in one as often as they overlap."""
        codes = np.zeros((BANDS, len(table.numbers)), np.uint64)
        if len(table.rows):
            firsts = np.flatnonzero(np.diff(table.rows, prepend=-1))
            hashed = (table.slots.astype(np.uint64) + 1) * self._odd[1, :, :_MIN_HASHES, None]
            codes[:, table.rows[firsts]] = np.minimum.reduceat(hashed, firsts, axis=2).sum(axis=1)
        return codes
