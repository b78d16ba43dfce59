"""The splits of `export`, as a step on any table."""

from collections.abc import Sequence

import numpy as np

from streamsample.config.base import read_duration
from streamsample.core.rows import SPLIT
from streamsample.dataset.encoding import as_text
from streamsample.dataset.splits import Splitter
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError
from streamsample.formats.labelled_table import row_name


def split(
    data: Dataset,
    shares: Sequence[float] = (70, 15, 15),
    time: str | None = None,
    gap: str | None = None,
    entity: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Forward by the column `time`, which in an export is its own; or else at random, a whole entity at a time."""
    entities = as_text(data.column(entity)) if entity else [""] * len(data)
    time = time or data.own_time
    if time:
        if np.isnan(moments := data.times(time)).any():
            raise InputError(f'{row_name(int(np.isnan(moments).argmax()))} has no "{time}" to split it by')
    elif gap:
        raise InputError("a gap needs the column of times: split(time=..., gap=...)")
    else:
        _, groups = np.unique([own or f"\0{row}" for row, own in enumerate(entities)], return_inverse=True)
        moments = np.random.default_rng(seed).permutation(len(data))[groups].astype(np.float64)
    order = np.argsort(moments, kind="stable")
    splitter = Splitter(shares, len(data), moments[order].item, read_duration("gap", gap) or 0)
    sides = np.empty(len(data), object)
    sides[order] = [splitter.side(moments.item(row), entities[row] or None) for row in order.tolist()]
    splitter.refuse_empty()
    return data.with_frame(data.frame.assign(**{SPLIT: sides}).dropna(subset=SPLIT))
