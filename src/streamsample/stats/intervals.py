"""95% intervals that hold when weights are skewed.

A share's interval is Korn and Graubard's (1998): an exact binomial one, at the sample size that the share's variance
implies. That variance is too small whenever a rare, heavy row has not been drawn. So, as in Fay and Feuer (1997), each
bound supposes one extra row against it, of a weight that is large among the rows that could have counted against it.
With equal weights this is Clopper and Pearson's interval.
"""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from scipy import special

from streamsample.core.values import Floats, Mask, finite_or_none

_TAIL = 0.025  # the probability beyond each bound
# A large weight is sum(w^2.5) / sum(w^1.5). Lower powers covered the truth too seldom, and higher ones were too wide.
_LARGE_WEIGHT_POWER = 1.5

# The sufficient statistics of a set of rows, in the columns below. They add and subtract as the sets do.
Sums = Floats
ROWS = 0  # the number of rows
WEIGHT = 1  # sum(w)
_SQUARES = 2  # sum(w^2)
_LOW_POWER = 3  # sum(w^1.5)
_HIGH_POWER = 4  # sum(w^2.5)
UNLABELLED = 5  # sum(w) over the rows that have no label
_UNLABELLED_SQUARES = 6  # sum(w^2) over the same


class Estimate(TypedDict):
    """A figure and its 95% interval. A part that is undefined or infinite is None."""

    estimate: float | None
    low: float | None
    high: float | None


def undefined() -> Estimate:
    return Estimate(estimate=None, low=None, high=None)


def estimate(value: Any, low: Any, high: Any) -> Estimate:
    """Returns the estimate, with its interval widened if need be to hold the value. A NaN value is undefined."""
    if np.isnan(value):
        return undefined()
    return Estimate(
        estimate=float(value), low=finite_or_none(np.minimum(low, value)), high=finite_or_none(np.maximum(high, value))
    )


def transformed(figure: Estimate, increasing_function: Callable[[float], float]) -> Estimate:
    """Applies an increasing function to an estimate and to both of its bounds."""

    def apply(value: float | None) -> float | None:
        return None if value is None else increasing_function(value)

    return Estimate(estimate=apply(figure["estimate"]), low=apply(figure["low"]), high=apply(figure["high"]))


def row_sums(weights: Floats, is_unlabelled: Mask, has_model_weights: bool = False) -> Sums:
    """Returns the Sums of each row alone. An unlabelled row is in the sample, but has no label.

    `has_model_weights` says that the online model influenced the weights. Then any subset may have missed a heavy row,
    however light its own rows are, so every subset gets the large weight of the whole sample.
    """
    supposed_weights = weights
    if has_model_weights and len(weights):
        supposed_weights = np.full_like(weights, large_weight(weights))
    unlabelled_weights = np.where(is_unlabelled, weights, 0)
    return np.column_stack(
        [
            np.ones(len(weights)),
            weights,
            weights**2,
            supposed_weights**_LARGE_WEIGHT_POWER,
            supposed_weights ** (_LARGE_WEIGHT_POWER + 1),
            unlabelled_weights,
            unlabelled_weights**2,
        ]
    )


def shares(hits: Sums, misses: Sums, could_hit: Sums, could_miss: Sums) -> list[Estimate]:
    """Returns the weighted share hits / (hits + misses), for each row of the arguments.

    `could_hit` are all the rows that would be hits if they had the right label, and `could_miss` likewise. The
    unlabelled ones among them count as misses for the lower bound, and as hits for the upper.

    >>> rows = row_sums(np.ones(10), np.zeros(10, bool))
    >>> [round(x, 3) for x in shares(rows[:7].sum(0), rows[7:].sum(0), rows.sum(0), rows.sum(0))[0].values()]
    [0.7, 0.348, 0.933]
    """
    tables = map(np.atleast_2d, (hits, misses, could_hit, could_miss))
    hits, misses, could_hit, could_miss = np.broadcast_arrays(*tables)
    labelled = hits + misses
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.where(labelled[:, ROWS] > 0, hits[:, WEIGHT] / labelled[:, WEIGHT], np.nan)
        lows = _lower_bound_of_share(hits, misses, could_miss)
        highs = 1 - _lower_bound_of_share(misses, hits, could_hit)
    return list(map(estimate, values.clip(0, 1), lows, highs))


def _lower_bound_of_share(hits: Sums, misses: Sums, could_miss: Sums) -> Floats:
    total = hits[:, WEIGHT] + misses[:, WEIGHT] + could_miss[:, UNLABELLED]
    share = hits[:, WEIGHT] / total
    missed_squares = misses[:, _SQUARES] + could_miss[:, _UNLABELLED_SQUARES]
    variance = (hits[:, _SQUARES] * (1 - share) ** 2 + missed_squares * share**2) / total**2
    # If no sampled row could have missed, a small sample may still have passed such rows by. The hits stand in.
    extra_weight = np.where(
        could_miss[:, ROWS] > 0,
        could_miss[:, _HIGH_POWER] / could_miss[:, _LOW_POWER],
        hits[:, _HIGH_POWER] / hits[:, _LOW_POWER],
    )
    return lower_bound(share, variance, np.fmax(extra_weight, 0) / total)


def lower_bound(share: Any, variance: Any, extra_row: Any) -> Floats:
    """Returns the lower bound of a share, supposing one extra row that is a miss.

    `extra_row` is that row's weight, as a share of the sample's.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        new_share = share / (1 + extra_row)
        squared_errors = variance + extra_row * (share - new_share) ** 2 + (extra_row * new_share) ** 2
        new_variance = squared_errors / (1 + extra_row) ** 2
        effective_size = new_share * (1 - new_share) / new_variance
        bound = special.betaincinv(new_share * effective_size, (1 - new_share) * effective_size, _TAIL)
        return np.where(share > 1e-12, bound, 0.0)


def large_weight(weights: Floats) -> float:
    """Returns the weight to suppose for a row that was not drawn: a mean that leans towards the heaviest."""
    return float((weights ** (_LARGE_WEIGHT_POWER + 1)).sum() / (weights**_LARGE_WEIGHT_POWER).sum())


def share_with_control_variate(hits: Floats, weights: Floats, control: Floats) -> Estimate:
    """Returns the weighted share of hits, with a control variate to narrow its interval.

    `hits` are 1, 0, or NaN for an unlabelled row. `control` predicts them, and is known to average 0 over the traffic.
    """
    is_labelled = ~np.isnan(hits)
    if not is_labelled.any():
        return undefined()
    extra_row = large_weight(weights) / weights.sum()

    def lower_bound_of(outcomes: Floats, their_control: Floats) -> Floats:
        # An unlabelled row counts as 0, and so against the bound.
        share, variance = _mean_and_variance(np.nan_to_num(outcomes) - their_control, weights)
        return lower_bound(min(1, share), variance, extra_row)

    value, _ = _mean_and_variance((hits - control)[is_labelled], weights[is_labelled])
    low = lower_bound_of(hits, control)
    high = 1 - lower_bound_of(1 - hits, -control)
    return estimate(np.clip(value, 0, 1), low, high)


def long_tailed_mean(values: Floats, weights: Floats) -> Estimate:
    """Returns the weighted mean of values that are 0 or more, with a gamma interval that allows for a long tail."""
    count = len(values)
    if not count:
        return undefined()
    if count == 1 or not values.any():  # nothing shows how large the values can be
        return estimate(values.mean(), 0, np.inf)
    scale = values.max()  # values are scaled to 1 or less, so that their powers cannot overflow
    mean, variance = _mean_and_variance(values / scale, weights)
    students_correction = (special.stdtrit(count - 1, _TAIL) / special.ndtri(_TAIL)) ** 2
    variance *= count / (count - 1) * students_correction
    extra_row = large_weight(weights * values / scale) / weights.sum()
    low = _gamma_quantile(mean, variance, _TAIL)
    high = _gamma_quantile(mean + extra_row, variance + extra_row**2, 1 - _TAIL)
    return estimate(mean * scale, low * scale, high * scale)


def _mean_and_variance(values: Floats, weights: Floats) -> tuple[float, float]:
    """Returns the weighted mean, and the variance of that mean."""
    normalised = weights / weights.sum()
    mean = normalised @ values
    return float(mean), float(((normalised * (values - mean)) ** 2).sum())


def _gamma_quantile(mean: float, variance: float, level: float) -> float:
    if not variance:
        return mean
    return float(special.gammaincinv(mean**2 / variance, level)) * variance / mean
