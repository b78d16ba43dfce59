"""What an audit of labels reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample.core.values import Floats, Ints, Label
from streamsample.dataset.confident import audit
from streamsample.dataset.noise import fit_noise
from streamsample.labelling.names import name_key

FOUND, NONE_FOUND, CANNOT_TELL = "suspects", "no suspects", "cannot tell"
_LITTLE_NOISE = 0.05


def findings(
    labels: Ints, probabilities: Floats, classes: Sequence[Label], names: Sequence[Any], sources: Sequence[str]
) -> dict[str, Any]:
    """What `audit labels --json` prints. `names` are the rows' numbers or ids.

    Confident learning counts the model's own mistakes as noise too, so its count is only the most that are suspected.
    """
    spellings: dict[str, str] = {}
    sources = [spellings.setdefault(name_key(source), source) for source in sources]
    confident, noise = audit(labels, probabilities), fit_noise(labels, probabilities)
    suspects, (kinds, kind_of) = noise.suspects[: len(confident.suspects)], np.unique(sources, return_inverse=True)
    verdict = FOUND if len(suspects) else NONE_FOUND if noise.high <= _LITTLE_NOISE else CANNOT_TELL
    suspected, sizes = np.bincount(kind_of[suspects], minlength=len(kinds)), np.bincount(kind_of)
    rates = suspected / sizes * (noise.rate * len(labels) / max(1, len(suspects)))  # the suspects share out the whole's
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
        "sources": {
            kind: {"rows": size, "noise_rate": min(1.0, rate) if verdict == FOUND else None}
            for kind, size, rate in zip(kinds.tolist(), sizes.tolist(), rates.tolist(), strict=True)
        },
        "classes": list(classes),
        "thresholds": [None if np.isinf(own) else own for own in confident.thresholds.tolist()],
        "confident_joint": confident.joint.tolist(),
    }
