"""Finds rows that were copied from one split to another, and tells them from rows that repeat by nature."""

import numpy as np
import pandas as pd
from scipy import stats

from streamsample.dataset.encoding import Kind
from streamsample.dataset.leakage.columns import ordinal_codes
from streamsample.dataset.leakage.splits import Split
from streamsample.dataset.leakage.verdict import FALSE_ALARM_RATE, Check, Leak, first_rows
from streamsample.dataset.table import Dataset

_MIN_DISTINCT_ROWS = 100
_NEARLY_UNIQUE = 0.9  # A column's distinct values, as a share of the distinct rows.


def check_shared_rows(data: Dataset, kinds: dict[str, Kind], split: Split) -> Check:
    """Checks that no held-out row is a copy, in features and label, of a row in an earlier split."""
    name = "shared rows"
    if not split.is_from_table:
        return Check(name, "skipped", "the table has no split of its own")
    rows = np.concatenate(list(split.parts.values()))
    part_sizes = np.array([len(part) for part in split.parts.values()])
    part_of_row = pd.Series(np.repeat(np.arange(len(part_sizes)), part_sizes))

    # Equal rows form a group.
    codes = pd.DataFrame({column: ordinal_codes(data.frame[column], kind) for column, kind in kinds.items()}).iloc[rows]
    group_of_row = codes.assign(**{data.label: data.targets[rows]}).groupby([*kinds, data.label]).ngroup().to_numpy()
    parts_by_group = part_of_row.groupby(group_of_row)
    shared_rows = rows[part_of_row > parts_by_group.transform("min")]
    finding = f"{len(shared_rows):,} of {part_sizes[1:].sum():,} held-out rows are also in an earlier split"
    if not len(shared_rows):
        return Check(name, "no leak", finding)

    # Of the rows that occur just twice, a random split separates a known share, and a split by time or entity fewer.
    is_pair_separated = (parts_by_group.nunique() > 1)[parts_by_group.size() == 2]
    separation_rate = 1 - ((part_sizes / len(rows)) ** 2).sum()
    p_value = stats.binom.sf(is_pair_separated.sum() - 1, len(is_pair_separated), separation_rate)

    # Two columns that each tell nearly all rows apart do not both repeat by nature.
    distinct_rows = parts_by_group.ngroups
    nearly_unique_columns = [
        column
        for column, kind in kinds.items()
        if kind != "text" and codes[column].nunique() >= _NEARLY_UNIQUE * distinct_rows
    ]
    cannot_repeat = len(nearly_unique_columns) > 1 and distinct_rows >= _MIN_DISTINCT_ROWS

    if p_value < FALSE_ALARM_RATE or cannot_repeat:
        leak = Leak("shared_rows", None, finding, first_rows(np.sort(shared_rows)))
        return Check(name, "leak", finding, "remove the copies, and split before any oversampling", [leak])
    return Check(name, "no leak", f"{finding}, as rows that repeat by nature would be")
