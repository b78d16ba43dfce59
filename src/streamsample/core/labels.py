"""A task's labels, however they are spelled."""

import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from streamsample.core.values import Label, number, shown, text
from streamsample.errors import RecordError

# What R, databases and spreadsheets write in place of a value, as `spelling` gives it.
MISSING = frozenset({"na", "n/a", "<na>", "nan", "null", "\\n", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"})
# The interval of an RMSE sums fourth powers, which must stay finite. static/labelling/number.js has the same limit.
NUMBER_LIMIT = 1e30
_SYNONYMS = (("false", "0", "no", "n", "f"), ("true", "1", "yes", "y", "t"))


def spelling(value: Any) -> str:
    return unicodedata.normalize("NFKC", text(value) or "").strip().casefold()


class LabelReader:
    """Maps values to a task's classes or, if it has none, to numbers."""

    def __init__(self, classes: Sequence[Label] | None) -> None:
        self._classes = classes
        self._read_again = lru_cache(1024, typed=True)(self._read)
        self._by_spelling = {spelling(name): name for name in classes or ()}
        if len(self._by_spelling) < len(classes or ()):
            raise ValueError("names a class twice (letter case does not count)")
        if all(any(own in group for group in _SYNONYMS) for own in self._by_spelling):
            for group in _SYNONYMS:
                named = [self._by_spelling[word] for word in group if word in self._by_spelling]
                if len(named) == 1:
                    self._by_spelling |= dict.fromkeys(group, named[0])

    def __call__(self, value: Any) -> Label:
        """The error completes "field = value ..."."""
        return self._read_again(value) if self._classes and isinstance(value, Label) else self._read(value)

    def _read(self, value: Any) -> Label:
        amount = number(value)
        if self._classes is None:
            if math.isnan(amount):
                raise RecordError("is not a number")
            if abs(amount) >= NUMBER_LIMIT:
                raise RecordError(f"is too large: a label must lie between {-NUMBER_LIMIT:g} and {NUMBER_LIMIT:g}")
            return amount
        label = self._by_spelling.get(spelling(value))
        if label is None and not math.isnan(amount):
            label = self._by_spelling.get(spelling(amount))
        if label is None:
            raise RecordError(f"is not one of the classes {', '.join(map(shown, self._classes))}")
        return label
