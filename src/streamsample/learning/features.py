"""Numeric, categorical and text features as one sparse vector of bounded width, with no set-up."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.records import fields
from streamsample.records.values import NUMERIC_TYPES, Floats, Ints, Record, number, numbers, text, texts

NUMBER_SLOTS = 2**12
TOKEN_SLOTS = 2**16
WIDTH = NUMBER_SLOTS + TOKEN_SLOTS
_LARGEST = 1e30  # anything larger is a sentinel or a bug, and counts as missing
_REMEMBERED = 512  # values per numeric feature that its scale is taken from
_MAX_DEVIATIONS = 5.0
_OFTEN_MISSING = 0.95
_MAX_TEXT = 10_000
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|[!?$£€%@]")
_DIGIT = re.compile(r"\d")

Column = tuple[str, Ints, Sequence[Any]]  # a feature's name, the rows that have it, and their values


@dataclass(frozen=True, slots=True)
class Matrix:
    """Sparse rows: entry i adds `values[i]` at `rows[i]`, `slots[i]`."""

    height: int
    rows: Ints
    slots: Ints
    values: Floats

    def dot(self, weights: Floats) -> Floats:
        return np.bincount(self.rows, weights[self.slots] * self.values, self.height).astype(np.float64)

    def dicts(self) -> list[dict[Any, float]]:
        order = np.argsort(self.rows, kind="stable")
        slots, values = self.slots[order].tolist(), self.values[order].tolist()
        edges = np.searchsorted(self.rows[order], np.arange(self.height + 1)).tolist()
        return [dict(zip(slots[a:b], values[a:b], strict=True)) for a, b in pairwise(edges)]


class Scale:
    """A feature's centre and spread over its recent values, with the extremes pulled in."""

    def __init__(self) -> None:
        self._recent = np.empty(0)
        self.centre, self.spread, self.count = 0.0, math.inf, 0

    def update(self, values: Floats) -> None:
        self._recent = np.concatenate([self._recent, values])[-_REMEMBERED:]
        self.count += len(values)
        ordered = np.sort(self._recent)
        extremes = math.ceil(len(ordered) / 100) if len(ordered) > 4 else 0
        tamed = np.clip(ordered, ordered[extremes], ordered[-1 - extremes])
        usable = tamed if tamed[0] < tamed[-1] else ordered
        self.centre = float(usable.mean())
        self.spread = float(usable.std()) if usable[0] < usable[-1] else abs(self.centre) or 1.0


class Encoder:
    def __init__(self, features: Sequence[str], categorical: Sequence[str], salted: int) -> None:
        self._features, self._categorical, self._salt = features, categorical, salted
        self._lessons = 0
        self._slots: dict[str, int] = {}
        self._scales: dict[int, Scale] = defaultdict(Scale)

    def encode(self, records: Sequence[Record], learn_from: int = 0) -> Matrix:
        """The first `learn_from` records update the scales."""
        self._lessons += learn_from
        parts: list[tuple[Any, Any, Any]] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for name, rows, values in self._columns(records):
            is_category = any(fields.is_within(name, field) for field in self._categorical)
            if is_category or not set(map(type, values)) <= NUMERIC_TYPES:
                spelled = texts(list(values))
                amounts = {one: math.nan if is_category else number(one) for one in set(spelled)}
                parts.append(self._tokens(name, rows, spelled, [one for one in amounts if math.isnan(amounts[one])]))
                values = [amounts[one] for one in spelled]
            parts += self._scaled(name, rows, numbers(values), learn_from)
        return Matrix(len(records), *(np.concatenate(column) for column in zip(*parts, strict=True)))

    def named(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        """The features by name, for a model that does its own preparation. Missing ones are left out."""
        rows: list[dict[str, Any]] = [{} for _ in records]
        for name, places, values in self._columns(records):
            is_category = any(fields.is_within(name, field) for field in self._categorical)
            name = name.removeprefix(f"{self._features[0]}.") if len(self._features) == 1 else name
            for place, value in zip(places.tolist(), values, strict=True):
                if not is_category and abs(amount := number(value)) < _LARGEST:
                    rows[place][name] = amount
                elif (is_category and value is not None) or (isinstance(value, str) and not _reads_as_missing(value)):
                    rows[place][name] = text(value)
        return rows

    def _columns(self, records: Sequence[Record]) -> Iterator[Column]:
        every = np.arange(len(records))
        return chain.from_iterable(_leaves(name, every, fields.column(records, name)) for name in self._features)

    def _scaled(self, name: str, rows: Ints, amounts: Floats, learn_from: int) -> list[tuple[Ints, Ints, Floats]]:
        usable = np.abs(amounts) < _LARGEST
        if not usable.all():
            rows, amounts = rows[usable], amounts[usable]
        if learn_from and len(lessons := amounts[rows < learn_from]):
            if len(self._slots) < NUMBER_SLOTS:
                self._slots.setdefault(name, len(self._slots))
            self._scales[self._slot(name)].update(lessons)
        if not len(rows) or (name not in self._slots and len(self._slots) < NUMBER_SLOTS):
            return []
        scale = self._scales[slot := self._slot(name)]
        deviations = np.clip((amounts - scale.centre) / (scale.spread or 1.0), -_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        parts = [(rows, np.full(len(rows), slot), deviations)]
        if scale.count < _OFTEN_MISSING * self._lessons:  # then that it is there may tell as much as its value
            parts.append((rows, np.full(len(rows), self._token_slot(name)), np.ones(len(rows))))
        return parts

    def _slot(self, name: str) -> int:
        """Names past the first NUMBER_SLOTS share slots."""
        return self._slots[name] if name in self._slots else self._hash(name) % NUMBER_SLOTS

    def _token_slot(self, token: str) -> int:
        return NUMBER_SLOTS + self._hash(token) % TOKEN_SLOTS

    def _hash(self, token: str) -> int:
        return xxh3_64_intdigest(token.encode(), self._salt)

    def _tokens(
        self, name: str, rows: Ints, values: list[str | None], distinct: list[str | None]
    ) -> tuple[Ints, Ints, Floats]:
        slots: dict[str | None, list[int]] = defaultdict(list)
        for value in distinct:
            if value and not _reads_as_missing(value):
                slots[value] = sorted({self._token_slot(f"{name}={word}") for word in _words(value)})
        per_row = list(map(slots.__getitem__, values))
        lengths = np.fromiter(map(len, per_row), np.int64, len(per_row))
        flat = np.fromiter(chain.from_iterable(per_row), np.int64, int(lengths.sum()))
        # Long texts are damped, so that they do not drown the other features.
        return np.repeat(rows, lengths), flat, np.repeat(np.maximum(lengths, 1) ** -0.25, lengths)


def _reads_as_missing(value: str) -> bool:
    return (
        value.strip().lower() in ("", "nan", "inf", "-inf", "infinity", "-infinity") or abs(number(value)) >= _LARGEST
    )


def _words(value: str) -> list[str]:
    """A text's words, with digits masked; a value without spaces is also a category as it stands."""
    words = _WORD.findall(_DIGIT.sub("0", value[:_MAX_TEXT].lower()))
    if " " in value:
        return words
    return [value.lower()] if value.isascii() and len(words) < 4 else [value.lower(), *words]


def _leaves(name: str, rows: Ints, values: Sequence[Any]) -> Iterator[Column]:
    """Split a column of objects and lists into columns of plain values."""
    types = set(map(type, values))
    if dict not in types and list not in types:
        yield name, rows, values
        return
    if types == {dict} and len(shapes := set(map(tuple, values))) == 1:
        for key, column in zip(shapes.pop(), zip(*map(dict.values, values), strict=True), strict=True):
            yield from _leaves(f"{name}.{key}", rows, column)
        return
    children: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for row, value in zip(rows.tolist(), values, strict=True):
        if isinstance(value, dict):
            named = [(f"{name}.{key}", inner) for key, inner in value.items()]
        elif isinstance(value, list):  # strings are a set of tags; anything else is a vector
            named = [(name if isinstance(one, str) else f"{name}.{at}", one) for at, one in enumerate(value)]
        else:
            named = [(name, value)]
        for child, inner in named:
            children[child][0].append(row)
            children[child][1].append(inner)
    for child, (child_rows, child_values) in children.items():
        yield from _leaves(child, np.array(child_rows), child_values)
