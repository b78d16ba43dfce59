"""Estimates the rate of wrong labels by maximum likelihood, and so tells wrong labels from hard cases.

An event's true class is taken to be drawn from the model's probabilities, and then swapped for another at a rate that
depends on the class. A model that is unsure expects to be contradicted, so only labels that contradict a sure one are
evidence of a rate above 0. The likelihood is conditional on the features, so it holds however the queue picked by them.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import optimize, special

from streamsample.core.values import Floats, Ints

# How far the log-likelihood falls at the ends of a 99% interval: half of chi-squared with one degree of freedom.
_LOG_LIKELIHOOD_DROP = 3.32
# The standard deviations of the normal priors on each class's bias, and on the log of its noise multiplier.
_PRIOR_DEVIATIONS = np.array([[1.0], [2.0]])
_LEVEL_GRID = np.array([0, 0.003, 0.02, 0.06, 0.15, 0.3, 0.6, 1.2, 3])
# With fewer labels of a class, the model contradicts them only because it has not learned that class.
_MIN_LABELS_PER_CLASS = 5
_MAX_FITTED_ROWS = 20_000
_EPSILON = 1e-9


@dataclass(frozen=True, slots=True)
class NoiseEstimate:
    """The likeliest share of wrong labels, with its 99% profile-likelihood interval."""

    rate: float
    low: float
    high: float
    suspects: Ints  # Row positions, the least probable label first.


def estimate_noise(labels: Ints, probabilities: Floats) -> NoiseEstimate:
    """Estimates the noise rate, and suspects the labels that are likelier wrong than right even at its low end.

    Each label is a column number of `probabilities`, which must be out of sample.
    """
    log_probabilities = np.log(probabilities.clip(_EPSILON))
    sample = np.random.default_rng(0).permutation(len(labels))[:_MAX_FITTED_ROWS]
    model = _NoiseModel(labels[sample], log_probabilities[sample])
    fit = cache(model.fit)

    def loss(level: float) -> float:
        return float(fit(level).fun)

    # 1. Find the likeliest level. A grid comes first, since the loss may have several local minima.
    grid_index = min(range(len(_LEVEL_GRID) - 1), key=lambda index: loss(_LEVEL_GRID[index]))
    refined = optimize.fminbound(loss, _LEVEL_GRID[max(0, grid_index - 1)], _LEVEL_GRID[grid_index + 1], xtol=1e-3)
    best_level = min(_LEVEL_GRID[grid_index], refined, key=loss)

    # 2. Find the ends of the interval, on either side of it.
    def excess_loss(level: float) -> float:
        return loss(level) - loss(best_level) - _LOG_LIKELIHOOD_DROP

    levels = [best_level]
    for limit in (_LEVEL_GRID[0], _LEVEL_GRID[-1]):
        if excess_loss(limit) <= 0:
            levels.append(limit)
        else:
            levels.append(optimize.brentq(excess_loss, best_level, limit, rtol=0.01))
    low, rate, high = sorted(model.noise_rate(fit(level).x, level) for level in levels)

    # 3. Judge every label, not only those of the sample, at the lowest level.
    lowest_level = min(levels)
    wrong_probability = _NoiseModel(labels, log_probabilities).wrong_probability(fit(lowest_level).x, lowest_level)
    is_learned_class = np.bincount(labels)[labels] >= _MIN_LABELS_PER_CLASS
    is_contradicted = probabilities.argmax(axis=1) != labels
    suspects = np.flatnonzero((wrong_probability > 0.5) & is_learned_class & is_contradicted)
    worst_first = np.argsort(probabilities[suspects, labels[suspects]], kind="stable")
    return NoiseEstimate(rate, low, high, suspects[worst_first])


class _NoiseModel:
    """The likelihood of the labels, given a classifier's probabilities and a `level` of noise.

    With probability 1 - exp(-level * multiplier), a label is drawn afresh from all the classes alike. Each true class
    has its own multiplier, and their mean over the labels is 1.

    Wrong training labels make a classifier underconfident, and few labels make it overconfident. So its probabilities
    are recalibrated, with one scale for the logits and a bias per class.

    `parameters` holds the log of that scale, then the biases, then the logs of the multipliers.
    """

    def __init__(self, labels: Ints, log_probabilities: Floats) -> None:
        self._log_probabilities = log_probabilities
        self._class_count = log_probabilities.shape[1]
        self._is_label = labels[:, None] == np.arange(self._class_count)
        self._label_shares = self._is_label.mean(axis=0)
        # P(label | true class) = is_label + P(drawn afresh | true class) * redraw_effect
        self._redraw_effect = np.where(self._is_label, 1 - self._class_count, 1) / self._class_count

    def fit(self, level: float) -> Any:
        """Fits the parameters at a fixed level. The result has them as `x`, and the loss as `fun`."""
        bounds = [(-5, 2.5)] + [(-10, 10)] * 2 * self._class_count
        start = np.zeros(len(bounds))
        return optimize.minimize(self._loss_and_gradient, start, (level,), jac=True, bounds=bounds, tol=1e-7)

    def noise_rate(self, parameters: Floats, level: float) -> float:
        """Returns the expected share of wrong labels. A label that is drawn afresh may still be right."""
        multipliers, calibrated, _ = self._evaluate(parameters, level)
        redraw_rates = -np.expm1(-level * multipliers)
        return float(calibrated.mean(axis=0) @ redraw_rates * (1 - 1 / self._class_count))

    def wrong_probability(self, parameters: Floats, level: float) -> Floats:
        """Returns the posterior probability that each label is wrong."""
        _, _, joint = self._evaluate(parameters, level)
        return np.asarray(np.where(self._is_label, 0, joint).sum(axis=1) / (joint.sum(axis=1) + _EPSILON))

    def _evaluate(self, parameters: Floats, level: float) -> tuple[Floats, Floats, Floats]:
        """Returns the multipliers, and two matrices by row and class: P(true class) and P(true class, given label)."""
        biases, log_multipliers = parameters[1:].reshape(2, -1)
        multipliers = np.exp(log_multipliers) / (self._label_shares @ np.exp(log_multipliers))
        calibrated = special.softmax(np.exp(parameters[0]) * self._log_probabilities + biases, axis=1)
        redraw_rates = -np.expm1(-level * multipliers)
        joint = calibrated * (self._is_label + redraw_rates * self._redraw_effect)
        return multipliers, calibrated, joint

    def _loss_and_gradient(self, parameters: Floats, level: float) -> tuple[float, Floats]:
        """Returns the negative log-posterior and its gradient. Each `d_x` is the derivative with respect to x."""
        multipliers, calibrated, joint = self._evaluate(parameters, level)
        label_probabilities = joint.sum(axis=1, keepdims=True)
        likelihoods = label_probabilities + _EPSILON
        standardised = parameters[1:].reshape(2, -1) / _PRIOR_DEVIATIONS
        loss = (standardised**2).sum() / 2 - np.log(likelihoods).sum()

        d_logits = (calibrated * label_probabilities - joint) / likelihoods
        d_log_scale = np.exp(parameters[0]) * (d_logits * self._log_probabilities).sum()
        d_redraw_rates = -(calibrated * self._redraw_effect / likelihoods).sum(axis=0)
        d_log_multipliers = d_redraw_rates * level * multipliers * np.exp(-level * multipliers)
        # The multipliers are normalised, so raising one lowers the others.
        d_log_multipliers -= d_log_multipliers.sum() * self._label_shares * multipliers
        d_class_parameters = np.array([d_logits.sum(axis=0), d_log_multipliers]) + standardised / _PRIOR_DEVIATIONS
        return loss, np.append(d_log_scale, d_class_parameters)
