"""A table's features as a matrix for scikit-learn, with no set-up."""

from collections.abc import Callable, Collection
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder

from streamsample.core.values import Floats, number, numbers, text
from streamsample.learning.scaling import centre_and_spread

Kind = Literal["number", "time", "vector", "category", "text"]
_MOSTLY, _FEW_TEXTS, _MOST_CATEGORIES, _MOST_WORDS, _MOST_DENSE = 0.9, 30, 200, 20_000, 1000
_TEXT = 3  # without it, a whole text would weigh as much as a single number


def kind_of(column: "pd.Series[Any]", categorical: Collection[str] = ()) -> Kind:
    given = column.dropna()
    if column.name in categorical:
        return "category"
    if pd.api.types.is_numeric_dtype(column) or np.isfinite(numbers(given.tolist())).sum() >= _MOSTLY * len(given):
        return "number"
    if all(isinstance(value, list) and not any(np.isnan(number(one)) for one in value) for value in given):
        return "vector"
    if np.isfinite(_seconds(given[:1000])).mean() >= _MOSTLY:
        return "time"
    spelled = set(as_text(given))
    return (
        "text"
        if len(spelled) > _FEW_TEXTS and sum(" " in value for value in spelled) > len(spelled) / 2
        else "category"
    )


def as_text(column: "pd.Series[Any]") -> list[str]:
    """Empty where missing."""
    return [text(value) or "" for value in column.astype(object).where(column.notna(), None)]


class Encoding:
    """Numbers and ISO times are scaled, with a mark where one is missing; categories are one-hot, and text is TF-IDF.

    The matrix is dense unless it is wide. `matrix` is that of the rows that it was fitted to.
    """

    def __init__(self, categorical: Collection[str] = ()) -> None:
        self._categorical = categorical

    def fit(self, frame: pd.DataFrame) -> Self:
        fitted = {name: _fitted(frame[name], kind_of(frame[name], self._categorical)) for name in frame}
        self._parts = {name: part for name, (part, _) in fitted.items()}
        self.matrix = _joined(len(frame), [block for _, block in fitted.values()])
        return self

    def transform(self, frame: pd.DataFrame) -> Any:
        return _joined(len(frame), [part(frame[name]) for name, part in self._parts.items()])


def _joined(rows: int, blocks: list[Any]) -> Any:
    if any(map(sparse.issparse, blocks)) and sum(block.shape[1] for block in blocks) > _MOST_DENSE:
        return sparse.hstack(list(map(sparse.csr_matrix, blocks)), format="csr")
    return np.hstack([np.ones((rows, 0)), *(own if isinstance(own, np.ndarray) else own.toarray() for own in blocks)])


def _fitted(column: "pd.Series[Any]", kind: Kind) -> tuple[Callable[["pd.Series[Any]"], Any], Any]:
    """What encodes such a column, and what it makes of this one."""
    if kind == "text":
        words = TfidfVectorizer(
            token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), max_features=_MOST_WORDS, sublinear_tf=True
        )
        return lambda own: _TEXT * words.transform(as_text(own)), _TEXT * words.fit_transform(as_text(column))
    if kind == "category":
        codes = OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=2, max_categories=_MOST_CATEGORIES)
        block = codes.fit_transform(np.array(as_text(column), object)[:, None])
        return lambda own: codes.transform(np.array(as_text(own), object)[:, None]), block
    width = max(map(len, column.dropna())) if kind == "vector" else 1
    values = _amounts(column, width, kind)
    is_gappy = bool(np.isnan(values).any())
    centres, spreads = np.array(
        [centre_and_spread(own[~np.isnan(own)] if np.isfinite(own).any() else np.zeros(1)) for own in values.T]
    ).T

    def scaled(amounts: Floats) -> Floats:
        deviations = ((amounts - centres) / spreads).clip(-10, 10)
        return np.hstack([np.nan_to_num(deviations), np.isnan(deviations[:, : int(is_gappy)])])

    return lambda own: scaled(_amounts(own, width, kind)), scaled(values)


def _seconds(column: "pd.Series[Any]") -> Floats:
    moments = pd.to_datetime(as_text(column), errors="coerce", utc=True, format="ISO8601")
    return np.where(moments.isna(), np.nan, moments.tz_localize(None).to_numpy("datetime64[s]").astype(np.int64))


def _amounts(column: "pd.Series[Any]", width: int, kind: Kind) -> Floats:
    if kind == "number":
        return numbers(column.tolist())[:, None]
    if kind == "time":
        return _seconds(column)[:, None]
    cells = [value if isinstance(value, list) and len(value) == width else [None] * width for value in column]
    return numbers([one for cell in cells for one in cell]).reshape(len(column), width)
