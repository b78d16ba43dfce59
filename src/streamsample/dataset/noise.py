"""Tells wrong labels from hard cases.

An event's true class is taken to be drawn from the model's probabilities, and then swapped for another at a rate of
that class's own. A model that is unsure expects to be contradicted, so only labels that defy a sure one speak for a
rate above 0. The likelihood is conditional on the features, so it holds however the queue has picked by them.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize, special

from streamsample.core.values import Floats, Ints

_DROP = 3.32  # of the log-likelihood at the ends of a 99% interval: half of chi-squared with one degree of freedom
_SPREADS = np.array([[1.0], [2.0]])  # of the normal priors on each class's shift, and on the log of its tilt
_LEVELS = np.array([0, 0.003, 0.02, 0.06, 0.15, 0.3, 0.6, 1.2, 3])
_LEAST_OF_A_CLASS = 5  # with fewer labels, the model doubts a class for not knowing it
_TINY, _MOST_FITTED = 1e-9, 20_000


@dataclass(frozen=True, slots=True)
class Noise:
    rate: float
    low: float
    high: float
    suspects: Ints  # rows, the least believable first


def fit_noise(labels: Ints, probabilities: Floats) -> Noise:
    """`labels` are columns of the out-of-sample `probabilities`. The interval is the profile likelihood's, and a
    suspect is likelier wrong than right even at its low end."""
    logs, some = np.log(probabilities.clip(_TINY)), np.random.default_rng(0).permutation(len(labels))[:_MOST_FITTED]
    mixture, whole = _Mixture(labels[some], logs[some]), _Mixture(labels, logs)
    fit = cache(mixture.fit)
    at = min(range(len(_LEVELS) - 1), key=lambda at: fit(_LEVELS[at]).fun)  # there may be several dips
    near = optimize.fminbound(lambda level: fit(level).fun, _LEVELS[max(0, at - 1)], _LEVELS[at + 1], xtol=1e-3)
    best = min(_LEVELS[at], near, key=lambda level: fit(level).fun)

    def excess(level: float) -> float:
        return float(fit(level).fun - fit(best).fun - _DROP)

    ends = (end if excess(end) <= 0 else optimize.brentq(excess, best, end, rtol=0.01) for end in _LEVELS[[0, -1]])
    levels = sorted([best, *ends])
    low, rate, high = sorted(mixture.rate(fit(level).x, level) for level in levels)
    wrongness, is_known = whole.wrongness(fit(levels[0]).x, levels[0]), np.bincount(labels)[labels] >= _LEAST_OF_A_CLASS
    doubted = np.flatnonzero((wrongness > 0.5) & is_known & (probabilities.argmax(axis=1) != labels))
    return Noise(rate, low, high, doubted[np.argsort(probabilities[doubted, labels[doubted]], kind="stable")])


class _Mixture:
    """The `level` is how much noise there is, and each class's tilt how much of that is its own.

    Wrong lessons make a model timid and few make it rash, so its log-probabilities are scaled and shifted to fit.
    `guess` is the log of that scale, the shifts, and the logs of the tilts.
    """

    def __init__(self, labels: Ints, logs: Floats) -> None:
        self._logs, self._classes = logs, logs.shape[1]
        self._is_label = labels[:, None] == np.arange(self._classes)
        self._shares = self._is_label.mean(axis=0)
        # A label's chance, given the true class, is `is_label` and that class's noise times this.
        self._moved = np.where(self._is_label, 1 - self._classes, 1) / self._classes

    def fit(self, level: float) -> Any:
        bounds = [(-5, 2.5)] + [(-10, 10)] * 2 * self._classes
        return optimize.minimize(self._loss, np.zeros(len(bounds)), (level,), jac=True, bounds=bounds, tol=1e-7)

    def rate(self, guess: Floats, level: float) -> float:
        tilts, truths, _ = self._parts(guess, level)
        return float(truths.mean(axis=0) @ -np.expm1(-level * tilts) * (1 - 1 / self._classes))

    def wrongness(self, guess: Floats, level: float) -> Floats:
        """The probability that each label is wrong."""
        joint = self._parts(guess, level)[2]
        return np.asarray((joint * ~self._is_label).sum(axis=1) / (joint.sum(axis=1) + _TINY))

    def _parts(self, guess: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """The tilts; and by row and class, the probability of being of it, and of that and the label."""
        shifts, tilts = guess[1:].reshape(2, -1)
        tilts = np.exp(tilts) / (self._shares @ np.exp(tilts))
        truths = special.softmax(np.exp(guess[0]) * self._logs + shifts, axis=1)
        return tilts, truths, truths * (self._is_label - np.expm1(-level * tilts) * self._moved)

    def _loss(self, guess: Floats, level: float) -> tuple[float, Floats]:
        """With its gradient."""
        tilts, truths, joint = self._parts(guess, level)
        chances = joint.sum(axis=1, keepdims=True)
        likelihoods, own = chances + _TINY, guess[1:].reshape(2, -1) / _SPREADS
        by_logit = (truths * chances - joint) / likelihoods
        by_tilt = -(truths * self._moved / likelihoods).sum(axis=0) * level * tilts * np.exp(-level * tilts)
        by_class = np.array([by_logit.sum(axis=0), by_tilt - by_tilt.sum() * self._shares * tilts]) + own / _SPREADS
        by_scale = np.exp(guess[0]) * (by_logit * self._logs).sum()
        return (own**2).sum() / 2 - np.log(likelihoods).sum(), np.append(by_scale, by_class)
