"""Confident learning (Northcutt, Jiang and Chuang 2021), which finds wrong labels from out-of-sample probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsample.core.values import Floats, Ints

_TOLERANCE = 1e-6  # A probability this little under a threshold still passes it.


@dataclass(frozen=True, slots=True)
class ConfidentJoint:
    """An estimate of how the given labels relate to the true classes."""

    thresholds: Floats  # Each class's mean probability among the rows labelled with it; infinite if there are none.
    counts: Ints  # counts[label, true class] is a number of rows.
    suspects: Ints  # Row positions, the least probable label first.


def confident_joint(labels: Ints, probabilities: Floats) -> ConfidentJoint:
    """Counts the rows by given label and likely true class, and suspects as many rows as lie off the diagonal.

    Each label is a column number of `probabilities`.

    >>> second = np.array([0.1, 0.2, 0.9, 0.8, 0.9])
    >>> confident_joint(np.array([0, 0, 0, 1, 1]), np.column_stack([1 - second, second])).suspects
    array([2])
    """
    row_count, class_count = probabilities.shape
    self_confidence = probabilities[np.arange(row_count), labels]
    label_counts = np.bincount(labels, minlength=class_count)
    mean_confidence = np.bincount(labels, self_confidence, class_count) / label_counts.clip(1)
    thresholds = np.where(label_counts > 0, mean_confidence, np.inf).clip(2 * _TOLERANCE)

    # A row counts for the class whose threshold it passes. If it passes several, it counts for its likeliest class.
    passes = probabilities >= thresholds - _TOLERANCE
    likeliest = probabilities.argmax(axis=1)
    true_classes = np.where(passes.sum(axis=1) > 1, likeliest, passes.argmax(axis=1))
    cells = (labels * class_count + true_classes)[passes.any(axis=1)]
    raw_counts = np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)
    np.fill_diagonal(raw_counts, raw_counts.diagonal().clip(1))
    counts = np.array([_scale_to_total(row, total) for row, total in zip(raw_counts, label_counts, strict=True)])

    contradicted = np.flatnonzero(likeliest != labels)
    worst_first = contradicted[np.argsort(self_confidence[contradicted], kind="stable")]
    return ConfidentJoint(thresholds, counts, worst_first[: row_count - np.trace(counts)])


def _scale_to_total(counts: Any, total: int) -> Ints:
    """Returns whole numbers that are in proportion to `counts` and add up to `total`."""
    exact = counts / counts.sum() * total
    rounded: Ints = exact.round().astype(np.int64)
    shortfall = total - rounded.sum()
    # Correct the entries that rounding moved furthest in the wrong direction.
    order = np.argsort(exact - rounded)
    if shortfall > 0:
        order = order[::-1]
    rounded[order[: abs(shortfall)]] += np.sign(shortfall)
    return rounded
