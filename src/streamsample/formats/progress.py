"""Progress on stderr, for work on files that takes more than a moment."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(what: str, total: int | None = None) -> "tqdm[Any]":
    watched = sys.stderr.isatty()
    return tqdm(
        desc=what,
        total=total,
        unit=" rows",
        unit_scale=True,
        delay=1 if watched else 3,
        mininterval=0.2 if watched else 3,
        leave=not watched,
    )
