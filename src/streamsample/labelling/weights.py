"""Gives each event its sampling weight in a round: the more that its label would tell, the higher."""

import math

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.values import Floats, Ints, factorize_sorted
from streamsample.learning.features import FeatureTable
from streamsample.learning.learner import Scores
from streamsample.learning.near_duplicates import BANDS, BUCKETS, NearDuplicates

UNIFORM_SHARE = 0.1  # of the weight, so that confident mistakes still get seen
_VARIANCE_FLOOR = 0.005  # added to the variance that production claims, or an overconfident model ruins the estimate
_MEAN_MEMORY = 2000  # events
_MAX_STEPS = 20
_CARRIED_OVER = 0.2  # the share of a group of near-duplicates' weight that still counts in the next round


class RoundWeights:
    """Weights with a mean near 1, so that events scored by different models compete fairly.

    For training, an event's weight is its uncertainty to a high power. For measuring, it is the standard deviation of
    whether production is right, by production's confidence: the Neyman allocation.
    """

    def __init__(self, task: Task, round_size: int, seed: int) -> None:
        goal = task.queue.goal if task.queue else "train"
        # Without production's predictions there is nothing to measure, so "both" only trains.
        self._measuring_share = {"train": 0, "measure": 1, "both": 0.5 if task.production_fields() else 0}[goal]
        self._for_training = _Normaliser(round_size)
        self._for_measuring = _Normaliser(round_size)
        self._near_duplicates = None if goal == "measure" or task.strategy == "random" else NearDuplicates(seed)

    def log_weights(
        self, scores: Scores, confidence: Floats, starts: Ints, table: FeatureTable | None = None
    ) -> Floats:
        """Returns the log of each event's weight. `confidence` is production's, and `starts` name the events' rounds.

        With a table of their features, near-duplicates share one event's weight.
        """
        buckets = self._near_duplicates.buckets(table) if self._near_duplicates and table else None
        weights = np.zeros(len(confidence))
        if self._measuring_share > 0:
            deviation = np.sqrt(confidence * (1 - confidence) + _VARIANCE_FLOOR)
            weights += self._measuring_share * self._for_measuring(deviation, starts, buckets)
        if self._measuring_share < 1:
            sharpened = scores.uncertainty.clip(max=1e12) ** scores.sharpness
            weights += (1 - self._measuring_share) * self._for_training(sharpened, starts, buckets)
        return np.log(UNIFORM_SHARE + (1 - UNIFORM_SHARE) * weights)


class _Normaliser:
    """Scales weights to a recent mean of 1, and caps each group of near-duplicates at one expected pick a round."""

    def __init__(self, round_size: int) -> None:
        self._picks = min(round_size, BUCKETS // 32)
        self._newest_round = -math.inf
        self._bucket_weights = np.zeros((BANDS, BUCKETS))  # recent, before capping
        self._total_weight = 0.0  # recent, after capping
        self._before_capping = _RecentMeanScaler()
        self._after_capping = _RecentMeanScaler()

    def __call__(self, weights: Floats, starts: Ints, buckets: Ints | None) -> Floats:
        weights = self._before_capping(weights)
        if buckets is None:
            return weights
        round_starts, _ = factorize_sorted(starts)
        for start in round_starts:
            if start > self._newest_round:
                self._newest_round = start
                self._bucket_weights *= _CARRIED_OVER
                self._total_weight *= _CARRIED_OVER
            in_round = np.flatnonzero(starts == start)
            weights[in_round] = self._after_capping(self._capped(weights[in_round], buckets[:, in_round]))
        return weights

    def _capped(self, weights: Floats, buckets: Ints) -> Floats:
        for bucket_weights, band in zip(self._bucket_weights, buckets, strict=True):
            np.add.at(bucket_weights, band, weights)
        group_weights = np.take_along_axis(self._bucket_weights, buckets, axis=1).max(axis=0) + 1e-300
        capped = weights
        for _ in range(_MAX_STEPS):  # capping lowers the total, and with it the cap
            previous_sum = capped.sum()
            weight_of_one_pick = (self._total_weight + previous_sum) / self._picks
            capped = weights * np.minimum(1, weight_of_one_pick / group_weights)
            if capped.sum() >= 0.95 * previous_sum:
                break
        self._total_weight += capped.sum()
        return capped


class _RecentMeanScaler:
    """Divides values by their exponentially weighted mean. A missing value becomes 1, as do all while the mean is 0."""

    def __init__(self) -> None:
        self._total = 0.0
        self._count = 0.0

    def __call__(self, values: Floats) -> Floats:
        known = values[~np.isnan(values)]
        decay = math.exp(-len(known) / _MEAN_MEMORY)
        self._total = decay * self._total + known.sum()
        self._count = decay * self._count + len(known)
        if not self._total:
            return np.ones(len(values))
        scaled: Floats = np.nan_to_num(values / self._total * self._count, nan=1.0)
        return scaled
