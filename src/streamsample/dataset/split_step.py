"""The step `split`, which divides any table as `export --split` divides a task's rows."""

from collections.abc import Sequence

import numpy as np

from streamsample.config.base import read_duration
from streamsample.core.rows import SPLIT
from streamsample.core.values import Floats
from streamsample.dataset.encoding import as_text
from streamsample.dataset.splits import Splitter
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError
from streamsample.formats.reading import row_name


def split(
    data: Dataset,
    shares: Sequence[float] = (70, 15, 15),
    time: str | None = None,
    gap: str | None = None,
    entity: str | None = None,
    seed: int = 0,
) -> Dataset:
    """Adds the column `split`, and drops the rows that lie in a gap or whose entity is in an earlier split.

    The splits go forward by the column `time`, which an export need not name. Without times they are random, and each
    entity's rows stay together.
    """
    entities = as_text(data.column(entity)) if entity else [""] * len(data)
    time_column = time or data.export_time_column
    if time_column:
        times = data.times(time_column)
        is_missing = np.isnan(times)
        if is_missing.any():
            raise InputError(f'{row_name(int(is_missing.argmax()))} has no "{time_column}" to split it by')
    elif gap:
        raise InputError("a gap needs the column of times: split(time=..., gap=...)")
    else:
        times = _random_times(entities, seed)

    order = np.argsort(times, kind="stable")
    splitter = Splitter(shares, len(data), times[order].item, read_duration("gap", gap) or 0)
    split_names = np.empty(len(data), object)
    split_names[order] = [splitter.assign(times.item(row), entities[row] or None) for row in order.tolist()]
    splitter.refuse_empty()
    return data.with_frame(data.frame.assign(**{SPLIT: split_names}).dropna(subset=SPLIT))


def _random_times(entities: list[str], seed: int) -> Floats:
    """Returns a made-up time for each row. The rows of an entity share one, and a row with no entity has its own."""
    group_keys = [entity or f"\0{row}" for row, entity in enumerate(entities)]
    _, groups = np.unique(group_keys, return_inverse=True)
    return np.random.default_rng(seed).permutation(len(entities))[groups].astype(np.float64)
