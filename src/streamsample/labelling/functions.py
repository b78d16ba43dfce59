"""Labelling functions: rules that each label some events, and the consensus of their votes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamsample.config.base import import_object
from streamsample.config.functions import Function
from streamsample.core import fields
from streamsample.core.labels import LabelReader, normalised_spelling
from streamsample.core.values import Label, Record, canonical_string, is_blank, to_float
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
        self._read_label = LabelReader(classes)
        self.failures: dict[str, str] = {}  # each function's latest error

    def votes(self, event: Record) -> Pattern:
        """Returns the functions' votes on an event. A function that fails on it abstains."""
        votes = []
        for name, rule in self._rules.items():
            try:
                result = rule(event)
                if not is_blank(result):
                    votes.append((name, self._read_label(result)))
            except RecordError as error:
                self.failures[name] = f"its label {error}"
            except Exception as error:
                self.failures[name] = f"{type(error).__name__}: {error}"[:200]
        return tuple(votes)


def _rule(function: Function, folder: Path, is_live: bool) -> Callable[[Record], Any]:
    """Returns a function's settings as a callable, which gives an event's label or None."""
    if function.python:
        return import_object("python", function.python, folder)  # type: ignore[no-any-return]
    field = function.field or ""
    lookup = {normalised_spelling(key): label for key, label in function.lookup.items()}
    search = TimedSearch(function.regex, is_live) if function.regex else keyword_search(function.keywords)

    def rule(event: Record) -> Any:
        value = fields.lookup(event, field)
        if value is None:
            return None
        if function.regex or function.keywords:
            return function.label if search((canonical_string(value) or "")[:_MAX_TEXT]) else None
        if function.at_least is not None:
            return function.label if to_float(value) >= function.at_least else None
        if function.below is not None:
            return function.label if to_float(value) < function.below else None
        return lookup.get(normalised_spelling(value)) if lookup else value

    return rule


class FunctionConsensus:
    """Estimates a label for each pattern of votes, from how often each pattern occurs."""

    def __init__(self, patterns: Mapping[Pattern, int], classes: Sequence[Label]) -> None:
        self._classes = classes
        self._indices = {pattern: index for index, pattern in enumerate(filter(None, patterns))}
        function_numbers: dict[str, int] = {}
        triples = [
            (index, function_numbers.setdefault(name, len(function_numbers)), classes.index(label))
            for pattern, index in self._indices.items()
            for name, label in pattern
        ]
        if triples:
            repeats = np.array([patterns[pattern] for pattern in self._indices], np.float64)
            consensus = dawid_skene(Opinions(*np.array(triples).T), len(classes), repeats, may_abstain=True)
            self._probabilities = consensus.probabilities

    def label(self, pattern: Pattern) -> tuple[Label, float]:
        """Returns the likeliest of the labels that were voted for, and its probability."""
        probabilities = self._probabilities[self._indices[pattern]]
        best = max((self._classes.index(label) for _, label in pattern), key=probabilities.item)
        return self._classes[best], probabilities.item(best)
