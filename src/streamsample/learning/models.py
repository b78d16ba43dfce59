"""River estimators behind one batch interface. Classes are known here by their index."""

import importlib
import inspect
import random
import sys
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from river import base, linear_model, multiclass, optim

from streamsample.errors import ConfigError
from streamsample.learning.features import WIDTH, Encoder
from streamsample.records.values import Floats, Label, Record

_REPLAY_MEMORY = 2000
_REPLAYS = 8  # earlier labels gone over again per new one, while labels are scarce


class Model(Protocol):
    def learn(self, records: Sequence[Record], targets: Sequence[int]) -> None: ...

    def predict(self, records: Sequence[Record]) -> Floats:
        """One row per record and one column per class, in proportion to the probabilities."""


class DefaultModel:
    """River's logistic regression, one per class against the rest, scored a batch at a time."""

    def __init__(self, encoder: Encoder, classes: int, seed: int) -> None:
        self._encoder, self._random = encoder, random.Random(seed)
        self._heads = {
            target: linear_model.LogisticRegression(optim.AdaGrad(0.3), intercept_lr=0.03)
            for target in (range(classes) if classes > 2 else [1])
        }
        self._weights = {target: np.zeros(WIDTH) for target in self._heads}
        self._is_stale = False
        self._memory: deque[tuple[Record, int]] = deque(maxlen=_REPLAY_MEMORY)

    def learn(self, records: Sequence[Record], targets: Sequence[int]) -> None:
        lessons = list(zip(records, targets, strict=True))
        replays = _REPLAYS * min(len(lessons), _REPLAY_MEMORY - len(self._memory))
        self._memory.extend(lessons if replays else ())
        lessons += self._random.choices(self._memory, k=replays)
        vectors = self._encoder.encode([record for record, _ in lessons], learn_from=len(records)).dicts()
        order = self._random.sample(range(len(lessons)), len(lessons))  # they may come sorted by class
        for own, head in self._heads.items():
            for at in order:
                head.learn_one(vectors[at], lessons[at][1] == own)
        self._is_stale = True

    def predict(self, records: Sequence[Record]) -> Floats:
        if self._is_stale:
            for target, head in self._heads.items():
                weights = head.weights
                self._weights[target][np.fromiter(weights, np.int64)] = list(weights.values())
            self._is_stale = False
        matrix = self._encoder.encode(records)
        logits = np.column_stack([matrix.dot(self._weights[t]) + head.intercept for t, head in self._heads.items()])
        odds = np.exp(np.clip(logits, -30, 30))
        return odds / (1 + odds) if len(self._heads) > 1 else np.column_stack([np.ones(len(odds)), odds])


class UserModel:
    """A user's river classifier. A bare one gets the encoded features; one that they built gets them by name."""

    def __init__(self, encoder: Encoder, classes: Sequence[Label], seed: int, source: Any) -> None:
        self._encoder, self._is_bare = encoder, inspect.isclass(source)
        if self._is_bare:
            estimator = source(seed=seed) if "seed" in inspect.signature(source).parameters else source()
        else:
            estimator = source.clone() if isinstance(source, base.Estimator) else source()
        if not hasattr(estimator, "learn_one") or not hasattr(estimator, "predict_proba_one"):
            raise TypeError(f"{type(estimator).__name__} lacks learn_one or predict_proba_one")
        if len(classes) > 2 and not getattr(estimator, "_multiclass", True):
            estimator = multiclass.OneVsRestClassifier(estimator)
        self._estimator = estimator
        self._classes = classes if len(classes) > 2 else [False, True]  # what river's binary models expect

    def learn(self, records: Sequence[Record], targets: Sequence[int]) -> None:
        for features, target in zip(self._features(records, len(records)), targets, strict=True):
            self._estimator.learn_one(features, self._classes[target])

    def predict(self, records: Sequence[Record]) -> Floats:
        predictions = map(self._estimator.predict_proba_one, self._features(records, 0))
        return np.array([[each.get(name, 0.0) for name in self._classes] for each in predictions], np.float64)

    def _features(self, records: Sequence[Record], learn_from: int) -> list[dict[Any, Any]]:
        return self._encoder.encode(records, learn_from).dicts() if self._is_bare else self._encoder.named(records)


def build(source: Any, encoder: Encoder, classes: Sequence[Label], seed: int, folder: Path) -> Model:
    """`source` is "default", "module:name", or what such a name would refer to."""
    if source == "default":
        return DefaultModel(encoder, len(classes), seed)
    try:
        return UserModel(encoder, classes, seed, _find(source, folder) if isinstance(source, str) else source)
    except Exception as error:
        raise ConfigError(f'model = "{source}" cannot be built: {type(error).__name__}: {error}') from error


def _find(reference: str, folder: Path) -> Any:
    module, _, name = reference.partition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    return getattr(importlib.import_module(module), name)
