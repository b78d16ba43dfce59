"""Reads the label of each row of a table. Training tables, warm starts and files of answers all come through here."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from streamsample.core.fields import lookup
from streamsample.core.labels import MISSING, LabelReader, normalised_spelling
from streamsample.core.values import Label, Record, for_message, is_blank
from streamsample.errors import RecordError


class TableRow(NamedTuple):
    """A row and its label. The caller decides whether an error refuses just the row or the whole table."""

    number: int  # from 0
    record: Record  # empty if the row cannot be parsed
    label: Label | None = None  # None if the cell is blank or NA, or if there is an error
    is_na: bool = False  # the cell has a word for no label
    error: str | None = None  # why the row or its label cannot be read


class LabelColumn:
    """A table's column of labels, which are one of `classes` or, without those, numbers.

    A row has no label if its cell is blank, or has a word such as NA, null or ? that is not one of the classes.

    >>> rows = LabelColumn("y", ["ham", "spam"]).read([{"y": "SPAM"}, {"y": "n/a"}, {"y": "eggs"}])
    >>> [(row.label, row.is_na, row.error) for row in rows]
    [('spam', False, None), (None, True, None), (None, False, 'y = "eggs" is not one of the classes "ham", "spam"')]
    """

    def __init__(self, name: str, classes: Sequence[Label] | None) -> None:
        self._name = name
        self._read_label = LabelReader(classes)
        self._na_words = MISSING - set(map(normalised_spelling, classes or ()))

    def is_na(self, cell: Any) -> bool:
        """Returns whether the cell has a word for no label. A float that is not finite is spelled null."""
        return isinstance(cell, str | float) and normalised_spelling(cell) in self._na_words

    def read(self, records: Iterable[Record | RecordError]) -> Iterator[TableRow]:
        """Yields every row with its label. An error stands for a row that could not be parsed."""
        for number, record in enumerate(records):
            if isinstance(record, RecordError):
                yield TableRow(number, {}, error=str(record))
            else:
                yield self._read_row(number, record)

    def _read_row(self, number: int, record: Record) -> TableRow:
        cell = lookup(record, self._name)
        if is_blank(cell):
            return TableRow(number, record)
        if self.is_na(cell):
            return TableRow(number, record, is_na=True)
        try:
            return TableRow(number, record, self._read_label(cell))
        except RecordError as error:
            return TableRow(number, record, error=f"{self._name} = {for_message(cell)} {error}")
