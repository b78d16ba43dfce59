"""The options that name a file's columns."""

import logging
from argparse import Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamsample.dataset.table import Dataset

log = logging.getLogger(__name__)


def read_dataset(args: Namespace, named: Collection[str] = (), uses_all: bool = False) -> "Dataset":
    from streamsample.dataset.table import Dataset

    options = {key: getattr(args, key) for key in ("ignore", "categorical", "numeric", "classes")}
    data = Dataset.read(args.file, args.label, named, **options)
    note_set_aside(() if uses_all else data.set_aside)
    return data


def note_set_aside(names: Collection[str]) -> None:
    for name in names:
        reason = (
            "is taken for where each label came from; rename it to use it" if name == "source" else "numbers the rows"
        )
        log.warning('"%s" is not used as a feature: it %s', name, reason)
