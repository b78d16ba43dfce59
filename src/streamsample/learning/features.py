"""Encodes events as numbers and hashed tokens. It needs no fitting, so new features and values may come at any time.

`dataset.encoding` is the counterpart for whole tables, which it can fit a vocabulary to.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from streamsample.core import fields, hashing
from streamsample.core.values import (
    NUMERIC_TYPES,
    Floats,
    Ints,
    Record,
    canonical_string,
    canonical_strings,
    factorize,
    to_float,
    to_floats,
)
from streamsample.learning.flattening import Column, Values, flatten
from streamsample.learning.tokens import MAX_MAGNITUDE, TokenCache, hash_tokens, spells_missing

MAX_NUMERIC_FEATURES = 2048  # The commonest are kept.
_BOOLEANS_AS_NUMBERS: dict[str | None, float] = {"true": 1, "false": 0}

_Tokens = tuple[Ints, Ints, Floats]  # rows, slots and values, as in FeatureTable


@dataclass(frozen=True, slots=True)
class FeatureTable:
    """A batch of encoded events: a dense matrix of numbers, and a sparse matrix of tokens."""

    names: list[str]
    numbers: Floats  # a row per event and a column per name; NaN where missing
    # The tokens, sorted by row: entry i adds `values[i]` to the slot `slots[i]` of the row `rows[i]`.
    rows: Ints
    slots: Ints
    values: Floats

    def row_starts(self) -> Ints:
        """Returns the index of each row's first token, then the number of tokens, as a CSR matrix has them."""
        return np.searchsorted(self.rows, np.arange(len(self.numbers) + 1))


class Encoder:
    """Encodes the fields named in `features`, or all fields if that is None. `salt` seeds the tokens' hashes."""

    def __init__(self, features: Sequence[str] | None, categorical: Sequence[str], salt: int) -> None:
        self._features = features
        self._categorical = categorical
        self._salt = salt

    @classmethod
    def from_seed(cls, features: Sequence[str] | None, categorical: Sequence[str], seed: int) -> Self:
        return cls(features, categorical, hashing.salt(seed, "features"))

    def table(self, records: Sequence[Record], token_cache: TokenCache | None = None) -> FeatureTable:
        """Encodes the records. Give a cache if the same texts will be encoded again."""
        numeric_columns: dict[str, tuple[Ints, Floats]] = {}
        tokens: list[_Tokens] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        for name, rows, values in self._columns(records):
            if self._is_categorical(name) or not _is_all_numeric(values):
                amounts, column_tokens = self._split_numbers_from_tokens(name, rows, values, token_cache)
                tokens.append(column_tokens)
            else:
                amounts = values if isinstance(values, np.ndarray) else to_floats(values)
            is_usable = np.abs(amounts) < MAX_MAGNITUDE
            if is_usable.any():
                numeric_columns[name] = (rows, amounts) if is_usable.all() else (rows[is_usable], amounts[is_usable])

        names, matrix = _dense_matrix(numeric_columns, len(records))
        token_rows, slots, token_values = map(np.concatenate, zip(*tokens, strict=True))
        order = np.argsort(token_rows, kind="stable")
        return FeatureTable(names, matrix, token_rows[order], slots[order], token_values[order])

    def named(self, records: Sequence[Record]) -> list[dict[str, Any]]:
        """Returns each record's features by name, for a model that does its own preparation.

        Missing features are left out. If `features` is a single object, the names are its keys.
        """
        prefix = f"{self._features[0]}." if self._features and len(self._features) == 1 else ""
        named_rows: list[dict[str, Any]] = [{} for _ in records]
        for full_name, rows, values in self._columns(records):
            is_categorical = self._is_categorical(full_name)
            name = full_name.removeprefix(prefix)
            for row, value in zip(rows.tolist(), _as_list(values), strict=True):
                if is_categorical:
                    if value is not None:
                        named_rows[row][name] = canonical_string(value)
                    continue
                amount = to_float(value)
                if abs(amount) < MAX_MAGNITUDE:
                    named_rows[row][name] = amount
                elif isinstance(value, str) and not spells_missing(value):
                    named_rows[row][name] = value
        return named_rows

    def _split_numbers_from_tokens(
        self, name: str, rows: Ints, values: Values, token_cache: TokenCache | None
    ) -> tuple[Floats, _Tokens]:
        """Returns the values that spell numbers, with NaN for the others, and the tokens of those others."""
        distinct, codes = factorize(canonical_strings(_as_list(values)))
        if "null" in distinct:  # it may be the JSON for NaN, which is how pandas marks a missing string
            distinct, codes = factorize([None if _is_nan(value) else canonical_string(value) for value in values])
        if self._is_categorical(name):
            amounts = [math.nan] * len(distinct)
        else:
            amounts = [to_float(_BOOLEANS_AS_NUMBERS.get(value, value)) for value in distinct]
        strings = [value if math.isnan(amount) else None for value, amount in zip(distinct, amounts, strict=True)]
        cache = {} if token_cache is None else token_cache[name]
        counts, slots, token_values = hash_tokens(name, strings, codes, self._salt, cache)
        return np.array(amounts)[codes], (np.repeat(rows, counts), slots, token_values)

    def _is_categorical(self, name: str) -> bool:
        return any(fields.is_within(name, field) for field in self._categorical)

    def _columns(self, records: Sequence[Record]) -> Iterator[Column]:
        all_rows = np.arange(len(records))
        if self._features is None:
            yield from flatten("", all_rows, records, self._is_categorical)
            return
        for name in self._features:
            yield from flatten(name, all_rows, fields.as_parsed(records, name), self._is_categorical)


class Features:
    """A batch of events that is encoded on first use, and only once however many models read it."""

    def __init__(self, encoder: Encoder, records: Sequence[Record], token_cache: TokenCache | None = None) -> None:
        self.records = records
        self._encoder = encoder
        self._token_cache = token_cache

    @cached_property
    def table(self) -> FeatureTable:
        return self._encoder.table(self.records, self._token_cache)

    @cached_property
    def named(self) -> list[dict[str, Any]]:
        return self._encoder.named(self.records)


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _is_all_numeric(values: Values) -> bool:
    return isinstance(values, np.ndarray) or set(map(type, values)) <= NUMERIC_TYPES


def _as_list(values: Values) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else list(values)


def _dense_matrix(columns: dict[str, tuple[Ints, Floats]], row_count: int) -> tuple[list[str], Floats]:
    """Returns the sorted names of the commonest columns, and those columns as a matrix with NaN where missing."""
    commonest_first = sorted(columns, key=lambda name: -len(columns[name][0]))
    names = sorted(commonest_first[:MAX_NUMERIC_FEATURES])
    transposed = np.full((len(names), row_count), np.nan)
    for column, name in zip(transposed, names, strict=True):
        rows, amounts = columns[name]
        column[rows] = amounts
    return names, transposed.T
