"""95% intervals that hold when weights are skewed.

A share's interval is Korn and Graubard's (1998): an exact binomial one, at the sample size that the share's variance
implies. That variance is too small whenever a rare, heavy row has not been drawn. So, as in Fay and Feuer (1997), each
bound supposes one more row against it, of a weight that is large among the rows that could have been so. With equal
weights this is Clopper and Pearson's interval.
"""

from typing import Any, TypedDict

import numpy as np
from scipy import special

from streamsample.core.values import Floats, Mask, finite

_TAIL = 0.025
_LARGE = 1.5  # a large weight is sum(w^2.5) / sum(w^1.5): lower powers covered too seldom, higher ones too widely
# The columns of Sums.
ROWS, WEIGHT, _SQUARES, _LOW_POWER, _HIGH_POWER, UNKNOWN, _UNKNOWN_SQUARES = range(7)

Sums = Floats  # all that an interval needs to know of a set of rows. Sets add and subtract


class Estimate(TypedDict):
    """None where undefined."""

    estimate: float | None
    low: float | None
    high: float | None


def estimate(value: Any, low: Any, high: Any) -> Estimate:
    if np.isnan(value):
        return Estimate(estimate=None, low=None, high=None)
    return Estimate(estimate=float(value), low=finite(np.minimum(low, value)), high=finite(np.maximum(high, value)))


def sums(weights: Floats, is_unknown: Mask, is_erratic: bool = False) -> Sums:
    """One set per row. An unknown row is in the sample, but has no label.

    Weights that the online model had a say in are erratic: any set may have missed a heavy row, whatever its own weigh.
    """
    usual = np.full_like(weights, large_weight(weights)) if is_erratic and len(weights) else weights
    known = [np.ones(len(weights)), weights, weights**2, usual**_LARGE, usual ** (_LARGE + 1)]
    return np.column_stack([*known, weights * is_unknown, weights**2 * is_unknown])


def shares(hits: Sums, misses: Sums, could_hit: Sums, could_miss: Sums) -> list[Estimate]:
    """For each set, the hits' share of the weight of hits and misses.

    `could_hit` are all the rows that the right label would make a hit. Those that have none count against each bound.

    >>> rows = sums(np.ones(10), np.zeros(10, bool))
    >>> [round(x, 3) for x in shares(rows[:7].sum(0), rows[7:].sum(0), rows.sum(0), rows.sum(0))[0].values()]
    [0.7, 0.348, 0.933]
    """
    hits, misses, could_hit, could_miss = np.broadcast_arrays(
        *map(np.atleast_2d, (hits, misses, could_hit, could_miss))
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        value = np.where(hits[:, ROWS] + misses[:, ROWS] > 0, hits[:, WEIGHT] / (hits + misses)[:, WEIGHT], np.nan)
        low, high = _least_share(hits, misses, could_miss), 1 - _least_share(misses, hits, could_hit)
    return list(map(estimate, value.clip(0, 1), low, high))


def _least_share(hits: Sums, misses: Sums, could_miss: Sums) -> Floats:
    total = hits[:, WEIGHT] + misses[:, WEIGHT] + could_miss[:, UNKNOWN]
    share, missed_squares = hits[:, WEIGHT] / total, misses[:, _SQUARES] + could_miss[:, _UNKNOWN_SQUARES]
    variance = (hits[:, _SQUARES] * (1 - share) ** 2 + missed_squares * share**2) / total**2
    large = np.where(could_miss[:, ROWS] > 0, could_miss[:, _HIGH_POWER] / could_miss[:, _LOW_POWER], 0)
    # Where no row at all could have missed, a small sample may still have passed them by.
    large = np.fmax(large, np.where(could_miss[:, ROWS] > 0, 0, hits[:, _HIGH_POWER] / hits[:, _LOW_POWER]))
    return lower_bound(share, variance, large / total)


def lower_bound(share: Any, variance: Any, one_more: Any) -> Floats:
    """`one_more` is the supposed row's weight, as a share of the sample's."""
    with np.errstate(divide="ignore", invalid="ignore"):
        diluted = share / (1 + one_more)
        widened = (variance + one_more * (share - diluted) ** 2 + (one_more * diluted) ** 2) / (1 + one_more) ** 2
        size = diluted * (1 - diluted) / widened
        return np.where(share > 1e-12, special.betaincinv(diluted * size, (1 - diluted) * size, _TAIL), 0.0)


def large_weight(weights: Floats) -> float:
    return float((weights ** (_LARGE + 1)).sum() / (weights**_LARGE).sum())


def controlled_share(hits: Floats, weights: Floats, control: Floats) -> Estimate:
    """`hits` are 1, 0 or NaN for unknown. `control` foretells them, and is known to average 0 over the traffic."""
    if not (known := ~np.isnan(hits)).any():
        return estimate(np.nan, np.nan, np.nan)

    def least(values: Floats, foretold: Floats) -> Floats:
        share, variance = moments(np.nan_to_num(values) - foretold, weights)
        return lower_bound(min(1, share), variance, large_weight(weights) / weights.sum())

    value, _ = moments((hits - control)[known], weights[known])
    return estimate(np.clip(value, 0, 1), least(hits, control), 1 - least(1 - hits, -control))


def moments(values: Floats, weights: Floats) -> tuple[float, float]:
    """The weighted mean, and its variance."""
    parts = weights / weights.sum()
    mean = parts @ values
    return float(mean), float(((parts * (values - mean)) ** 2).sum())


def mean_size(sizes: Floats, weights: Floats) -> Estimate:
    """The mean of values that are 0 or more and may have a long tail, with a gamma interval."""
    if not len(sizes):
        return estimate(np.nan, np.nan, np.nan)
    if len(sizes) == 1 or not sizes.any():  # nothing shows how large they can be
        return estimate(sizes.mean(), 0, np.inf)
    scale, count = sizes.max(), len(sizes)
    mean, variance = moments(sizes / scale, weights)
    variance *= count / (count - 1) * (special.stdtrit(count - 1, _TAIL) / special.ndtri(_TAIL)) ** 2
    one_more = large_weight(weights * sizes / scale) / weights.sum()

    def quantile(centre: float, spread: float, level: float) -> float:
        return float(special.gammaincinv(centre**2 / spread, level)) * spread / centre if spread else centre

    low, high = quantile(mean, variance, _TAIL), quantile(mean + one_more, variance + one_more**2, 1 - _TAIL)
    return estimate(mean * scale, low * scale, high * scale)


def mapped(figure: Estimate, rising: Any) -> Estimate:
    value, low, high = (None if x is None else rising(x) for x in (figure["estimate"], figure["low"], figure["high"]))
    return Estimate(estimate=value, low=low, high=high)
