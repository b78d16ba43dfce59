"""Shows progress on stderr, for work on files that takes more than a moment."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, total: int | None = None) -> "tqdm[Any]":
    """Returns a bar that counts rows. In a log it appears later, updates less often, and is not erased at the end."""
    is_terminal = sys.stderr.isatty()
    return tqdm(
        desc=description,
        total=total,
        unit=" rows",
        unit_scale=True,
        delay=1 if is_terminal else 3,
        mininterval=0.2 if is_terminal else 3,
        leave=not is_terminal,
    )
