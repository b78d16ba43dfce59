"""Numeric, categorical and text features as numbers and hashed tokens, with no set-up and no state."""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, repeat
from operator import itemgetter
from typing import Any

import numpy as np

from streamsample.core import fields
from streamsample.core.json_columns import JsonColumns
from streamsample.core.values import NUMERIC_TYPES, Floats, Ints, Record, coded, number, numbers, plain, text, texts
from streamsample.learning.tokens import LARGEST, Known, reads_as_missing, tokens_of

MAX_NUMBERS = 2048  # of numeric features; the commonest are kept
_TRUTHS: dict[str | None, float] = {"true": 1, "false": 0}  # as they count among numbers

IsCategory = Callable[[str], bool]
Column = tuple[str, Ints, Sequence[Any] | Floats]  # a feature's name, the rows that have it, and their values


@dataclass(frozen=True, slots=True)
class FeatureTable:
    names: list[str]
    numbers: Floats  # a row per event and a column per name; NaN where missing
    # The tokens, in the order of their rows: entry i adds `values[i]` to `slots[i]` of row `rows[i]`.
    rows: Ints
    slots: Ints
    values: Floats


class Features:
    """Events, encoded once however many models look at them."""

    def __init__(self, encoder: "Encoder", records: Sequence[Record], known: Known | None = None) -> None:
        self._encoder, self.records, self._known = encoder, records, known

    @cached_property
    def table(self) -> FeatureTable:
        return self._encoder.table(self.records, self._known)

    @cached_property
    def named(self) -> list[dict[str, Any]]:
        return self._encoder.named(self.records)


class Encoder:
    def __init__(self, features: Sequence[str], categorical: Sequence[str], salted: int) -> None:
        self._features, self._categorical, self._salt = features, categorical, salted

    def table(self, records: Sequence[Record], known: Known | None = None) -> FeatureTable:
        tokens: list[tuple[Any, ...]] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        columns: dict[str, tuple[Ints, Floats]] = {}
        for name, rows, values in self._columns(records):
            is_category = self._is_category(name)
            if is_category or not (isinstance(values, np.ndarray) or set(map(type, values)) <= NUMERIC_TYPES):
                spellings, codes = coded(texts(_listed(values)))
                amounts = np.array([math.nan if is_category else number(_TRUTHS.get(one, one)) for one in spellings])
                words = [one if math.isnan(amount) else None for one, amount in zip(spellings, amounts, strict=True)]
                lengths, *per_token = tokens_of(name, words, codes, self._salt, {} if known is None else known[name])
                tokens.append((np.repeat(rows, lengths), *per_token))
                values = amounts[codes]
            found = values if isinstance(values, np.ndarray) else numbers(values)
            if (usable := np.abs(found) < LARGEST).any():
                columns[name] = (rows, found) if usable.all() else (rows[usable], found[usable])
        names = sorted(sorted(columns, key=lambda name: -len(columns[name][0]))[:MAX_NUMBERS])
        dense = np.full((len(names), len(records)), np.nan)
        for line, name in zip(dense, names, strict=True):
            line[columns[name][0]] = columns[name][1]
        rows, slots, sizes = (np.concatenate(column) for column in zip(*tokens, strict=True))
        order = np.argsort(rows, kind="stable")
        return FeatureTable(names, dense.T, rows[order], slots[order], sizes[order])

    def named(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        """The features by name, for a model that does its own preparation. Missing ones are left out."""
        rows: list[dict[str, Any]] = [{} for _ in records]
        for name, places, values in self._columns(records):
            is_category = self._is_category(name)
            name = name.removeprefix(f"{self._features[0]}.") if len(self._features) == 1 else name
            for place, value in zip(places.tolist(), _listed(values), strict=True):
                if not is_category and abs(amount := number(value)) < LARGEST:
                    rows[place][name] = amount
                elif (is_category and value is not None) or (isinstance(value, str) and not reads_as_missing(value)):
                    rows[place][name] = text(value)
        return rows

    def _is_category(self, name: str) -> bool:
        return any(fields.is_within(name, field) for field in self._categorical)

    def _columns(self, records: Sequence[Record]) -> Iterator[Column]:
        every = np.arange(len(records))
        return chain.from_iterable(
            _leaves(name, every, fields.as_parsed(records, name), self._is_category) for name in self._features
        )


def _listed(values: Sequence[Any] | Floats) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _leaves(name: str, rows: Ints, values: Sequence[Any] | Floats, is_category: IsCategory) -> Iterator[Column]:
    """Split a column of objects and lists into columns of plain values."""
    if isinstance(values, JsonColumns):
        for key, own in values.columns.items():
            yield from _leaves(f"{name}.{key}", rows, own, is_category)
        return
    if isinstance(values, np.ndarray):
        yield name, rows, values
        return
    if np.ndarray in (types := set(map(type, values))):
        values = [plain(value) if isinstance(value, np.ndarray) else value for value in values]
        types = set(map(type, values))
    if dict not in types and list not in types:
        yield name, rows, values
        return
    if types == {dict} and len(set(map(len, values))) == 1 and (keys := list(values[0])):
        with suppress(KeyError):
            cells = list(
                chain.from_iterable(map(itemgetter(*keys), values)) if keys[1:] else map(itemgetter(*keys), values)
            )
            yield from _cells([f"{name}.{key}" for key in keys], rows, cells, is_category)
            return
    if types == {list} and len(set(map(len, values))) == 1 and type(next(iter(values[0]), "")) is not str:
        yield from _cells(
            [f"{name}.{at}" for at in range(len(values[0]))], rows, list(chain.from_iterable(values)), is_category
        )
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
        yield from _leaves(child, np.array(child_rows), child_values, is_category)


def _cells(names: list[str], rows: Ints, cells: list[Any], is_category: IsCategory) -> Iterator[Column]:
    """A value per name for each row, end to end. If all are numbers, they are converted at once."""
    if not any(map(is_category, names)):
        with suppress(struct.error):
            table = np.frombuffer(struct.pack(f"{len(cells)}d", *cells)).reshape(len(rows), len(names))
            yield from zip(names, repeat(rows), table.T)
            return
    for at, name in enumerate(names):
        yield from _leaves(name, rows, cells[at :: len(names)], is_category)
