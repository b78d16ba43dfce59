"""Decides when a model is refitted to its remembered labels."""

import numpy as np
from river import base

from streamsample.core.values import Floats

_MAX_LABELS_BETWEEN_REFITS = 50_000
_INTERVAL_DIVISOR = 20_000


def refit_interval(labels: int) -> float:
    """Returns how many new labels make a refit due, for a model that has learned so many.

    A refit costs more and gains less as labels accumulate, so the interval grows with their square.

    >>> refit_interval(400), refit_interval(5000), refit_interval(10**6)
    (8.0, 1250.0, 50000)
    """
    return min(labels**2 / _INTERVAL_DIVISOR, _MAX_LABELS_BETWEEN_REFITS)


class LossRiseDetector(base.DriftDetector):
    """A CUSUM test for losses well above their usual level, which small online steps are slow to bring down.

    It keeps the usual level after a detection, so it fires again while the losses stay high, and the model is refitted
    as new labels displace the outdated ones. River's `PageHinkley` resets instead, and the model recovers later.
    `ADWIN` recovers sooner, by more refits, but takes one loss at a time. Importing either also loads `scipy.stats`,
    which costs a worker about 30 MB.

    Parameters
    ----------
    tolerance
        A loss of up to this many times the usual loss counts as normal.
    threshold
        Drift is detected when the losses beyond the tolerance add up to this much.
    window
        The usual loss is a moving average over about this many labels.
    """

    def __init__(self, tolerance: float = 1.5, threshold: float = 100.0, window: int = 10_000) -> None:
        super().__init__()
        self.tolerance = tolerance
        self.threshold = threshold
        self.window = window
        self._usual_loss = 0.0
        self._count = 0
        self._excess = 0.0

    def update(self, x: float) -> None:
        self.update_many(np.array([x], np.float64))

    def update_many(self, losses: Floats) -> None:
        """Takes the losses of a whole batch in one step."""
        if self._count:
            self._excess = max(0.0, self._excess + (losses - self.tolerance * self._usual_loss).sum())
        self._count = min(self._count + len(losses), max(self.window, len(losses)))
        self._usual_loss += (losses - self._usual_loss).sum() / self._count
        self._drift_detected = bool(self._excess > self.threshold)
        if self._drift_detected:
            self._excess = 0.0


def detects_drift(detector: base.DriftDetector, losses: Floats) -> bool:
    """Gives the losses to any river drift detector, and tells whether it fired."""
    if not len(losses):
        return False
    if isinstance(detector, LossRiseDetector):
        detector.update_many(losses)
        return detector.drift_detected
    has_fired = False
    for loss in losses.tolist():
        detector.update(loss)
        has_fired |= detector.drift_detected
    return has_fired
