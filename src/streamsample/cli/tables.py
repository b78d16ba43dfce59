"""Reads the labelled file that a command's `FILE --label COLUMN` options describe."""

import logging
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streamsample.core.rows import SOURCE
from streamsample.formats.labelled_table import LabelledTable

if TYPE_CHECKING:
    from streamsample.dataset.table import Dataset

log = logging.getLogger(__name__)


def read_labelled_table(args: Namespace) -> LabelledTable:
    """Reads the file without pandas, and warns of the columns that are not used as features."""
    table = LabelledTable.read(Path(args.file), args.label, **_column_options(args))
    note_set_aside(table.set_aside)
    return table


def read_dataset(args: Namespace, named: Collection[str] = (), uses_all_columns: bool = False) -> "Dataset":
    """Reads the file into pandas. Unless the command `uses_all_columns`, warns of those that are not features.

    `named` lists other columns that the command uses, which a CSV header may have in any letter case.
    """
    from streamsample.dataset.table import Dataset  # needs the extra `dataset`

    data = Dataset.read(args.file, args.label, named, **_column_options(args))
    if not uses_all_columns:
        note_set_aside(data.set_aside)
    return data


def note_set_aside(names: Collection[str]) -> None:
    """Warns that each of these columns is not used as a feature, and says why."""
    for name in names:
        if name == SOURCE:
            reason = "is taken for where each label came from; rename it to use it"
        else:
            reason = "numbers the rows"
        log.warning('"%s" is not used as a feature: it %s', name, reason)


def _column_options(args: Namespace) -> dict[str, Any]:
    return {"ignore": args.ignore, "categorical": args.categorical, "numeric": args.numeric, "classes": args.classes}
