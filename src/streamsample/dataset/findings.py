"""Builds the report of a label audit, for a table or for a task, from out-of-sample probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample.core.values import Floats, Ints, Label
from streamsample.dataset.confident_learning import confident_joint
from streamsample.dataset.noise_model import NoiseEstimate, estimate_noise
from streamsample.labelling.names import name_key

SUSPECTS = "suspects"
NO_SUSPECTS = "no suspects"
CANNOT_TELL = "cannot tell"
_LOW_NOISE_RATE = 0.05  # The verdict is "no suspects" only if a higher rate is ruled out.


def label_audit_report(
    labels: Ints, probabilities: Floats, classes: Sequence[Label], names: Sequence[Any], sources: Sequence[str]
) -> dict[str, Any]:
    """Returns what `audit labels --json` prints.

    `names` are the rows' numbers or ids, and `sources` say who or what gave each label.
    """
    joint = confident_joint(labels, probabilities)
    noise = estimate_noise(labels, probabilities)
    # Confident learning counts the model's own mistakes as noise too, so it only caps the number of suspects.
    suspects = noise.suspects[: len(joint.suspects)]
    if len(suspects):
        verdict = SUSPECTS
    elif noise.high <= _LOW_NOISE_RATE:
        verdict = NO_SUSPECTS
    else:
        verdict = CANNOT_TELL
    return {
        "rows": len(labels),
        "verdict": verdict,
        "noise_rate": None if verdict == CANNOT_TELL else noise.rate,
        "noise_range": [noise.low, noise.high],
        "suspects": [names[row] for row in suspects.tolist()],
        "details": [
            {
                "label": classes[labels[row]],
                "likelier": classes[probabilities[row].argmax()],
                "self_confidence": probabilities.item(row, labels[row]),
            }
            for row in suspects.tolist()
        ],
        "sources": _noise_by_source(sources, suspects, noise),
        "classes": list(classes),
        "thresholds": [None if np.isinf(threshold) else threshold for threshold in joint.thresholds.tolist()],
        "confident_joint": joint.counts.tolist(),
    }


def _noise_by_source(sources: Sequence[str], suspects: Ints, noise: NoiseEstimate) -> dict[str, dict[str, Any]]:
    """Returns each source's number of rows and its noise rate, which is None if there are no suspects.

    The estimated number of wrong labels is divided among the sources in proportion to their suspects.
    """
    first_spellings: dict[str, str] = {}
    sources = [first_spellings.setdefault(name_key(source), source) for source in sources]
    names, source_of_row = np.unique(sources, return_inverse=True)
    row_counts = np.bincount(source_of_row)
    suspect_counts = np.bincount(source_of_row[suspects], minlength=len(names))
    wrong_labels_per_suspect = noise.rate * len(sources) / max(1, len(suspects))
    rates = suspect_counts / row_counts * wrong_labels_per_suspect
    return {
        name: {"rows": row_count, "noise_rate": min(1.0, rate) if len(suspects) else None}
        for name, row_count, rate in zip(names.tolist(), row_counts.tolist(), rates.tolist(), strict=True)
    }
