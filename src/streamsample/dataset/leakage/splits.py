"""Chooses the training and the held-out rows for a leakage audit."""

from dataclasses import dataclass

import numpy as np

from streamsample.core.rows import SPLIT, SPLITS, TEST, TRAIN
from streamsample.core.values import Floats, Ints, for_message
from streamsample.dataset.encoding import as_text
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_TRAINING_SHARE = 0.75


@dataclass(frozen=True, slots=True)
class Split:
    """The numbers of the labelled rows, divided into parts."""

    parts: dict[str, Ints]  # Training comes first, and no part is empty. Rows are in time order, if times are known.
    description: str
    is_from_table: bool  # False if the audit made the split itself, in which case no leak is blamed on it.


def choose_split(data: Dataset, times: Floats | None, rng: np.random.Generator) -> Split:
    """Returns the table's own split. Without one, it holds out the latest rows, or random ones if `times` is None."""
    rows = np.flatnonzero(data.is_labelled)
    if times is not None:
        rows = rows[np.argsort(times[rows], kind="stable")]
    if SPLIT in data.frame:
        return Split(_parts_from_column(data, rows), f'split by the column "{SPLIT}"', is_from_table=True)

    if times is None:
        if len(rows) < 2:
            raise InputError("fewer than two rows have a label")
        ranks = rng.permutation(len(rows))
        description = "split at random"
    else:
        rows = rows[~np.isnan(times[rows])]
        if len(rows) < 2:
            raise InputError("fewer than two rows have a label and a time")
        ranks = np.arange(len(rows))
        description = "split forward in time"
    is_training = ranks < int(_TRAINING_SHARE * len(rows))
    return Split({TRAIN: rows[is_training], TEST: rows[~is_training]}, description, is_from_table=False)


def _parts_from_column(data: Dataset, rows: Ints) -> dict[str, Ints]:
    split_of_row = np.array([name.strip().casefold() for name in as_text(data.frame[SPLIT])], object)[rows]
    unknown = set(split_of_row) - {*SPLITS, ""}
    if unknown:
        raise InputError(f'the column "{SPLIT}" holds {for_message(min(unknown))}; choices: {", ".join(SPLITS)}')
    parts = {name: rows[split_of_row == name] for name in SPLITS if name in split_of_row}
    if TRAIN not in parts or len(parts) < 2:
        raise InputError(f'the column "{SPLIT}" needs labelled rows in train, and in validation or test')
    return parts
