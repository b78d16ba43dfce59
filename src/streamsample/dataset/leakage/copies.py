"""Rows that were copied from one split to another, as opposed to rows that repeat by nature."""

import numpy as np
import pandas as pd
from scipy import stats

from streamsample.dataset.encoding import Kind
from streamsample.dataset.leakage.columns import codes
from streamsample.dataset.leakage.splits import Split
from streamsample.dataset.leakage.verdict import ALARM, Check, Leak, some
from streamsample.dataset.table import Dataset

_NAME, _FEWEST_ROWS, _NEARLY_ALL = "shared rows", 100, 0.9


def shared_rows(data: Dataset, kinds: dict[str, Kind], split: Split) -> Check:
    if not split.is_users:
        return Check(_NAME, "skipped", "the table has no split of its own")
    rows, sizes = np.concatenate(list(split.parts.values())), np.array([len(own) for own in split.parts.values()])
    table = pd.DataFrame({name: codes(data.frame[name], kind) for name, kind in kinds.items()}).iloc[rows]
    twins = table.assign(**{data.label: data.targets[rows]}).groupby([*kinds, data.label]).ngroup().to_numpy()
    part = pd.Series(np.repeat(np.arange(len(sizes)), sizes))
    parts = part.groupby(twins)
    shared = rows[part > parts.transform("min")]
    found = f"{len(shared):,} of {sizes[1:].sum():,} held-out rows are also in an earlier split"

    # Of rows that occur just twice, a random split parts a known share, and a split by time or entity fewer.
    is_parted = (parts.nunique() > 1)[parts.size() == 2]
    by_chance = stats.binom.sf(is_parted.sum() - 1, len(is_parted), 1 - ((sizes / len(rows)) ** 2).sum())
    # Two columns that each tell nearly all rows apart do not both repeat by nature.
    precise = [name for name in kinds if kinds[name] != "text" and table[name].nunique() >= _NEARLY_ALL * parts.ngroups]
    is_copied = len(shared) and (by_chance < ALARM or (len(precise) > 1 and parts.ngroups >= _FEWEST_ROWS))
    return Check.of(
        _NAME,
        [Leak("shared_rows", None, found, some(np.sort(shared)))] if is_copied else [],
        "remove the copies, and split before any oversampling",
        found + (", as rows that repeat by nature would be" if len(shared) else ""),
    )
