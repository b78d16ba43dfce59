"""A user's table of labelled examples, held whole in memory and without pandas."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from streamsample.core.fields import flattened
from streamsample.core.values import Floats, Label, Record
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_rows import LabelColumn
from streamsample.formats.reading import read_records, row_name
from streamsample.formats.table_schema import TableSchema, infer_schema


@dataclass(frozen=True, slots=True)
class LabelledTable(TableSchema):
    """A schema with each row's features and label."""

    rows: list[Record]  # flat, and with only the features
    labels: list[Label | None]  # None where a row has no label

    @classmethod
    def of(
        cls,
        records: Iterable[Record],
        label: str,
        ignore: Collection[str] = (),
        numeric: bool | None = None,
        classes: Sequence[Label] | None = None,
        categorical: Collection[str] = (),
    ) -> "LabelledTable":
        """Builds a table from dicts, and refuses it if any label is invalid. `infer_schema` explains the options."""
        flat_records = list(map(flattened, records))
        schema = infer_schema(flat_records, label, ignore, categorical, numeric, classes)
        labels = []
        for row in LabelColumn(label, schema.classes).read(flat_records):
            if row.error:
                raise InputError(f"{row_name(row.number)}: {row.error}")
            labels.append(row.label)
        rows = [{name: record.get(name) for name in schema.features} for record in flat_records]
        return cls(rows, labels, **schema.schema_fields())

    @classmethod
    def read(
        cls,
        path: Path,
        label: str,
        ignore: Collection[str] = (),
        numeric: bool | None = None,
        classes: Sequence[Label] | None = None,
        categorical: Collection[str] = (),
    ) -> "LabelledTable":
        """Reads a table from a JSON Lines, CSV or Parquet file, with the options of `of`."""
        records = read_table_records(path, label, ignore, categorical)
        return cls.of(records, label, ignore, numeric, classes, categorical)

    @property
    def targets(self) -> Floats:
        """Each row's class index, or its quantity; NaN where there is no label."""
        return self.encode_labels(self.labels)

    def take(self, indexes: Sequence[int]) -> "LabelledTable":
        """Returns the table of just these rows, in this order."""
        rows = [self.rows[index] for index in indexes]
        labels = [self.labels[index] for index in indexes]
        return replace(self, rows=rows, labels=labels)


def read_table_records(
    path: Path, label: str, named: Collection[str], categorical: Collection[str], requires_label: bool = True
) -> Iterator[Record]:
    """Reads a labelled table's records. A CSV header may have any of the columns named here in any letter case."""
    required = [label] if requires_label else []
    return read_records(path, WantedColumns(required, optional=[label, *named, *categorical], verbatim=categorical))
