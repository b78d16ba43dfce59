"""Confident learning (Northcutt, Jiang and Chuang 2021): which labels are wrong, from out-of-sample probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamsample.records.values import Floats, Ints, Label

_SLACK = 1e-6


@dataclass(frozen=True, slots=True)
class Audit:
    thresholds: Floats  # per class: the mean probability of it among the rows that have it as their label
    joint: Ints  # how many rows have each label (down) and truly are of each class (across)
    suspects: Ints  # rows, the least believable first
    likelier: Ints  # each suspect's likeliest other class
    size: int

    @property
    def noise_rate(self) -> float:
        return float(1 - np.trace(self.joint) / self.size)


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
    return Audit(thresholds, joint, suspects, best[suspects], rows)


def _apportioned(sizes: Any, total: int) -> Ints:
    """Whole numbers in proportion: the nearest, mended where rounding moved them furthest."""
    exact = sizes / sizes.sum() * total
    whole: Ints = exact.round().astype(np.int64)
    short = total - whole.sum()
    whole[np.argsort(exact - whole)[:: -1 if short > 0 else 1][: abs(short)]] += np.sign(short)
    return whole


def findings(
    labels: Ints, probabilities: Floats, classes: Sequence[Label], names: Sequence[Any], sources: Sequence[str]
) -> dict[str, Any]:
    """What `audit labels --json` prints. `names` are the rows' numbers or ids."""
    whole, (kinds, kind_of) = audit(labels, probabilities), np.unique(sources, return_inverse=True)
    suspected, sizes = np.bincount(kind_of[whole.suspects], minlength=len(kinds)), np.bincount(kind_of)
    # Each source's own joint would have thresholds lowered by its own noise, so the suspects share out the whole's.
    rates = suspected / sizes * (whole.noise_rate * whole.size / max(1, len(whole.suspects)))
    return {
        "rows": whole.size,
        "noise_rate": whole.noise_rate,
        "suspects": [names[row] for row in whole.suspects.tolist()],
        "details": [
            {
                "label": classes[labels[row]],
                "likelier": classes[other],
                "self_confidence": probabilities.item(row, labels[row]),
            }
            for row, other in zip(whole.suspects.tolist(), whole.likelier.tolist(), strict=True)
        ],
        "sources": {
            kind: {"rows": size, "noise_rate": min(1.0, rate)}
            for kind, size, rate in zip(kinds.tolist(), sizes.tolist(), rates.tolist(), strict=True)
        },
        "classes": list(classes),
        "thresholds": [None if np.isinf(own) else own for own in whole.thresholds.tolist()],
        "confident_joint": whole.joint.tolist(),
    }
