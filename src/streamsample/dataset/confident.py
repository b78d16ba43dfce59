"""Confident learning (Northcutt, Jiang and Chuang 2021): which labels are wrong, from out-of-sample probabilities."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsample.core.values import Floats, Ints

_SLACK = 1e-6


@dataclass(frozen=True, slots=True)
class Audit:
    thresholds: Floats  # per class: the mean probability of it among the rows that have it as their label
    joint: Ints  # how many rows have each label (down) and truly are of each class (across)
    suspects: Ints  # rows, the least believable first


def audit(labels: Ints, probabilities: Floats) -> Audit:
    """`labels` are columns of `probabilities`. As many rows are suspected as the joint has off its diagonal.

    >>> second = np.array([0.1, 0.2, 0.9, 0.8, 0.9])
    >>> audit(np.array([0, 0, 0, 1, 1]), np.column_stack([1 - second, second])).suspects
    array([2])
    """
    rows, classes = probabilities.shape
    believed, counts = probabilities[np.arange(rows), labels], np.bincount(labels, minlength=classes)
    thresholds = np.where(counts, np.bincount(labels, believed, classes) / counts.clip(1), np.inf).clip(2 * _SLACK)
    is_confident = probabilities >= thresholds - _SLACK
    best = probabilities.argmax(axis=1)
    truths = np.where(is_confident.sum(axis=1) > 1, best, is_confident.argmax(axis=1))
    counted = np.bincount(labels * classes + truths, is_confident.any(axis=1), classes**2).reshape(classes, classes)
    np.fill_diagonal(counted, counted.diagonal().clip(1))
    joint = np.array([_apportioned(row, total) for row, total in zip(counted, counts, strict=True)])
    doubted = np.flatnonzero(best != labels)
    suspects = doubted[np.argsort(believed[doubted], kind="stable")][: rows - np.trace(joint)]
    return Audit(thresholds, joint, suspects)


def _apportioned(sizes: Any, total: int) -> Ints:
    """Whole numbers in proportion: the nearest, mended where rounding moved them furthest."""
    exact = sizes / sizes.sum() * total
    whole: Ints = exact.round().astype(np.int64)
    short = total - whole.sum()
    whole[np.argsort(exact - whole)[:: -1 if short > 0 else 1][: abs(short)]] += np.sign(short)
    return whole
