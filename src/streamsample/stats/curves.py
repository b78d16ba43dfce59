"""What each threshold on production's score for one class would give."""

import numpy as np

from streamsample.core.values import Floats, Ints
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import (
    UNKNOWN,
    WEIGHT,
    Estimate,
    Sums,
    estimate,
    large_weight,
    lower_bound,
    shares,
    sums,
)
from streamsample.stats.quality import Figures

_POINTS = 50  # spaced by recall, and as many again by the false positive rate


def curve(rows: Evidence, is_erratic: bool, column: int, target: int, wanted_precision: float) -> Figures:
    """ROC and precision-recall points from the highest threshold down. A score at a threshold counts as above it."""
    rows = rows[~np.isnan(rows["scores"][:, column])]
    negated, places = np.unique(-rows["scores"][:, column], return_inverse=True)
    is_known, is_positive = ~np.isnan(rows["label"]), rows["label"] == target
    if not is_positive.any():
        return {"auc": estimate(np.nan, np.nan, np.nan), "points": [], "wanted": None}
    each = sums(rows["weight"], ~is_known, is_erratic)
    positives, negatives, above = (
        np.column_stack([np.bincount(places, part * kind).cumsum() for part in each.T])
        for kind in (is_positive, is_known & ~is_positive, True)
    )

    def points(at: Ints) -> list[Figures]:
        hits, alarms, flagged, passed = positives[at], negatives[at], above[at], above[-1] - above[at]
        columns = {
            "threshold": (-negated[at]).tolist(),
            "precision": shares(hits, alarms, flagged, flagged),
            "recall": shares(hits, positives[-1] - hits, flagged, passed),
            "false_positive_rate": shares(alarms, negatives[-1] - alarms, flagged, passed),
        }
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    steps = np.linspace(0, 1, _POINTS + 1)
    spaced = [np.searchsorted(side[:, WEIGHT], steps * side[-1, WEIGHT]) for side in (positives, negatives)]
    gains = np.diff(positives[:, WEIGHT], prepend=0) > 0
    enough = positives[:, WEIGHT] >= wanted_precision * (positives + negatives)[:, WEIGHT]
    return {
        "auc": _area(rows, places, positives, negatives, target, above[-1, UNKNOWN]),
        "points": points(np.unique(np.concatenate(spaced))),
        "wanted": next(iter(points(np.flatnonzero(gains & enough)[-1:])), None),
    }


def _area(rows: Evidence, places: Ints, positives: Sums, negatives: Sums, target: int, unknown: float) -> Estimate:
    """With DeLong's variance: each row's part is the share of the other side that it is rightly ranked against."""
    totals = positives[-1, WEIGHT], negatives[-1, WEIGHT]
    if not totals[1]:
        return estimate(np.nan, np.nan, np.nan)

    def ranked_above(side: Sums) -> Floats:
        return (side[:, WEIGHT] - np.diff(side[:, WEIGHT], prepend=0) / 2) / side[-1, WEIGHT]  # type: ignore[no-any-return]

    is_positive = rows["label"] == target
    sides = (
        (is_positive, 1 - ranked_above(negatives)),
        (~is_positive & ~np.isnan(rows["label"]), ranked_above(positives)),
    )
    parts = [
        (rows["weight"][own] / total, right[places[own]]) for (own, right), total in zip(sides, totals, strict=True)
    ]
    area = float(np.clip(parts[0][0] @ parts[0][1], 0, 1))
    variance = sum(((weights * (right - area)) ** 2).sum() for weights, right in parts)
    one_more = max(large_weight(weights) for weights, _ in parts) / 2  # a row at random is wrong in half its pairs
    judged = totals[0] * totals[1] / (totals[0] * totals[1] + unknown * max(totals) + unknown**2 / 4)
    low, high = (judged * lower_bound(share, variance, one_more) for share in (area, 1 - area))
    return estimate(area, low, 1 - high)
