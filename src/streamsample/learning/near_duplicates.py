"""Finds near-duplicate events by locality-sensitive hashing."""

import math

import numpy as np

from streamsample.core.values import Hashes, Ints
from streamsample.learning.features import FeatureTable
from streamsample.learning.scaling import TableScaler

BANDS = 5  # Events count as near-duplicates if they share a bucket in any one band.
BUCKETS = 2**14

# In a band, numbers collide if they fall in the same cell along each of several random projections.
_PROJECTIONS = 8
_CELL_WIDTH = 0.4  # in standard deviations
_MIN_HASHES = 3  # In a band, tokens collide if this many MinHash values agree.

_RESCALE_AFTER = 100_000  # events
_ENOUGH_ROWS_TO_SCALE = 500
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing's multiplier


class NearDuplicates:
    """Hashes events to buckets, so that those with nearly the same features tend to collide."""

    def __init__(self, seed: int) -> None:
        self._seed = seed % 2**64
        rng = np.random.default_rng(self._seed)
        odd_numbers = rng.integers(2**62, size=(2, BANDS, _PROJECTIONS), dtype=np.uint64) * 2 + 1
        self._cell_multipliers = odd_numbers[0]
        self._token_multipliers = odd_numbers[1, :, :_MIN_HASHES, None]
        self._scaler: TableScaler | None = None
        self._scaler_rows = 0  # the size of the batch that the scaler was built from
        self._events_since_scaling = 0

    def buckets(self, table: FeatureTable) -> Ints:
        """Returns each event's bucket in each band: a row per band, and a column per event."""
        hashes = self._hash_numbers(table) + self._hash_tokens(table)
        return ((hashes * _MIXER >> np.uint64(40)) % BUCKETS).astype(np.int64)

    def _hash_numbers(self, table: FeatureTable) -> Hashes:
        row_count = len(table.numbers)
        self._events_since_scaling += row_count
        # New scales move every cell, so they are taken only from a much larger batch, or when the old ones are stale.
        is_much_larger = 2 * self._scaler_rows <= min(row_count, _ENOUGH_ROWS_TO_SCALE)
        if self._scaler is None or is_much_larger or self._events_since_scaling > _RESCALE_AFTER:
            self._scaler = TableScaler(table)
            self._scaler_rows = row_count
            self._events_since_scaling = 0
            self._draw_projections(self._scaler.width)
        projected = self._scaler.transform(table) @ self._projections
        projected += self._shifts
        cells = np.floor(projected, out=projected).astype(np.int64).view(np.uint64)
        hashes: Hashes = np.einsum("nbp,bp->bn", cells.reshape(row_count, BANDS, _PROJECTIONS), self._cell_multipliers)
        return hashes

    def _draw_projections(self, width: int) -> None:
        rng = np.random.default_rng(self._seed)
        cell_width = _CELL_WIDTH * min(1, (width or 1) / 4)  # Otherwise one or two features would give too few cells.
        self._shifts = rng.random(BANDS * _PROJECTIONS)
        self._projections = rng.normal(size=(width, BANDS * _PROJECTIONS)) / (cell_width * math.sqrt(width or 1))

    def _hash_tokens(self, table: FeatureTable) -> Hashes:
        """Sums MinHash values. Two sets of tokens agree in one with a probability equal to their Jaccard similarity."""
        hashes = np.zeros((BANDS, len(table.numbers)), np.uint64)
        if len(table.rows):
            first_tokens = np.flatnonzero(np.diff(table.rows, prepend=-1))
            token_hashes = (table.slots.astype(np.uint64) + 1) * self._token_multipliers
            hashes[:, table.rows[first_tokens]] = np.minimum.reduceat(token_hashes, first_tokens, axis=2).sum(axis=1)
        return hashes
