"""The default model, as river estimators.

River's methods convert their input and call `Committee.learn_batch` or `Committee.predict_batch`. The daemon calls
those two directly, with batches that are already parsed into columns.
"""

import copy
import math
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
from river import base
from river.utils import dataframe

from streamsample.core.labels import LabelReader
from streamsample.core.values import Floats, Record, for_message
from streamsample.errors import ConfigError, RecordError
from streamsample.learning.committee import Committee
from streamsample.learning.features import Encoder, Features
from streamsample.learning.fourier_model import FourierModel

_LOSSES = ("log", "focal")
_read_number = LabelReader(None)


class _OnlineEstimator(Committee):
    """What the classifier and the regressor share. River's `clone` needs each parameter kept under its own name."""

    def __init__(
        self,
        features: str | Sequence[str] | None,
        categorical: str | Sequence[str] | None,
        n_models: int,
        drift_detector: base.DriftDetector | None,
        seed: int | None,
        balanced: bool = False,
    ) -> None:
        if n_models < 1:
            raise ConfigError(f"n_models = {n_models} should be 1 or more")
        self.features = _as_names(features)
        self.categorical = _as_names(categorical)
        self.drift_detector = drift_detector
        self.seed = seed
        seed = secrets.randbits(32) if seed is None else seed
        encoder = Encoder.from_seed(self.features, self.categorical or (), seed)
        detector = None if drift_detector is None else drift_detector.clone()
        super().__init__(encoder, n_models, seed, balanced, detector)

    def learn_one(self, x: Mapping[Any, Any], y: Any) -> None:
        self.learn_batch([_as_record(x)], self._targets([y]))

    def learn_many(self, X: Any, y: Any) -> None:
        """Learns a data frame and a series, from pandas, Polars, PyArrow or any other library that river accepts."""
        records = _frame_records(dataframe.into_frame(X))
        labels = dataframe.into_series(y).to_list()
        if len(records) != len(labels):
            raise RecordError(
                f"each row needs one label, but there are {len(records):,} rows and {len(labels):,} labels"
            )
        self.learn_batch(records, self._targets(labels))

    def _targets(self, labels: Sequence[Any]) -> Floats:
        """Converts labels to the targets that `learn_batch` takes."""
        raise NotImplementedError

    def _mean_prediction(self, records: Sequence[Record]) -> Floats:
        mean: Floats = self.predict_batch(Features(self.encoder, records)).mean(axis=0)
        return mean


class OnlineClassifier(_OnlineEstimator, base.Classifier):
    """Logistic regression on numbers, categories and text, with random Fourier features that approximate an RBF kernel.

    It needs no scaler or encoder in front of it. It learns each label by an AdaGrad step, and from time to time it is
    refitted by L-BFGS to its latest 4,000 labels: often while labels are few, seldom once they are many, and early if
    its loss rises. A refit that is due runs at the next prediction. `learn_many` takes one step per 128 rows, so
    between refits it differs slightly from `learn_one`, as it does for river's own linear models.

    Parameters
    ----------
    classes
        Every class, in the order of the probabilities. By default they are discovered from the labels.
    features
        The fields to learn from, as keys or dotted paths. By default, all.
    categorical
        The fields whose numbers are codes, not quantities.
    loss
        "log" or "focal".
    balanced
        Whether every class gets the same total weight.
    n_models
        The number of models to average. If there are several, each weighs the labels at random.
    drift_detector
        A river drift detector that is given each label's loss, and triggers a refit. By default, `LossRiseDetector`.
    seed
        Seeds the hashes, the Fourier features and the random weights. None draws a seed.

    Examples
    --------
    >>> model = OnlineClassifier()
    >>> for degrees in range(40):
    ...     model.learn_one({"celsius": degrees}, "warm" if degrees >= 20 else "cold")
    >>> model.predict_one({"celsius": 35})
    'warm'

    References
    ----------
    Rahimi and Recht 2007, "Random Features for Large-Scale Kernel Machines".
    """

    def __init__(
        self,
        classes: Sequence[Any] | None = None,
        features: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        loss: Literal["log", "focal"] = "log",
        balanced: bool = False,
        n_models: int = 1,
        drift_detector: base.DriftDetector | None = None,
        seed: int | None = 0,
    ) -> None:
        if loss not in _LOSSES:
            raise ConfigError(f'loss = {for_message(loss)} should be "log" or "focal"')
        self.classes = None if classes is None else list(classes)
        self.loss = loss
        self._class_indexes = {name: index for index, name in enumerate(self.classes or ())}
        if self.classes is not None and not 2 <= len(self._class_indexes) == len(self.classes):
            raise ConfigError(f"classes = {for_message(self.classes)} should be two or more different values")
        super().__init__(features, categorical, n_models, drift_detector, seed, balanced)

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def class_count(self) -> int:
        return len(self._class_indexes)

    def predict_proba_one(self, x: Mapping[Any, Any], **kwargs: Any) -> dict[Any, float]:
        probabilities = self._probabilities([_as_record(x)])[0]
        return dict(zip(self._class_indexes, probabilities.tolist(), strict=True))

    def predict_proba_many(self, X: Any) -> Any:
        """Returns a data frame of the same library as `X`, with a column per class."""
        frame = dataframe.into_frame(X)
        probabilities = self._probabilities(_frame_records(frame))
        return dataframe.to_native_frame(probabilities, like=frame, columns=list(self._class_indexes))

    def predict_many(self, X: Any) -> Any:
        """Returns a series with each row's likeliest class, or with None while no class is known."""
        frame = dataframe.into_frame(X)
        classes = list(self._class_indexes)
        predictions = [None] * len(frame)
        if classes:
            likeliest = self._probabilities(_frame_records(frame)).argmax(axis=1)
            predictions = [classes[index] for index in likeliest.tolist()]
        return dataframe.to_native_series(predictions, name=None, like=frame)

    def _new_member(self, seed: int) -> FourierModel:
        return FourierModel(self.class_count, self.loss, seed)

    def _probabilities(self, records: Sequence[Record]) -> Floats:
        if not records or not self.labels or self.class_count < 2:
            return np.ones((len(records), self.class_count)) / self.class_count
        return self._mean_prediction(records)

    def _targets(self, labels: Sequence[Any]) -> Floats:
        new_labels = [label for label in dict.fromkeys(labels) if label not in self._class_indexes]
        if new_labels:
            self._add_classes(new_labels)
        return np.array([self._class_indexes[label] for label in labels], np.float64)

    def _add_classes(self, labels: Sequence[Any]) -> None:
        if any(map(_is_missing, labels)):
            raise RecordError("a label is missing")
        if self.classes is not None:
            raise RecordError(
                f"the label {for_message(labels[0])} is not one of the classes {for_message(self.classes)}"
            )
        if not self._class_indexes and isinstance(labels[0], bool | np.bool_):
            labels = [False, True, *labels]  # River's wrappers expect both from a binary classifier.
        for label in labels:
            self._class_indexes.setdefault(label, len(self._class_indexes))
        self._discard_members()


class OnlineRegressor(_OnlineEstimator, base.Regressor):
    """Huber regression on numbers, categories and text, with random Fourier features that approximate an RBF kernel.

    It learns and is refitted as `OnlineClassifier` is, and the parameters mean the same. Neither the features nor the
    target need scaling. It predicts 0 until it has a label.

    Examples
    --------
    >>> model = OnlineRegressor()
    >>> for kilometres in range(40):
    ...     model.learn_one({"kilometres": kilometres}, 5 + 2 * kilometres)
    >>> round(model.predict_one({"kilometres": 20}))
    45
    """

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        categorical: str | Sequence[str] | None = None,
        n_models: int = 1,
        drift_detector: base.DriftDetector | None = None,
        seed: int | None = 0,
    ) -> None:
        super().__init__(features, categorical, n_models, drift_detector, seed)

    @property
    def class_count(self) -> int:
        return 0

    def predict_one(self, x: Mapping[Any, Any]) -> float:
        return self._predictions([_as_record(x)]).item()

    def predict_many(self, X: Any) -> Any:
        """Returns a series of the same library as `X`."""
        frame = dataframe.into_frame(X)
        return dataframe.to_native_series(self._predictions(_frame_records(frame)), name=None, like=frame)

    def _new_member(self, seed: int) -> FourierModel:
        return FourierModel(0, "huber", seed)

    def _predictions(self, records: Sequence[Record]) -> Floats:
        if not records or not self.labels:
            return np.zeros(len(records))
        return self._mean_prediction(records)[:, 0]

    def _targets(self, labels: Sequence[Any]) -> Floats:
        targets = []
        for label in labels:
            try:
                targets.append(_read_number(label))
            except RecordError as error:
                raise RecordError(f"the label {for_message(label)} {error}") from None
        return np.array(targets, np.float64)


def _as_names(names: str | Iterable[str] | None) -> list[str] | None:
    """Returns a list, never a tuple: river's `clone` fails on an empty tuple."""
    if names is None:
        return None
    return [names] if isinstance(names, str) else list(names)


def _as_record(x: Mapping[Any, Any]) -> Record:
    """Returns a copy without the missing values. The memory keeps the record, and the caller may change `x` later."""
    return {
        name: copy.deepcopy(value) if isinstance(value, dict | list | np.ndarray) else value
        for name, value in x.items()
        if not _is_missing(value)
    }


def _frame_records(frame: Any) -> list[Record]:
    if not frame.columns:  # pandas would give no rows at all
        return [{} for _ in range(len(frame))]
    return [_as_record(row) for row in frame.iter_rows(named=True)]


def _is_missing(value: object) -> bool:
    """Tells whether the value is None, NaN, or pandas' NA or NaT, without importing pandas."""
    if isinstance(value, float | np.floating):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")
