"""A user's river estimator, behind the default model's interface."""

import inspect
from itertools import pairwise
from typing import Any

import numpy as np
from river import base, multiclass

from streamsample.config.tasks import Task
from streamsample.core.values import Floats
from streamsample.learning.features import Features
from streamsample.learning.scaling import Scaler

_MAX_REPEATS = 20


class UserModel:
    """A bare class gets the scaled and hashed features; an estimator that the user built gets them by name."""

    def __init__(self, task: Task, seed: int, source: Any) -> None:
        self._task, self._seed, self._source, self._rng = task, seed, source, np.random.default_rng(seed)
        classes = task.classes or []
        self._classes = [False, True] if len(classes) == 2 else classes  # what river's binary models expect
        self._estimator = self._new()

    def _new(self) -> Any:
        source, is_bare = self._source, bool(inspect.isclass(self._source))
        if is_bare:
            estimator = source(seed=self._seed) if "seed" in inspect.signature(source).parameters else source()
        else:
            estimator = source.clone() if isinstance(source, base.Estimator) else source()
        if not hasattr(estimator, "learn_one") or not hasattr(estimator, self._method):
            raise TypeError(f"{type(estimator).__name__} lacks learn_one or {self._method}")
        is_binary_only = len(self._classes) > 2 and not getattr(estimator, "_multiclass", True)
        return multiclass.OneVsRestClassifier(estimator) if is_binary_only else estimator

    @property
    def _method(self) -> str:
        return "predict_proba_one" if self._classes else "predict_one"

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        self._estimator, self._scaler = self._new(), Scaler(features.table)
        self.learn(features, targets, weights / weights.mean())

    def learn(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        """Not every estimator takes weights, so they become repeats. The rows may have come sorted by class."""
        rows, repeats = self._rows(features), (weights + self._rng.random(len(weights))).clip(max=_MAX_REPEATS)
        for at in self._rng.permutation(np.repeat(np.arange(len(rows)), repeats.astype(np.int64))).tolist():
            self._estimator.learn_one(rows[at], self._classes[int(targets[at])] if self._classes else targets.item(at))
        return np.empty(0)  # following drift is the estimator's own affair

    def predict(self, features: Features) -> Floats:
        said = map(getattr(self._estimator, self._method), self._rows(features))
        found = [[each.get(name, 0.0) for name in self._classes] if self._classes else [each] for each in said]
        return np.array(found, np.float64)

    def _rows(self, features: Features) -> list[dict[Any, Any]]:
        if not inspect.isclass(self._source):
            return features.named
        table = features.table
        numbers, slots, values = self._scaler(table).tolist(), (-1 - table.slots).tolist(), table.values.tolist()
        edges = pairwise(np.searchsorted(table.rows, np.arange(len(numbers) + 1)).tolist())
        return [
            dict(enumerate(own)) | dict(zip(slots[a:b], values[a:b], strict=True))
            for own, (a, b) in zip(numbers, edges, strict=True)
        ]
