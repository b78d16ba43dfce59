"""Encodes a table's features as a matrix for scikit-learn, and infers each column's kind.

It shares its scaler and its test for free text with the online model. The rest differs on purpose: with the whole
table at hand it can fit vocabularies, where `learning.features` must hash values that it has never seen.
"""

from collections.abc import Collection
from typing import Any, Literal, Protocol, Self, TypeAlias

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from streamsample.core.values import Floats, canonical_string, to_float, to_floats
from streamsample.learning.scaling import Scaler
from streamsample.learning.tokens import is_free_text

Kind = Literal["number", "time", "vector", "category", "text"]
_Column: TypeAlias = "pd.Series[Any]"

_MIN_PARSED_SHARE = 0.9  # of a column's values, for it to count as numbers or as times
_VALUES_TRIED_AS_TIMES = 1000
_MAX_TEXTS_AS_CATEGORIES = 30  # A column with so few distinct values is a category, even if they have spaces.
_MAX_CATEGORIES = 200
_MAX_TERMS = 20_000
_MAX_DENSE_COLUMNS = 1000
_MAX_DEVIATIONS = 10
_TEXT_SCALE = 3  # Without it, a whole text would weigh only as much as a single number.


def kind_of(column: _Column, categorical: Collection[str] = ()) -> Kind:
    """Infers a column's kind from its values, unless `categorical` names it."""
    if column.name in categorical:
        return "category"
    if pd.api.types.is_numeric_dtype(column):
        return "number"
    present = column.dropna()
    if np.isfinite(to_floats(present.tolist())).sum() >= _MIN_PARSED_SHARE * len(present):
        return "number"
    if all(map(_is_vector, present)):
        return "vector"
    if np.isfinite(_epoch_seconds(present[:_VALUES_TRIED_AS_TIMES])).mean() >= _MIN_PARSED_SHARE:
        return "time"
    distinct = set(as_text(present))
    if len(distinct) > _MAX_TEXTS_AS_CATEGORIES and sum(map(is_free_text, distinct)) > len(distinct) / 2:
        return "text"
    return "category"


def as_text(column: _Column) -> list[str]:
    """Returns the values as strings, with an empty one where a value is missing."""
    return [canonical_string(value) or "" for value in column.astype(object).where(column.notna(), None)]


class Encoding:
    """Scales numbers, vectors and ISO times, one-hot encodes categories, and turns text into TF-IDF.

    The result is dense unless it is wide. After `fit`, `matrix` holds the encoded rows that it was fitted to.
    """

    def __init__(self, categorical: Collection[str] = ()) -> None:
        self._categorical = categorical

    def fit(self, frame: pd.DataFrame) -> Self:
        self._encoders = {name: _encoder_for(kind_of(frame[name], self._categorical)) for name in frame}
        blocks = [encoder.fit_transform(frame[name]) for name, encoder in self._encoders.items()]
        self.matrix = _side_by_side(blocks, len(frame))
        return self

    def transform(self, frame: pd.DataFrame) -> Any:
        blocks = [encoder.transform(frame[name]) for name, encoder in self._encoders.items()]
        return _side_by_side(blocks, len(frame))


class _ColumnEncoder(Protocol):
    """Encodes one column as a dense or sparse block of the matrix."""

    def fit_transform(self, column: _Column) -> Any: ...

    def transform(self, column: _Column) -> Any: ...


class _TextEncoder:
    """TF-IDF of words and of pairs of words."""

    def __init__(self) -> None:
        self._vectorizer = TfidfVectorizer(
            token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), max_features=_MAX_TERMS, sublinear_tf=True
        )

    def fit_transform(self, column: _Column) -> Any:
        return _TEXT_SCALE * self._vectorizer.fit_transform(as_text(column))

    def transform(self, column: _Column) -> Any:
        return _TEXT_SCALE * self._vectorizer.transform(as_text(column))


class _CategoryEncoder:
    """One-hot encoding, in which rare and unknown categories share a column."""

    def __init__(self) -> None:
        self._one_hot = OneHotEncoder(
            handle_unknown="infrequent_if_exist", min_frequency=2, max_categories=_MAX_CATEGORIES
        )

    def fit_transform(self, column: _Column) -> Any:
        return self._one_hot.fit_transform(np.array(as_text(column), object)[:, None])

    def transform(self, column: _Column) -> Any:
        return self._one_hot.transform(np.array(as_text(column), object)[:, None])


class _NumberEncoder:
    """Scaled numbers, times or vectors. If any was missing at the fit, one more column marks the missing ones."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def fit_transform(self, column: _Column) -> Floats:
        self._width = max(map(len, column.dropna())) if self._kind == "vector" else 1
        values = self._as_numbers(column)
        self._scaler = Scaler(values, _MAX_DEVIATIONS)
        self._marks_missing = bool(np.isnan(values).any())
        return self._scaled(values)

    def transform(self, column: _Column) -> Floats:
        return self._scaled(self._as_numbers(column))

    def _scaled(self, values: Floats) -> Floats:
        deviations, is_missing = self._scaler.transform(values)
        return np.hstack([deviations, is_missing[:, :1]]) if self._marks_missing else deviations

    def _as_numbers(self, column: _Column) -> Floats:
        """Returns a row per value, with NaN where it is missing. A vector of another length counts as missing."""
        if self._kind == "number":
            return to_floats(column.tolist())[:, None]
        if self._kind == "time":
            return _epoch_seconds(column)[:, None]
        missing = [None] * self._width
        vectors = [value if isinstance(value, list) and len(value) == self._width else missing for value in column]
        return to_floats([element for vector in vectors for element in vector]).reshape(len(column), self._width)


def _encoder_for(kind: Kind) -> _ColumnEncoder:
    if kind == "text":
        return _TextEncoder()
    if kind == "category":
        return _CategoryEncoder()
    return _NumberEncoder(kind)


def _side_by_side(blocks: list[Any], row_count: int) -> Any:
    """Joins the blocks into one matrix, which is sparse only if it is wide and some block is sparse."""
    if any(map(sparse.issparse, blocks)) and sum(block.shape[1] for block in blocks) > _MAX_DENSE_COLUMNS:
        return sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")
    dense_blocks = [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks]
    return np.hstack([np.ones((row_count, 0)), *dense_blocks])


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and not any(np.isnan(to_float(element)) for element in value)


def _epoch_seconds(column: _Column) -> Floats:
    """Parses ISO 8601 times, with NaN for any other value."""
    times = pd.to_datetime(as_text(column), errors="coerce", utc=True, format="ISO8601")
    return np.where(times.isna(), np.nan, times.tz_localize(None).to_numpy("datetime64[s]").astype(np.int64))
