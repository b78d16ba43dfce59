"""The function that the reruns call, and the rows that they give it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from streamsample.core.values import Floats, Ints, Mask
from streamsample.dataset.encoding import Encoding
from streamsample.dataset.leakage.splits import Split
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_MOST_TRAINING, _MOST_TEST = 3000, 1500


class Fit(NamedTuple):
    scores: Any  # per test row: a number, or one per class
    prepared: Any = None  # the training rows' features as the model got them: a frame, or a dense or sparse matrix
    importances: Any = None  # a number by feature name


# (all rows' raw features, all rows' labels, which rows are for training) -> a Fit, or only its scores
Train = Callable[[pd.DataFrame, "pd.Series[Any]", Mask], Any]


def ridge(
    features: pd.DataFrame, labels: "pd.Series[Any]", is_training: Mask, categorical: Collection[str] = ()
) -> Fit:
    """The default: a linear model, with everything fitted on the training rows."""
    encoding, known = Encoding(categorical).fit(features[is_training]), labels[is_training]
    model = Ridge().fit(encoding.matrix, pd.get_dummies(known, dtype=float) if known.dtype.kind == "i" else known)
    return Fit(model.predict(encoding.transform(features[~is_training])), encoding.matrix)


@dataclass(frozen=True, slots=True)
class Trial:
    """One input to the function. Training rows come first, and the index holds the table's row numbers."""

    train: Train
    features: pd.DataFrame
    labels: "pd.Series[Any]"
    is_training: Mask
    classes: int  # 0 for a quantity

    @classmethod
    def of(cls, data: Dataset, split: Split, train: Train, rng: np.random.Generator) -> "Trial":
        targets, (training, *_, test) = data.targets, split.parts.values()
        groups = targets if data.classes else np.zeros(len(data))
        seen = np.unique(groups[training])
        training = _sample(training, groups, _MOST_TRAINING, rng)
        rows = np.concatenate([training, _sample(test[np.isin(groups[test], seen)], groups, _MOST_TEST, rng)])
        labels = pd.Series(np.searchsorted(seen, targets[rows]) if data.classes else targets[rows], rows)
        features, is_training = data.frame[data.features].iloc[rows], np.arange(len(rows)) < len(training)
        return cls(train, features, labels.rename(data.label), is_training, len(seen) if data.classes else 0)

    @property
    def truth(self) -> Floats:
        return self.labels[~self.is_training].to_numpy(np.float64)

    def run(self) -> Fit:
        """With the scores as a matrix: a column per class, or one for a quantity."""
        try:
            result = self.train(self.features.copy(), self.labels.copy(), self.is_training.copy())
            fit = Fit(*result) if isinstance(result, tuple) else Fit(result)
            scores = np.array(fit.scores, np.float64, ndmin=1)
            importances = None if fit.importances is None else pd.Series(fit.importances, dtype=np.float64, copy=True)
        except Exception as error:
            said = " ".join(str(error).split())[:300]
            raise InputError(f"the training function failed: {type(error).__name__}: {said}") from error
        scores = scores[:, None] if scores.ndim == 1 else scores
        if scores.shape[1] == 1 and self.classes == 2:
            scores = np.hstack([1 - scores, scores])
        elif scores.shape[1] == 1 and self.classes and np.isin(scores, range(self.classes)).all():
            scores = np.eye(self.classes)[scores[:, 0].astype(int)]
        if scores.shape != (wanted := (len(self.truth), self.classes or 1)):
            raise InputError(f"the training function should score the test rows, in shape {wanted}, not {scores.shape}")
        if not np.isfinite(scores).all():
            raise InputError("the training function gave a score that is not a number")
        return Fit(scores, fit.prepared, importances)


def _sample(rows: Ints, groups: Floats, most: int, rng: np.random.Generator) -> Ints:
    """Takes from each class in turn, so that rare ones stay. The rows keep their order."""
    order = rng.permutation(len(rows))
    turns = pd.Series(order).groupby(groups[rows[order]]).cumcount().to_numpy()
    return rows[np.sort(order[np.argsort(turns, kind="stable")[:most]])]
