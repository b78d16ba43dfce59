"""Models that learn the same labels, and when to fit them afresh."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Protocol

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.json_columns import taken
from streamsample.core.rows import FEEDBACK
from streamsample.core.values import Floats, Record
from streamsample.learning.features import Encoder, Features
from streamsample.learning.memory import CAPACITY, Memory
from streamsample.learning.tokens import Known

_MAX_BETWEEN_FITS = 50_000
_USUAL_LOSS_MEMORY, _TOLERATED_RISE, _ALARMING_EXCESS = 10_000, 1.5, 100.0


class Model(Protocol):
    """A target is a class's index, or a number."""

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        """Start afresh."""

    def learn(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        """Go on. Returns the losses that the model had on these labels, if it knows them."""

    def predict(self, features: Features) -> Floats:
        """A row per event: a column per class, in proportion to the probabilities, or one with the number."""


class Committee:
    """Usually of one. Several members each weigh the labels at random, as in a Bayesian bootstrap.

    Without `refits`, a model is not started afresh once it knows more than the memory holds.
    """

    def __init__(
        self, task: Task, encoder: Encoder, models: Callable[[], list[Model]], seed: int, refits: bool
    ) -> None:
        self._task, self._encoder, self._build, self._seed, self._refits = task, encoder, models, seed, refits
        self._models: list[Model] = []
        self.memory, self.labels = Memory(), 0
        self._since_fit, self._is_due, self._alarm = 0, True, _Alarm()
        self._known, self._known_until = Known(dict), CAPACITY  # the tokens of remembered texts
        self._class_weights = np.ones(len(task.classes or ()))

    def learn(self, source: str, ids: Sequence[Hashable], records: Sequence[Record], targets: Floats) -> None:
        given = np.flatnonzero(~np.isnan(targets))
        # An online step cannot unlearn. Natural labels are corrected too often to fit afresh for each.
        self._is_due |= source != FEEDBACK and self.memory.is_contradicted(source, ids, targets)
        replaced = self.memory.add(source, ids, records, targets)
        self.labels += len(given) - replaced
        self._since_fit += len(ids)
        # A fit costs more and gains less as labels pile up: it follows every 8th label at 400, every 1,250th at 5,000.
        if self._refits or self.labels <= CAPACITY:
            self._is_due |= self._since_fit >= min(self.labels**2 / 20_000, _MAX_BETWEEN_FITS)
        if not self._is_due and len(given):
            lessons = self._lessons(Features(self._encoder, taken(records, given)), targets[given], np.ones(len(given)))
            losses = [model.learn(*lesson) for model, lesson in zip(self._models, lessons, strict=True)]
            self._is_due = self._alarm.rings(losses[0])
        elif self._is_due and not self._refits and self.labels > CAPACITY / 2:  # before the memory lets go of any
            self._fit()

    def predict(self, features: Features) -> Floats:
        """By member, event and class."""
        if self._is_due:
            self._fit()
        said = np.stack([model.predict(features) for model in self._models])
        if not np.isfinite(said).all() or (self._task.classes and (said < 0).any()):
            raise ValueError("the model's output is negative or not finite")
        if not self._task.classes:
            return said
        totals = said.sum(axis=2, keepdims=True)
        return np.asarray(np.divide(said, totals, out=np.full_like(said, 1 / said.shape[2]), where=totals > 0))

    def _fit(self) -> None:
        records, targets, weights = self.memory.recall()
        if self._task.balanced:
            counts = np.bincount(targets.astype(np.int64), weights, len(self._class_weights))
            self._class_weights = counts.sum() / np.count_nonzero(counts) / counts.clip(1)
        if self.labels > self._known_until:  # by when the memory may have turned over
            self._known, self._known_until = Known(dict), self.labels + CAPACITY
        self._models, features = self._models or self._build(), Features(self._encoder, records, self._known)
        for model, lesson in zip(self._models, self._lessons(features, targets, weights), strict=True):
            model.fit(*lesson)
        self._since_fit, self._is_due = 0, False

    def _lessons(
        self, features: Features, targets: Floats, weights: Floats
    ) -> Iterator[tuple[Features, Floats, Floats]]:
        """One for each member."""
        rng = np.random.default_rng([self._seed % 2**64, self.labels])
        if self._task.balanced:
            weights = weights * self._class_weights[targets.astype(np.int64)]
        for _ in self._models:
            yield features, targets, weights * (rng.exponential(size=len(weights)) if len(self._models) > 1 else 1)


class _Alarm:
    """Rings when the losses have run well above their usual level, which small online steps are slow to mend."""

    def __init__(self) -> None:
        self._usual, self._seen, self._excess = 0.0, 0, 0.0

    def rings(self, losses: Floats) -> bool:
        if not len(losses):
            return False
        if self._seen:
            self._excess = max(0.0, self._excess + (losses - _TOLERATED_RISE * self._usual).sum())
        self._seen = min(self._seen + len(losses), max(_USUAL_LOSS_MEMORY, len(losses)))
        self._usual += (losses - self._usual).sum() / self._seen
        is_ringing = self._excess > _ALARMING_EXCESS
        self._excess *= not is_ringing
        return bool(is_ringing)
