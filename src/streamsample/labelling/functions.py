"""Labelling functions: rules that each label some events, and what their votes amount to."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamsample.config.base import imported
from streamsample.config.functions import Function
from streamsample.core import fields
from streamsample.core.labels import LabelReader, spelling
from streamsample.core.values import Label, Record, is_blank, number, text
from streamsample.errors import RecordError
from streamsample.labelling.consensus import Opinions, dawid_skene
from streamsample.labelling.text_search import TimedSearch, keyword_search

Pattern = tuple[tuple[str, Label], ...]  # the functions that voted on an event, each with its label
_MAX_TEXT = 10_000


class Functions:
    """A task's labelling functions. `is_live` says that events come as a stream, which no regex may hold up."""

    def __init__(
        self, settings: Mapping[str, Function], classes: Sequence[Label], folder: Path, is_live: bool = True
    ) -> None:
        self._rules = {name: _rule(function, folder, is_live) for name, function in settings.items()}
        self._read = LabelReader(classes)
        self.failures: dict[str, str] = {}  # each function's last, after which it gave no vote

    def votes(self, event: Record) -> Pattern:
        found = []
        for name, rule in self._rules.items():
            try:
                if not is_blank(said := rule(event)):
                    found.append((name, self._read(said)))
            except RecordError as error:
                self.failures[name] = f"its label {error}"
            except Exception as error:
                self.failures[name] = f"{type(error).__name__}: {error}"[:200]
        return tuple(found)


def _rule(function: Function, folder: Path, is_live: bool) -> Callable[[Record], Any]:
    if function.python:
        return imported("python", function.python, folder)  # type: ignore[no-any-return]
    field = function.field or ""
    table = {spelling(key): label for key, label in function.lookup.items()}
    search = TimedSearch(function.regex, is_live) if function.regex else keyword_search(function.keywords)

    def rule(event: Record) -> Any:
        if (value := fields.lookup(event, field)) is None:
            return None
        if function.regex or function.keywords:
            return function.label if search((text(value) or "")[:_MAX_TEXT]) else None
        if function.at_least is not None:
            return function.label if number(value) >= function.at_least else None
        if function.below is not None:
            return function.label if number(value) < function.below else None
        return table.get(spelling(value)) if table else value

    return rule


class FunctionConsensus:
    """The consensus of functions, from how often each pattern of votes occurs."""

    def __init__(self, patterns: Mapping[Pattern, int], classes: Sequence[Label]) -> None:
        self._classes, self._places = classes, {pattern: at for at, pattern in enumerate(filter(None, patterns))}
        names: dict[str, int] = {}
        rows = [
            (at, names.setdefault(name, len(names)), classes.index(label))
            for pattern, at in self._places.items()
            for name, label in pattern
        ]
        if rows:
            repeats = np.array([patterns[pattern] for pattern in self._places], np.float64)
            self._beliefs = dawid_skene(
                Opinions(*np.array(rows).T), len(classes), repeats, by_choice=True
            ).probabilities

    def label(self, pattern: Pattern) -> tuple[Label, float]:
        """The likeliest of those voted for, and its probability."""
        beliefs = self._beliefs[self._places[pattern]]
        best = max((self._classes.index(label) for _, label in pattern), key=beliefs.item)
        return self._classes[best], beliefs.item(best)
