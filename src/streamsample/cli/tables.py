"""The options that name a file's columns."""

from argparse import Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamsample.dataset.table import Dataset


def read_dataset(args: Namespace, named: Collection[str] = ()) -> "Dataset":
    from streamsample.dataset.table import Dataset

    options = {"ignore": args.ignore, "categorical": args.categorical, "numeric": args.numeric}
    return Dataset.read(args.file, args.label, named, **options, classes=args.classes or None)
