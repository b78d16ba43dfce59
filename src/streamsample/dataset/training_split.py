"""Reads a table's training rows and their weights, and appends new training rows."""

import numpy as np
import pandas as pd

from streamsample.core.rows import PHASE, SOURCE, SPLIT, TRAIN, WEIGHT
from streamsample.core.values import Floats, for_message, to_floats
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError


def training_rows(data: Dataset) -> pd.DataFrame:
    """Returns the labelled rows of the training split, indexed by their row numbers in the table."""
    if PHASE in data.frame:
        raise InputError("two_phase should be the last step")
    rows = data.frame[data.is_training & data.is_labelled]
    if rows.empty:
        raise InputError(f'no row has both a label and {SPLIT} = "{TRAIN}"')
    return rows


def weights_of(rows: pd.DataFrame) -> Floats:
    """Returns each row's sample weight, which is 1 where none is given."""
    if WEIGHT not in rows:
        return np.ones(len(rows))
    weights = to_floats(rows[WEIGHT].fillna(1).tolist())
    is_positive = weights > 0
    if not is_positive.all():
        first_invalid = rows[WEIGHT][~is_positive].tolist()[0]
        raise InputError(f"{WEIGHT} = {for_message(first_invalid)} is not a positive number")
    return weights


def with_rows(data: Dataset, made: pd.DataFrame, source: str) -> Dataset:
    """Returns the table with the rows of `made` appended to its training split, and marked with their `source`."""
    if made.empty:
        return data
    old_rows = data.frame
    new_rows = made.assign(**{SOURCE: source})
    if SPLIT in old_rows:
        new_rows[SPLIT] = TRAIN
    if WEIGHT in old_rows and WEIGHT not in new_rows:
        new_rows[WEIGHT] = 1.0
    if WEIGHT in new_rows and WEIGHT not in old_rows:
        old_rows = old_rows.assign(**{WEIGHT: 1.0})
    # Where the types differ pandas would convert the old values, so that a held-out 3 might become 3.0.
    mismatched = [name for name in old_rows if name not in new_rows or new_rows[name].dtype != old_rows[name].dtype]
    return data.with_frame(old_rows.astype(dict.fromkeys(mismatched, object)), new_rows)
