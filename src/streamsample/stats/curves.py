"""ROC and precision-recall curves: what each threshold on production's score for one class would give."""

import numpy as np

from streamsample.core.values import Floats, Ints, Mask
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import (
    UNLABELLED,
    WEIGHT,
    Estimate,
    Sums,
    estimate,
    large_weight,
    lower_bound,
    row_sums,
    shares,
    undefined,
)
from streamsample.stats.quality import Figures

_POINTS = 50  # evenly spaced by recall, and as many again by the false positive rate


def curve(
    rows: Evidence, has_model_weights: bool, score_column: int, class_index: int, wanted_precision: float
) -> Figures:
    """Returns one class's AUC, the points of its curves, and the point with the most recall at `wanted_precision`.

    The points go from the highest threshold down. A score at a threshold counts as above it.
    """
    rows = rows[~np.isnan(rows["scores"][:, score_column])]
    if not (rows["label"] == class_index).any():
        return {"auc": undefined(), "points": [], "wanted": None}
    thresholds = _Thresholds(rows, has_model_weights, score_column, class_index)
    return {
        "auc": thresholds.auc(),
        "points": thresholds.evenly_spaced_points(),
        "wanted": thresholds.point_with_precision(wanted_precision),
    }


class _Thresholds:
    """Every distinct score as a threshold, from the highest down, with the Sums of the rows at or above each."""

    def __init__(self, rows: Evidence, has_model_weights: bool, score_column: int, class_index: int) -> None:
        negated_scores, self._row_ranks = np.unique(-rows["scores"][:, score_column], return_inverse=True)
        self._thresholds = -negated_scores
        self._weights = rows["weight"]
        is_labelled = ~np.isnan(rows["label"])
        self._is_positive = rows["label"] == class_index
        self._is_negative = is_labelled & ~self._is_positive
        sums = row_sums(self._weights, ~is_labelled, has_model_weights)
        self._true_positives = self._running_sums(sums, self._is_positive)
        self._false_positives = self._running_sums(sums, self._is_negative)
        self._all_above = self._running_sums(sums, np.ones(len(rows), np.bool_))  # with the unlabelled rows

    def _running_sums(self, sums: Sums, is_included: Mask) -> Sums:
        ranks = self._row_ranks[is_included]
        per_threshold = [np.bincount(ranks, column, len(self._thresholds)) for column in sums[is_included].T]
        return np.column_stack(per_threshold).cumsum(axis=0, dtype=np.float64)

    def evenly_spaced_points(self) -> list[Figures]:
        steps = np.linspace(0, 1, _POINTS + 1)
        ranks = [
            np.searchsorted(running[:, WEIGHT], steps * running[-1, WEIGHT])
            for running in (self._true_positives, self._false_positives)
        ]
        return self._points(np.unique(np.concatenate(ranks)))

    def point_with_precision(self, precision: float) -> Figures | None:
        """Returns the point with the most recall among those that reach a precision, if any does."""
        true_weight = self._true_positives[:, WEIGHT]
        adds_recall = np.diff(true_weight, prepend=0) > 0
        is_precise = true_weight >= precision * (true_weight + self._false_positives[:, WEIGHT])
        ranks = np.flatnonzero(adds_recall & is_precise)
        return self._points(ranks[-1:])[0] if len(ranks) else None

    def _points(self, ranks: Ints) -> list[Figures]:
        true_positives = self._true_positives[ranks]
        false_positives = self._false_positives[ranks]
        false_negatives = self._true_positives[-1] - true_positives
        true_negatives = self._false_positives[-1] - false_positives
        above = self._all_above[ranks]
        below = self._all_above[-1] - above
        columns = {
            "threshold": self._thresholds[ranks].tolist(),
            "precision": shares(true_positives, false_positives, could_hit=above, could_miss=above),
            "recall": shares(true_positives, false_negatives, could_hit=above, could_miss=below),
            "false_positive_rate": shares(false_positives, true_negatives, could_hit=above, could_miss=below),
        }
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def auc(self) -> Estimate:
        """Returns the area under the ROC curve, with an interval from DeLong's variance."""
        positive_total = self._true_positives[-1, WEIGHT]
        negative_total = self._false_positives[-1, WEIGHT]
        if not negative_total:
            return undefined()
        positive_weights = self._weights[self._is_positive] / positive_total
        negative_weights = self._weights[self._is_negative] / negative_total

        # A row's placement is the share of the other class that it is ranked correctly against.
        positive_placements = 1 - _share_above(self._false_positives)[self._row_ranks[self._is_positive]]
        negative_placements = _share_above(self._true_positives)[self._row_ranks[self._is_negative]]
        area = float(np.clip(positive_weights @ positive_placements, 0, 1))
        variance = ((positive_weights * (positive_placements - area)) ** 2).sum()
        variance += ((negative_weights * (negative_placements - area)) ** 2).sum()

        # The supposed extra row is halved, since a row at random is ranked wrongly in half of its pairs.
        extra_row = max(large_weight(positive_weights), large_weight(negative_weights)) / 2
        # Every pair that an unlabelled row could be in counts against each bound.
        unlabelled = self._all_above[-1, UNLABELLED]
        labelled_pairs = positive_total * negative_total
        possible_pairs = labelled_pairs + unlabelled * max(positive_total, negative_total) + unlabelled**2 / 4
        labelled_share = labelled_pairs / possible_pairs
        low = labelled_share * lower_bound(area, variance, extra_row)
        high = 1 - labelled_share * lower_bound(1 - area, variance, extra_row)
        return estimate(area, low, high)


def _share_above(running: Sums) -> Floats:
    """Returns the share of a class's weight that scores above each threshold. A tie counts as half."""
    at_or_above = running[:, WEIGHT]
    tied = np.diff(at_or_above, prepend=0)
    return (at_or_above - tied / 2) / at_or_above[-1]  # type: ignore[no-any-return]
