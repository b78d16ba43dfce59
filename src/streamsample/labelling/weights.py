"""How a round weighs its events."""

import math

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.values import Floats, Ints, grouped
from streamsample.learning.features import FeatureTable
from streamsample.learning.learner import Scores
from streamsample.learning.near_duplicates import BANDS, BUCKETS, NearDuplicates

UNIFORM_SHARE = 0.1  # of the weight, so that confident mistakes still get seen
_DOUBT = 0.005  # added to the variance that production claims; without it, an overconfident model ruins the measure
_MEAN_MEMORY = 2000  # events
_MAX_STEPS = 20
_CARRIED_OVER = 0.2  # of a crowd, into the next round


class RoundWeights:
    """Weights with a mean near 1, so that events scored by different models compete fairly.

    To train, an event weighs its uncertainty to a high power. To measure, it weighs the standard deviation of
    production's being right, by production's own confidence, which is the allocation that Neyman showed to be best.
    """

    def __init__(self, task: Task, round_size: int, seed: int) -> None:
        goal = task.queue.goal if task.queue else "train"
        # Without production's predictions there is nothing to measure, so "both" only trains.
        self._measuring_share = {"train": 0, "measure": 1, "both": 0.5 if task.production_fields() else 0}[goal]
        self._training, self._measuring = _Shares(round_size), _Shares(round_size)
        self._crowds = None if goal == "measure" or task.strategy == "random" else NearDuplicates(seed)

    def log_weights(
        self, scores: Scores, confidence: Floats, starts: Ints, table: FeatureTable | None = None
    ) -> Floats:
        """`confidence` is production's, and `starts` name the events' rounds.
        With a table of their features, near-identical events share a weight."""
        buckets = self._crowds.buckets(table) if self._crowds and table else None
        weights = np.zeros(len(confidence))
        if share := self._measuring_share:
            weights += share * self._measuring(np.sqrt(confidence * (1 - confidence) + _DOUBT), starts, buckets)
        if share < 1:
            sharp = scores.uncertainty.clip(max=1e12) ** scores.sharpness
            weights += (1 - share) * self._training(sharp, starts, buckets)
        return np.log(UNIFORM_SHARE + (1 - UNIFORM_SHARE) * weights)


class _Shares:
    """Values over their recent mean, with no crowd expecting more than one pick a round."""

    def __init__(self, round_size: int) -> None:
        self._picks, self._newest_round = min(round_size, BUCKETS // 32), -math.inf
        self._totals = np.zeros((BANDS, BUCKETS))  # the recent weight in each bucket
        self._kept = 0.0  # and in all, after thinning
        self._raw, self._thinned = _Relative(), _Relative()

    def __call__(self, values: Floats, starts: Ints, buckets: Ints | None) -> Floats:
        values = self._raw(values)
        if buckets is None:
            return values
        for start in grouped(starts)[0]:
            if start > self._newest_round:
                self._newest_round = start
                self._totals *= _CARRIED_OVER
                self._kept *= _CARRIED_OVER
            own = np.flatnonzero(starts == start)
            values[own] = self._thinned(self._thin(values[own], buckets[:, own]))
        return values

    def _thin(self, values: Floats, buckets: Ints) -> Floats:
        for totals, band in zip(self._totals, buckets, strict=True):
            np.add.at(totals, band, values)
        crowds, thinned = np.take_along_axis(self._totals, buckets, axis=1).max(axis=0) + 1e-300, values
        for _ in range(_MAX_STEPS):  # cutting a crowd down to one pick lowers the weight that earns one
            before, thinned = thinned.sum(), values * np.minimum(1, (self._kept + thinned.sum()) / self._picks / crowds)
            if thinned.sum() >= 0.95 * before:
                break
        self._kept += thinned.sum()
        return thinned


class _Relative:
    """Values over their recent mean; 1 where that says nothing."""

    def __init__(self) -> None:
        self._total = self._count = 0.0

    def __call__(self, values: Floats) -> Floats:
        known = values[~np.isnan(values)]
        fading = math.exp(-len(known) / _MEAN_MEMORY)
        self._total, self._count = fading * self._total + known.sum(), fading * self._count + len(known)
        return np.nan_to_num(values / self._total * self._count, nan=1.0) if self._total else np.ones(len(values))
