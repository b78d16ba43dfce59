"""Builds new rows from existing ones, by interpolating, adding noise or rewriting text.

The new rows have raw values, like the table's own, and not encoded ones.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from streamsample.core.values import Floats, Ints, to_floats
from streamsample.dataset.encoding import kind_of
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError


def numeric_features(data: Dataset, rows: pd.DataFrame) -> dict[str, Floats]:
    """Returns a matrix for each feature that holds numbers or vectors, with NaN for a cell that holds neither."""
    matrices = {}
    for name in data.features:
        kind = kind_of(rows[name], data.categorical)
        cells = rows[name].tolist()
        if kind == "vector":
            width = max(map(len, rows[name].dropna()))
            vectors = [cell if isinstance(cell, list) and len(cell) == width else [None] * width for cell in cells]
            matrices[name] = np.array(vectors, np.float64)
        elif kind == "number":
            matrices[name] = to_floats([cell if _is_quantity(cell) else None for cell in cells])[:, None]
    return {name: matrix for name, matrix in matrices.items() if np.isfinite(matrix).any()}


def _is_quantity(cell: Any) -> bool:
    """Returns whether a cell is a number, other than a boolean or an id that a float cannot hold exactly."""
    return type(cell) is float or (type(cell) is int and abs(cell) < 2**53)


def interpolate(data: Dataset, rows: pd.DataFrame, starts: Ints, ends: Ints, fractions: Floats) -> pd.DataFrame:
    """Returns rows that lie `fractions` of the way from the rows at positions `starts` to those at `ends`.

    A value that cannot be interpolated is taken from the start row.
    """

    def between(values: Floats) -> Floats:
        return values[starts] + fractions[:, None] * (values[ends] - values[starts])

    return _copy_with_new_numbers(data, rows, starts, between)


def add_noise(
    data: Dataset, rows: pd.DataFrame, positions: Ints, size: float, rng: np.random.Generator
) -> pd.DataFrame:
    """Returns copies of the rows at `positions`, with Gaussian noise of `size` standard deviations on their numbers."""

    def with_noise(values: Floats) -> Floats:
        noisy = rng.normal(values[positions], size * np.nanstd(values, axis=0))
        # Keep to the observed range, so that an age, say, does not turn negative.
        return noisy.clip(np.nanmin(values, axis=0), np.nanmax(values, axis=0))

    return _copy_with_new_numbers(data, rows, positions, with_noise)


def _copy_with_new_numbers(
    data: Dataset, rows: pd.DataFrame, positions: Ints, transform: Callable[[Floats], Floats]
) -> pd.DataFrame:
    """Returns copies of the rows at `positions`, with their numbers and vectors replaced.

    `transform` takes one feature's matrix for all `rows`, and returns its matrix for the copies. A cell keeps its value
    where the result has a NaN. A feature of whole numbers stays whole.
    """
    copies = rows.iloc[positions].reset_index(drop=True)
    matrices = numeric_features(data, rows)
    if not matrices:
        raise InputError("no feature holds numbers or vectors; for text, see oversample, swap_words and perturb")
    for name, values in matrices.items():
        new_values = transform(values)
        is_whole = not np.nan_to_num(values % 1).any()
        cells = copies[name].tolist()
        for row in np.flatnonzero(np.isfinite(new_values).all(axis=1)):
            entries = [round(entry) if is_whole else entry for entry in new_values[row].tolist()]
            cells[row] = entries if isinstance(cells[row], list) else entries[0]
        copies[name] = pd.Series(cells, dtype=rows[name].dtype)
    return copies


def text_columns(data: Dataset, rows: pd.DataFrame, column: str | None) -> list[str]:
    """Returns the column that the user named, or else every feature that holds free text."""
    if column:
        return [str(data.column(column).name)]
    return [name for name in data.features if kind_of(rows[name], data.categorical) == "text"]


def substitute(cells: Iterable[Any], pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str]) -> list[Any]:
    """Replaces every match of `pattern` in the cells that hold text. Other cells are returned unchanged."""
    return [pattern.sub(replace, cell) if isinstance(cell, str) else cell for cell in cells]
