"""Runs a user's river estimator in place of the default model."""

import inspect
from itertools import pairwise
from typing import Any

import numpy as np
from river import base, multiclass
from river.base.estimator import unwrap_estimator

from streamsample.config.tasks import Task
from streamsample.core.values import Floats
from streamsample.errors import ConfigError
from streamsample.learning.committee import Committee
from streamsample.learning.features import Encoder, Features
from streamsample.learning.memory import CAPACITY
from streamsample.learning.scaling import TableScaler

_MAX_REPEATS = 20
_KINDS: dict[type, str] = {
    base.MultiLabelClassifier: "a multi-label classifier",
    base.MultiTargetRegressor: "a multi-target regressor",
    base.Classifier: "a classifier",
    base.Regressor: "a regressor",
    base.Clusterer: "a clusterer",
    base.AnomalyDetector: "an anomaly detector",
    base.Transformer: "a transformer",
}


class UserCommittee(Committee):
    """Trains copies of a user's estimator. `template` is its class, an instance, or a function that returns one.

    Regular refits stop once there are more labels than the memory holds, because the estimator would lose the rest.
    The members are built at once, so that an unusable template raises at the start.
    """

    def __init__(self, task: Task, template: Any, encoder: Encoder, n_models: int, seed: int) -> None:
        super().__init__(encoder, n_models, seed, task.balanced)
        self._classes = task.classes or []
        self._template = template
        self._build_members()

    @property
    def class_count(self) -> int:
        return len(self._classes)

    def _new_member(self, seed: int) -> "UserModel":
        return UserModel(self._template, self._classes, seed)

    def _is_interval_over(self) -> bool:
        return self.labels <= CAPACITY and super()._is_interval_over()

    def _can_put_off_refit(self) -> bool:
        """The estimator must see every label before the memory drops it."""
        return self.labels <= CAPACITY / 2


class UserModel:
    """Adapts one river estimator to the `Member` protocol. `classes` is empty for a number.

    A bare class gets the scaled and hashed features. An estimator that the user built gets the features by name.
    """

    def __init__(self, template: Any, classes: list[Any], seed: int) -> None:
        self._template = template
        self._is_bare_class = inspect.isclass(template)
        self._classes = [False, True] if len(classes) == 2 else classes  # River's binary models expect these.
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._estimator = self._new_estimator()

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        self._estimator = self._new_estimator()
        self._scaler = TableScaler(features.table)
        self.update(features, targets, weights / weights.mean())

    def update(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        """Learns the examples in random order, since they may come sorted by class.

        Not every estimator takes weights, so a weight becomes a number of repeats, rounded at random. No losses are
        returned: following drift is left to the estimator.
        """
        inputs = self._inputs(features)
        repeats = (weights + self._rng.random(len(weights))).clip(max=_MAX_REPEATS).astype(np.int64)
        for row in self._rng.permutation(np.repeat(np.arange(len(inputs)), repeats)).tolist():
            label = self._classes[int(targets[row])] if self._classes else targets.item(row)
            self._estimator.learn_one(inputs[row], label)
        return np.empty(0)

    def predict(self, features: Features) -> Floats:
        inputs = self._inputs(features)
        if not self._classes:
            return np.array([[self._estimator.predict_one(x)] for x in inputs], np.float64)
        predictions = map(self._estimator.predict_proba_one, inputs)
        return np.array([[by_class.get(name, 0.0) for name in self._classes] for by_class in predictions], np.float64)

    def _new_estimator(self) -> Any:
        template = self._template
        if isinstance(template, base.Estimator):
            estimator: Any = template.clone()
        elif self._is_bare_class and "seed" in inspect.signature(template).parameters:
            estimator = template(seed=self._seed)
        else:
            estimator = template()
        _check_kind(estimator, has_classes=bool(self._classes))
        if len(self._classes) > 2 and not getattr(estimator, "_multiclass", True):
            return multiclass.OneVsRestClassifier(estimator)
        return estimator

    def _inputs(self, features: Features) -> list[dict[Any, Any]]:
        """Returns a dict per event. For a bare class, numbers have the keys 0, 1, ... and tokens -1, -2, ..."""
        if not self._is_bare_class:
            return features.named
        table = features.table
        scaled_rows = self._scaler.transform(table).tolist()
        token_keys = (-1 - table.slots).tolist()
        token_values = table.values.tolist()
        return [
            dict(enumerate(scaled)) | dict(zip(token_keys[start:stop], token_values[start:stop], strict=True))
            for scaled, (start, stop) in zip(scaled_rows, pairwise(table.row_starts().tolist()), strict=True)
        ]


def _check_kind(estimator: Any, has_classes: bool) -> None:
    """Raises ConfigError unless the estimator suits the task. One outside river's classes needs only the methods."""
    last_step = unwrap_estimator(estimator)  # A pipeline has every method, whatever it ends in.
    name = type(last_step).__name__
    subject = name if last_step is estimator else f"its last step, {name},"
    if has_classes:
        needed_kind: type = base.Classifier
        need = "a task with classes needs a classifier"
        predict = "predict_proba_one"
    else:
        needed_kind = base.Regressor
        need = "a numeric task needs a regressor"
        predict = "predict_one"

    kind = next((kind for kind in _KINDS if isinstance(last_step, kind)), needed_kind)
    if kind is not needed_kind:
        raise ConfigError(f"{subject} is {_KINDS[kind]}, but {need}")
    for method in ("learn_one", predict):
        if not hasattr(last_step, method):
            raise ConfigError(f"{subject} has no {method}, but {need} that has")
    if getattr(type(last_step), predict, None) is base.Classifier.predict_proba_one:  # This one only raises.
        raise ConfigError(f"{subject} gives no probabilities, but {need} that does")
