"""A labelled table, and the one shape that every step on it has."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from streamsample.core.fields import flattened
from streamsample.core.rows import SPLIT, TRAIN
from streamsample.core.times import find_day_order, instant
from streamsample.core.values import Floats, Label, Mask, Record, shown
from streamsample.errors import InputError, RecordError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_table import LabelledTable, row_name
from streamsample.formats.reading import read_records
from streamsample.formats.writing import write_table

Step = Callable[..., "Dataset"]  # takes a Dataset and its own options, and leaves that Dataset as it was
_STEP = 5000


def as_records(frame: pd.DataFrame) -> Iterator[Record]:
    """With None where a value is missing."""
    for start in range(0, len(frame), _STEP):
        part = frame.iloc[start : start + _STEP]
        yield from cast(list[Record], part.astype(object).where(part.notna(), None).to_dict("records"))


@dataclass(frozen=True, slots=True)
class Dataset:
    """`frame` has every column, with rows numbered from 0. Its label column holds classes, or numbers, or None.

    The bookkeeping columns, such as `split`, `sample_weight` and a label's `source`, are never features.
    """

    frame: pd.DataFrame
    label: str
    features: list[str]
    classes: list[Label] | None  # None if the label is a quantity
    categorical: Collection[str] = ()
    set_aside: Sequence[str] = ()  # such as a row number

    @classmethod
    def of(
        cls,
        rows: pd.DataFrame | Iterable[Record],
        label: str,
        ignore: Collection[str] = (),
        categorical: Collection[str] = (),
        numeric: bool | None = None,
        classes: Sequence[Label] | None = None,
    ) -> "Dataset":
        """With `classes`, the label column may be empty or absent."""
        given = as_records(rows) if isinstance(rows, pd.DataFrame) else rows
        records = list(map(flattened, given))
        examples = LabelledTable.of(records, label, ignore, numeric, classes)
        frame = pd.DataFrame(records)
        for name in frame.select_dtypes("float"):  # where blanks have made floats of whole numbers
            if not any(isinstance(record.get(str(name)), float) for record in records):
                frame[name] = pd.Series([record.get(str(name)) for record in records], dtype=object)
        frame[label] = pd.Series(examples.labels, dtype=object)
        return cls(frame, label, examples.features, examples.classes, categorical, examples.set_aside)

    @classmethod
    def read(cls, path: Path | str, label: str, named: Collection[str] = (), **options: Any) -> "Dataset":
        """From JSON Lines, CSV or Parquet, with the options of `of`. `named` columns are found in any letter case."""
        codes, is_optional = options.get("categorical", ()), bool(options.get("classes"))
        columns = WantedColumns(
            [] if is_optional else [label], [label, *named, *options.get("ignore", ()), *codes], codes
        )
        return cls.of(read_records(Path(path), columns), label, **options)

    def write(self, path: Path | str) -> None:
        write_table(Path(path), as_records(self.frame))

    def pipe(self, step: Step, **options: Any) -> "Dataset":
        return step(self, **options)

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> "pd.Series[Any]":
        """In an export, the event's fields may be named without `event.`."""
        for own in (name, f"event.{name}"):
            if own in self.frame:
                return self.frame[own]
        raise InputError(f'there is no column "{name}"; the columns: {", ".join(self.frame.columns)[:500]}')

    @property
    def own_time(self) -> str | None:
        """An export's column of the events' times."""
        return "time" if {"time", "label_time"} <= set(self.frame.columns) else None

    def times(self, name: str) -> Floats:
        """A column of times in any usual spelling, in microseconds; NaN where blank."""
        values = self.column(name).dropna()
        day_first, moments = find_day_order(values), dict[Any, int]()
        for place, value in zip(values.index.tolist(), values.tolist(), strict=True):
            try:
                if not isinstance(value, Hashable) or value not in moments:
                    moments[value] = instant(value, day_first=day_first)
            except RecordError as error:
                raise InputError(f"{row_name(place)}: {name} = {shown(value)} {error}") from None
        return np.array([moments.get(value, np.nan) for value in self.column(name).tolist()], np.float64)

    @property
    def targets(self) -> Floats:
        """Each class's index, or the quantity; NaN where there is no label."""
        return LabelledTable(
            [], [], [None if pd.isna(one) else one for one in self.frame[self.label]], self.classes
        ).targets

    @property
    def is_labelled(self) -> Mask:
        return self.frame[self.label].notna().to_numpy(np.bool_, copy=True)

    @property
    def is_training(self) -> Mask:
        """Every row, if the table has not been split."""
        return (
            (self.frame[SPLIT] == TRAIN).to_numpy(np.bool_, copy=True)
            if SPLIT in self.frame
            else np.ones(len(self), np.bool_)
        )

    def with_frame(self, *parts: pd.DataFrame) -> "Dataset":
        """The same kind of table, with the rows of these parts."""
        return replace(self, frame=pd.concat(parts, ignore_index=True))

    def require_classes(self, work: str) -> list[Label]:
        if not self.classes:
            raise InputError(f'{work} needs classes, and "{self.label}" is a quantity')
        return self.classes
