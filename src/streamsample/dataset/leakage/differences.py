"""Measures how much two runs of a training function differ, in their scores or their prepared features."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from streamsample.core.values import Floats

ROUNDING_ERROR = 1e-9  # A difference up to this size counts as none.


def difference(first: Any, second: Any) -> float:
    """Returns how far two frames or matrices are apart, from 0 to 1: the mean relative difference of their columns.

    A sparse matrix is compared as a whole.
    """
    if np.shape(first) != np.shape(second):
        return 1.0
    if sparse.issparse(first):
        return _relative_difference(first, second)
    return float(np.mean(_column_differences(pd.DataFrame(first), pd.DataFrame(second)) or [0]))


def changed_columns(first: Any, second: Any) -> list[str]:
    """Returns the names of the columns that differ, or none unless the two are frames of one shape."""
    if not isinstance(first, pd.DataFrame) or first.shape != second.shape:
        return []
    differences = zip(first, _column_differences(first, second), strict=True)
    return [name for name, size in differences if size > ROUNDING_ERROR and isinstance(name, str)]


def _column_differences(first: pd.DataFrame, second: pd.DataFrame) -> list[float]:
    """Returns the relative difference of each numeric column, and the share of unequal cells of any other."""
    differences = []
    for (_, left), (_, right) in zip(first.items(), second.items(), strict=True):
        if left.dtype.kind in "biuf" and right.dtype.kind in "biuf":
            differences.append(_relative_difference(_finite(left), _finite(right)))
        else:
            is_unequal = left.astype(object).map(str).to_numpy() != right.astype(object).map(str).to_numpy()
            differences.append(float(np.mean(is_unequal)))
    return differences


def _finite(column: "pd.Series[Any]") -> Floats:
    return np.nan_to_num(column.to_numpy(np.float64, na_value=np.nan), posinf=0, neginf=0)


def _relative_difference(first: Any, second: Any) -> float:
    magnitude = (abs(first) + abs(second)).sum()
    return float(abs(first - second).sum() / (magnitude or 1))
