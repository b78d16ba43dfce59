"""Reads a task's labels, however they are spelled: "Yes", 1 and "TRUE" may all mean the class `true`."""

import math
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from streamsample.core.values import Label, canonical_string, for_message, to_float
from streamsample.errors import RecordError

# What R, databases and spreadsheets write for a missing value, in normalised spelling.
MISSING = frozenset({"na", "n/a", "<na>", "nan", "null", "\\n", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#num!"})
# The interval of an RMSE sums fourth powers, which must stay finite. static/labelling/number.js has the same limit.
NUMBER_LIMIT = 1e30
_BOOLEAN_SYNONYMS = (("false", "0", "no", "n", "f"), ("true", "1", "yes", "y", "t"))


def normalised_spelling(value: Any) -> str:
    """Returns the form in which labels are compared: Unicode-normalised, stripped and case-folded."""
    return unicodedata.normalize("NFKC", canonical_string(value) or "").strip().casefold()


class LabelReader:
    """A function that maps a raw value to one of a task's classes or, if `classes` is None, to a number."""

    def __init__(self, classes: Sequence[Label] | None) -> None:
        self._classes = classes
        self._read_cached = lru_cache(1024, typed=True)(self._read)
        self._class_by_spelling = {normalised_spelling(name): name for name in classes or ()}
        if len(self._class_by_spelling) < len(classes or ()):
            raise ValueError("names a class twice (letter case does not count)")
        self._add_boolean_synonyms()

    def __call__(self, value: Any) -> Label:
        """Returns the label, or raises a RecordError whose message completes the sentence "field = value ..."."""
        if self._classes and isinstance(value, Label):
            return self._read_cached(value)
        return self._read(value)

    def _add_boolean_synonyms(self) -> None:
        """If every class is a word for true or false, accepts the other such words too, unless that is ambiguous."""
        boolean_words = {word for synonyms in _BOOLEAN_SYNONYMS for word in synonyms}
        if not boolean_words.issuperset(self._class_by_spelling):
            return
        for synonyms in _BOOLEAN_SYNONYMS:
            classes = [self._class_by_spelling[word] for word in synonyms if word in self._class_by_spelling]
            if len(classes) == 1:
                self._class_by_spelling |= dict.fromkeys(synonyms, classes[0])

    def _read(self, value: Any) -> Label:
        as_number = to_float(value)
        if self._classes is None:
            if math.isnan(as_number):
                raise RecordError("is not a number")
            if abs(as_number) >= NUMBER_LIMIT:
                raise RecordError(f"is too large: a label must lie between {-NUMBER_LIMIT:g} and {NUMBER_LIMIT:g}")
            return as_number
        label = self._class_by_spelling.get(normalised_spelling(value))
        if label is None and not math.isnan(as_number):
            label = self._class_by_spelling.get(normalised_spelling(as_number))  # so that "3.0" is the class 3
        if label is None:
            raise RecordError(f"is not one of the classes {', '.join(map(for_message, self._classes))}")
        return label
