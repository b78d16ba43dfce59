"""Puts numeric features on one scale, for the online model and for `dataset.encoding`."""

import math

import numpy as np

from streamsample.core.values import Floats, Mask
from streamsample.learning.features import FeatureTable

_MAX_TABLE_DEVIATIONS = 5.0
_USUALLY_PRESENT = 0.95  # of the rows


class Scaler:
    """Standardises each column by the centre and spread of the matrix that it is built from. NaN means missing."""

    def __init__(self, numbers: Floats, max_deviations: float) -> None:
        scales = [centre_and_spread(column[~np.isnan(column)]) for column in numbers.T]
        self._centres, self._spreads = np.array(scales).reshape(-1, 2).T
        self._max_deviations = max_deviations

    def transform(self, numbers: Floats) -> tuple[Floats, Mask]:
        """Returns the clipped deviations from the centres, with 0 for a missing value, and which values are missing."""
        deviations = ((numbers - self._centres) / self._spreads).clip(-self._max_deviations, self._max_deviations)
        is_missing = np.isnan(deviations)
        deviations[is_missing] = 0
        return deviations, is_missing


class TableScaler:
    """Applies a `Scaler` to feature tables, whose columns differ from batch to batch.

    It keeps to the columns of the table that it is built from. `width` is the number of columns that it returns.
    """

    def __init__(self, table: FeatureTable) -> None:
        self._names = table.names
        self._scaler = Scaler(table.numbers, _MAX_TABLE_DEVIATIONS)
        # If a feature is often missing, its presence may tell as much as its value.
        missing_counts = np.isnan(table.numbers).sum(axis=0)
        self._often_missing = np.flatnonzero(missing_counts > (1 - _USUALLY_PRESENT) * len(table.numbers))
        self.width = len(self._names) + len(self._often_missing)

    def transform(self, table: FeatureTable) -> Floats:
        """Returns the scaled features, then a presence indicator for each feature that is often missing."""
        deviations, is_missing = self._scaler.transform(self._aligned(table))
        if not len(self._often_missing):
            return deviations
        return np.hstack([deviations, ~is_missing[:, self._often_missing]])

    def _aligned(self, table: FeatureTable) -> Floats:
        """Returns the table's numbers in this scaler's columns, with NaN in those that the table lacks."""
        if table.names == self._names:
            return table.numbers
        columns = {name: column for column, name in enumerate(table.names)}
        padded = np.column_stack([table.numbers, np.full(len(table.numbers), np.nan)])
        return padded[:, [columns.get(name, -1) for name in self._names]]


def centre_and_spread(values: Floats) -> tuple[float, float]:
    """Returns the mean and the standard deviation, after winsorising 1% at each end. The spread is never 0."""
    if not len(values):
        return 0.0, 1.0
    ordered = np.sort(values)
    tail = math.ceil(len(ordered) / 100) if len(ordered) > 4 else 0
    kept = ordered.clip(ordered[tail], ordered[-1 - tail])
    if kept[0] == kept[-1]:  # All the variation is in the tails.
        kept = ordered
    centre = float(kept.mean())
    spread = float(kept.std()) if kept[0] < kept[-1] else abs(centre)
    return centre, spread or 1.0
