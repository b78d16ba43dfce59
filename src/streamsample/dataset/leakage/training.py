"""Calls the training function for the checks that rerun it, and validates what it returns."""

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

_MAX_TRAINING_ROWS = 3000
_MAX_TEST_ROWS = 1500


class Fit(NamedTuple):
    """What a training function returns. The optional fields can show leaks that the scores hide."""

    scores: Any  # For each test row, one number or one per class.
    prepared: Any = None  # The training rows' features as the model got them: a frame, or a dense or sparse matrix.
    importances: Any = None  # A number for each feature name.


# A training function takes all rows' raw features, all rows' labels, and a mask of the training rows.
# It returns a Fit, or only the scores.
Train = Callable[[pd.DataFrame, "pd.Series[Any]", Mask], Any]


def ridge(
    features: pd.DataFrame, labels: "pd.Series[Any]", is_training: Mask, categorical: Collection[str] = ()
) -> Fit:
    """Fits an encoding and a ridge regression to the training rows alone. This is the default training function."""
    encoding = Encoding(categorical).fit(features[is_training])
    training_labels = labels[is_training]
    has_classes = training_labels.dtype.kind == "i"
    targets = pd.get_dummies(training_labels, dtype=float) if has_classes else training_labels
    model = Ridge().fit(encoding.matrix, targets)
    return Fit(model.predict(encoding.transform(features[~is_training])), encoding.matrix)


@dataclass(frozen=True, slots=True)
class Trial:
    """A training function with one input for it. Training rows come first, and the index holds their row numbers."""

    train: Train
    features: pd.DataFrame
    labels: "pd.Series[Any]"
    is_training: Mask
    class_count: int  # 0 if the label is a quantity.

    @classmethod
    def of(cls, data: Dataset, split: Split, train: Train, rng: np.random.Generator) -> "Trial":
        """Samples rows from the first and the last part of the split.

        Only the classes that have training rows are kept, and they are numbered from 0.
        """
        training_rows, *_, test_rows = split.parts.values()
        targets = data.targets
        strata = targets if data.classes else np.zeros(len(data))
        training_strata = np.unique(strata[training_rows])
        test_rows = test_rows[np.isin(strata[test_rows], training_strata)]
        training_rows = _sample_evenly(training_rows, strata, _MAX_TRAINING_ROWS, rng)
        test_rows = _sample_evenly(test_rows, strata, _MAX_TEST_ROWS, rng)

        rows = np.concatenate([training_rows, test_rows])
        labels = np.searchsorted(training_strata, targets[rows]) if data.classes else targets[rows]
        return cls(
            train,
            features=data.frame[data.features].iloc[rows],
            labels=pd.Series(labels, rows, name=data.label),
            is_training=np.arange(len(rows)) < len(training_rows),
            class_count=len(training_strata) if data.classes else 0,
        )

    @property
    def test_labels(self) -> Floats:
        return self.labels[~self.is_training].to_numpy(np.float64)

    @property
    def test_rows(self) -> Ints:
        """The test rows' numbers in the table."""
        return self.labels.index[~self.is_training].to_numpy()

    def run(self) -> Fit:
        """Calls the function on a copy of the input, and returns its result with the scores as a matrix."""
        try:
            result = self.train(self.features.copy(), self.labels.copy(), self.is_training.copy())
            fit = Fit(*result) if isinstance(result, tuple) else Fit(result)
            scores = np.array(fit.scores, np.float64, ndmin=1)
            importances = None if fit.importances is None else pd.Series(fit.importances, dtype=np.float64, copy=True)
        except Exception as error:
            message = " ".join(str(error).split())[:300]
            raise InputError(f"the training function failed: {type(error).__name__}: {message}") from error
        return Fit(self._score_matrix(scores), fit.prepared, importances)

    def _score_matrix(self, scores: Floats) -> Floats:
        """Returns the scores with a column for each class, or with one column for a quantity."""
        if scores.ndim == 1:
            scores = scores[:, None]
        if scores.shape[1] == 1 and self.class_count:
            if self.class_count == 2:  # These are the second class's scores.
                scores = np.hstack([1 - scores, scores])
            elif np.isin(scores, range(self.class_count)).all():  # These are predicted classes.
                scores = np.eye(self.class_count)[scores[:, 0].astype(int)]
        shape = (len(self.test_labels), self.class_count or 1)
        if scores.shape != shape:
            raise InputError(f"the training function should score the test rows, in shape {shape}, not {scores.shape}")
        if not np.isfinite(scores).all():
            raise InputError("the training function gave a score that is not a number")
        return scores


def _sample_evenly(rows: Ints, strata: Floats, limit: int, rng: np.random.Generator) -> Ints:
    """Returns up to `limit` random rows, in their order. It takes from each stratum in turn, so rare classes stay."""
    shuffled = rng.permutation(len(rows))
    rank_in_stratum = pd.Series(shuffled).groupby(strata[rows[shuffled]]).cumcount().to_numpy()
    chosen = shuffled[np.argsort(rank_in_stratum, kind="stable")[:limit]]
    return rows[np.sort(chosen)]
