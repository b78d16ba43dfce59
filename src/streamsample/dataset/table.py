"""`Dataset`: the labelled table, in pandas, that every audit and step works on."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from streamsample.core.fields import flattened
from streamsample.core.rows import SPLIT, TRAIN
from streamsample.core.times import find_day_order, parse_time
from streamsample.core.values import Floats, Label, Mask, Record, for_message
from streamsample.errors import InputError, RecordError
from streamsample.formats.labelled_table import LabelledTable, read_table_records
from streamsample.formats.reading import row_name
from streamsample.formats.table_schema import TableSchema
from streamsample.formats.writing import write_table

Step = Callable[..., "Dataset"]  # takes a Dataset and options, and returns a new Dataset without changing the first
_ROWS_PER_CONVERSION = 5000


def as_records(frame: pd.DataFrame) -> Iterator[Record]:
    """Yields a frame's rows as dicts, with None where a value is missing."""
    for start in range(0, len(frame), _ROWS_PER_CONVERSION):
        part = frame.iloc[start : start + _ROWS_PER_CONVERSION]
        yield from cast(list[Record], part.astype(object).where(part.notna(), None).to_dict("records"))


def _as_frame(records: list[Record]) -> pd.DataFrame:
    """Returns a frame of flat records. Whole numbers stay whole beside blanks, where pandas would make floats."""
    frame = pd.DataFrame(records)
    for name in map(str, frame.select_dtypes("float")):
        if not any(isinstance(record.get(name), float) for record in records):
            frame[name] = pd.Series([record.get(name) for record in records], dtype=object)
    return frame


@dataclass(frozen=True, slots=True)
class Dataset(TableSchema):
    """A data frame with its schema: `label`, `features`, `classes`, `categorical` and `set_aside`.

    `frame` has every column, with rows numbered from 0. Its label column holds classes or numbers, or None.
    """

    frame: pd.DataFrame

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
        """Builds a dataset from dicts or a frame. With `classes`, the label column may be empty or absent."""
        nested_records = as_records(rows) if isinstance(rows, pd.DataFrame) else rows
        records = list(map(flattened, nested_records))
        table = LabelledTable.of(records, label, ignore, numeric, classes, categorical)
        frame = _as_frame(records)
        frame[label] = pd.Series(table.labels, dtype=object)
        return cls(frame, **table.schema_fields())

    @classmethod
    def read(cls, path: Path | str, label: str, named: Collection[str] = (), **options: Any) -> "Dataset":
        """Reads a JSON Lines, CSV or Parquet file, with the options of `of`.

        `named` lists other columns that will be used, so that a CSV header may have them in any letter case too.
        """
        records = read_table_records(
            Path(path),
            label,
            named=[*named, *options.get("ignore", ())],
            categorical=options.get("categorical", ()),
            requires_label=not options.get("classes"),
        )
        return cls.of(records, label, **options)

    def write(self, path: Path | str) -> None:
        """Saves every column, in the format that the file's name promises."""
        write_table(Path(path), as_records(self.frame))

    def pipe(self, step: Step, **options: Any) -> "Dataset":
        """Returns the result of a step on this dataset, so that steps can be chained."""
        return step(self, **options)

    def __len__(self) -> int:
        return len(self.frame)

    def column(self, name: str) -> "pd.Series[Any]":
        """Returns a column. In an export, the event's fields may be named without `event.`."""
        for full_name in (name, f"event.{name}"):
            if full_name in self.frame:
                return self.frame[full_name]
        raise InputError(f'there is no column "{name}"; the columns: {", ".join(self.frame.columns)[:500]}')

    @property
    def export_time_column(self) -> str | None:
        """The name of the column with the events' times, if the table is an export."""
        return "time" if {"time", "label_time"} <= set(self.frame.columns) else None

    def times(self, name: str) -> Floats:
        """Parses a column of times in any usual spelling. Returns microseconds since the epoch, and NaN for blanks."""
        column = self.column(name)
        filled = column.dropna()
        day_first = find_day_order(filled)
        parsed: dict[Any, int] = {}
        for row_number, value in zip(filled.index.tolist(), filled.tolist(), strict=True):
            if isinstance(value, Hashable) and value in parsed:
                continue
            try:
                parsed[value] = parse_time(value, day_first=day_first)
            except RecordError as error:
                raise InputError(f"{row_name(row_number)}: {name} = {for_message(value)} {error}") from None
        return np.array([parsed.get(value, np.nan) for value in column.tolist()], np.float64)

    @property
    def targets(self) -> Floats:
        """Each row's class index, or its quantity; NaN where there is no label."""
        return self.encode_labels(None if pd.isna(label) else label for label in self.frame[self.label])

    @property
    def is_labelled(self) -> Mask:
        return self.frame[self.label].notna().to_numpy(np.bool_, copy=True)

    @property
    def is_training(self) -> Mask:
        """Which rows are in the training split: all of them, if the table has not been split."""
        if SPLIT not in self.frame:
            return np.ones(len(self), np.bool_)
        return (self.frame[SPLIT] == TRAIN).to_numpy(np.bool_, copy=True)

    def with_frame(self, *parts: pd.DataFrame) -> "Dataset":
        """Returns a dataset with the same schema and the rows of these frames, numbered from 0 again."""
        return replace(self, frame=pd.concat(parts, ignore_index=True))

    def require_classes(self, work: str) -> list[Label]:
        """Returns the classes. If the label is a quantity, raises an error that names the `work` which needs them."""
        if not self.classes:
            raise InputError(f'{work} needs classes, and "{self.label}" is a quantity')
        return self.classes
