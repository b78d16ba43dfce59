"""Which rows train, and which test."""

from dataclasses import dataclass

import numpy as np

from streamsample.core.rows import SPLIT, SPLITS
from streamsample.core.values import Floats, Ints, shown
from streamsample.dataset.encoding import as_text
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_TRAINING_SHARE = 0.75


@dataclass(frozen=True, slots=True)
class Split:
    parts: dict[str, Ints]  # each part's labelled rows, in order of time if known; training first, none empty
    how: str
    is_users: bool


def split_of(data: Dataset, times: Floats | None, rng: np.random.Generator) -> Split:
    rows = np.flatnonzero(data.is_labelled)
    if times is not None:
        rows = rows[np.argsort(times[rows], kind="stable")]
    if SPLIT in data.frame:
        return Split(_given(data, rows), f'split by the column "{SPLIT}"', is_users=True)
    if times is not None:
        rows = rows[~np.isnan(times[rows])]
    if len(rows) < 2:
        raise InputError(f"fewer than two rows have a label{'' if times is None else ' and a time'}")
    places = rng.permutation(len(rows)) if times is None else np.arange(len(rows))
    is_early = places < int(_TRAINING_SHARE * len(rows))
    how = "split at random" if times is None else "split forward in time"
    return Split({SPLITS[0]: rows[is_early], SPLITS[-1]: rows[~is_early]}, how, is_users=False)


def _given(data: Dataset, rows: Ints) -> dict[str, Ints]:
    names = np.array([name.strip().casefold() for name in as_text(data.frame[SPLIT])], object)[rows]
    if unknown := set(names) - {*SPLITS, ""}:
        raise InputError(f'the column "{SPLIT}" holds {shown(min(unknown))}; choices: {", ".join(SPLITS)}')
    parts = {name: rows[names == name] for name in SPLITS if name in names}
    if SPLITS[0] not in parts or len(parts) < 2:
        raise InputError(f'the column "{SPLIT}" needs labelled rows in train, and in validation or test')
    return parts
