"""Numeric features on one scale."""

import math

import numpy as np

from streamsample.core.values import Floats
from streamsample.learning.features import FeatureTable

_MAX_DEVIATIONS = 5.0
_OFTEN_MISSING = 0.95


class Scaler:
    """Each feature's centre and spread in one table, with the extremes pulled in. Other features are ignored."""

    def __init__(self, table: FeatureTable) -> None:
        self.names = table.names
        scales = [centre_and_spread(column[~np.isnan(column)]) for column in table.numbers.T]
        self._centres, self._spreads = np.array(scales).reshape(-1, 2).T
        # That such a feature is there may tell as much as its value.
        self._gappy = np.flatnonzero(np.isnan(table.numbers).sum(axis=0) > (1 - _OFTEN_MISSING) * len(table.numbers))
        self.width = len(self.names) + len(self._gappy)

    def __call__(self, table: FeatureTable) -> Floats:
        """Deviations from the centre, 0 where missing; then a 1 for each gappy feature that is there."""
        values = table.numbers
        if table.names != self.names:
            places = {name: at for at, name in enumerate(table.names)}
            values = np.column_stack([values, np.full(len(values), np.nan)])[:, [places.get(n, -1) for n in self.names]]
        deviations = ((values - self._centres) / self._spreads).clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        deviations[is_missing := np.isnan(deviations)] = 0
        return np.hstack([deviations, ~is_missing[:, self._gappy]]) if len(self._gappy) else deviations


def centre_and_spread(values: Floats) -> tuple[float, float]:
    ordered = np.sort(values)
    extremes = math.ceil(len(ordered) / 100) if len(ordered) > 4 else 0
    tamed = ordered.clip(ordered[extremes], ordered[-1 - extremes])
    usable = tamed if tamed[0] < tamed[-1] else ordered
    centre = float(usable.mean())
    return centre, (float(usable.std()) if usable[0] < usable[-1] else abs(centre)) or 1.0
