"""Trains one or several models on the same labels, by online steps and occasional refits."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Protocol

import numpy as np
from river import base

from streamsample.core.hashing import salt
from streamsample.core.json_columns import take_records
from streamsample.core.rows import FEEDBACK
from streamsample.core.values import Floats, Record
from streamsample.learning.features import Encoder, Features
from streamsample.learning.memory import CAPACITY, Memory
from streamsample.learning.refits import LossRiseDetector, detects_drift, refit_interval
from streamsample.learning.tokens import TokenCache


class Member(Protocol):
    """One model of a committee. A target is a class's index, or a number."""

    def fit(self, features: Features, targets: Floats, weights: Floats) -> None:
        """Forgets everything, and learns these examples."""

    def update(self, features: Features, targets: Floats, weights: Floats) -> Floats:
        """Learns these examples online. Returns their losses before the update, or none if it does not know them."""

    def predict(self, features: Features) -> Floats:
        """Returns a row per event: a column per class, in proportion to the probabilities, or one with the number."""


class Committee(ABC):
    """The base of the default estimators and of the wrapper around a user's estimator.

    It usually has one member. If it has several, each weighs the labels at random, as in a Bayesian bootstrap.

    Every label goes into the memory. A refit to the memory becomes due when `refit_interval` more labels have come,
    when a label is changed or undone, or when the drift detector fires. The refit is put off until the next
    prediction, so that one serves many batches of labels. While none is due, labels are learned online.
    """

    def __init__(
        self,
        encoder: Encoder,
        n_models: int,
        seed: int,
        balanced: bool,
        drift_detector: base.DriftDetector | None = None,
    ) -> None:
        self.encoder = encoder
        self.n_models = n_models
        self.balanced = balanced
        self.members: list[Member] = []
        self.memory = Memory()
        self.labels = 0  # learned so far, less those replaced or undone
        self.labels_since_refit = 0
        self._seed = seed
        self._detector = LossRiseDetector() if drift_detector is None else drift_detector
        self._is_refit_due = True
        self._class_weights = np.empty(0)  # set by each refit, if balanced
        self._next_serial = 0
        self._token_cache = TokenCache(dict)  # so that a remembered text is not tokenised for every refit
        self._token_cache_expiry = CAPACITY

    @property
    @abstractmethod
    def class_count(self) -> int:
        """The number of classes, or 0 if the target is a number."""

    @abstractmethod
    def _new_member(self, seed: int) -> Member: ...

    def learn_batch(
        self, records: Sequence[Record], targets: Floats, ids: Sequence[Hashable] | None = None, source: str = ""
    ) -> None:
        """Learns a target per record. The records are kept, not copied.

        With `ids`, a target replaces the earlier one of its id and source, and NaN only removes that.
        """
        if ids is None:
            ids = range(self._next_serial, self._next_serial + len(records))
            self._next_serial += len(records)
        elif source != FEEDBACK and self.memory.is_contradicted(source, ids, targets):
            # An online step cannot unlearn. Feedback is exempt, since it is corrected too often to refit each time.
            self._is_refit_due = True

        labelled_rows = np.flatnonzero(~np.isnan(targets))
        replaced = self.memory.add(source, ids, records, targets)
        self.labels += len(labelled_rows) - replaced
        self.labels_since_refit += len(ids)
        if self._is_interval_over():
            self._is_refit_due = True

        if self._is_refit_due:
            if not self._can_put_off_refit():
                self._refit()
        elif len(labelled_rows):
            self._update(Features(self.encoder, take_records(records, labelled_rows)), targets[labelled_rows])

    def predict_batch(self, features: Features) -> Floats:
        """Returns probabilities by member, event and class. For a number, the last axis holds just the prediction."""
        if self._is_refit_due:
            self._refit()
        outputs = np.stack([member.predict(features) for member in self.members])
        if not np.isfinite(outputs).all() or (self.class_count and (outputs < 0).any()):
            raise ValueError("the model's output is negative or not finite")
        if not self.class_count:
            return outputs
        totals = outputs.sum(axis=2, keepdims=True)
        uniform = np.full_like(outputs, 1 / outputs.shape[2])
        return np.asarray(np.divide(outputs, totals, out=uniform, where=totals > 0))

    def _is_interval_over(self) -> bool:
        return self.labels_since_refit >= refit_interval(self.labels)

    def _can_put_off_refit(self) -> bool:
        return True

    def _build_members(self) -> None:
        seeds = [salt(self._seed, f"model/{number}") % 2**32 for number in range(self.n_models)]
        self.members = [self._new_member(seed) for seed in seeds]

    def _discard_members(self) -> None:
        """Makes the next prediction build and fit new members, as a new class requires."""
        self.members = []
        self._is_refit_due = True

    def _update(self, features: Features, targets: Floats) -> None:
        member_weights = self._member_weights(targets, np.ones(len(targets)))
        losses = [
            member.update(features, targets, weights)
            for member, weights in zip(self.members, member_weights, strict=True)
        ]
        self._is_refit_due = detects_drift(self._detector, losses[0])

    def _refit(self) -> None:
        records, targets, age_weights = self.memory.examples()
        if self.balanced:
            class_totals = np.bincount(targets.astype(np.int64), age_weights, self.class_count)
            self._class_weights = class_totals.sum() / np.count_nonzero(class_totals) / class_totals.clip(1)
        if self.labels > self._token_cache_expiry:  # By now the memory may hold none of the cached texts.
            self._token_cache = TokenCache(dict)
            self._token_cache_expiry = self.labels + CAPACITY
        if not self.members:
            self._build_members()
        features = Features(self.encoder, records, self._token_cache)
        for member, weights in zip(self.members, self._member_weights(targets, age_weights), strict=True):
            member.fit(features, targets, weights)
        self.labels_since_refit = 0
        self._is_refit_due = False

    def _member_weights(self, targets: Floats, weights: Floats) -> list[Floats]:
        """Returns the examples' weights for each member."""
        if self.balanced:
            weights = weights * self._class_weights[targets.astype(np.int64)]
        if self.n_models == 1:
            return [weights]
        rng = np.random.default_rng([self._seed % 2**64, self.labels])
        return [weights * rng.exponential(size=len(weights)) for _ in range(self.n_models)]
