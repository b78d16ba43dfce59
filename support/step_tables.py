"""Generated tables on which to try the dataset steps."""

import numpy as np
import pandas as pd

from streamsample.dataset.table import Dataset


def mixed_table(label="kind"):
    """Returns a table with every kind of column, blank cells and labels, weights, and a held-out quarter.

    The label "price" is a quantity, and any other has two classes.
    """
    rng = np.random.default_rng(0)
    rows = []
    for row in range(160):
        is_rare = row % 5 == 0
        x = rng.normal(3 * is_rare)
        target = "rare" if is_rare else "usual"
        if label == "price":
            target = x * x
        rows.append(
            {
                "x": None if row % 11 == 1 else x,
                "age": int(rng.integers(18, 25)),
                "zip": [10, 20, 90][row % 3],
                "member": row % 2 == 0,
                "city": [None, "Oslo", "Rome"][row % 3],
                "text": None if row % 13 == 2 else f"a {'big prize' if is_rare else 'small note'} for number {row}",
                "vector": None if row % 17 == 3 else rng.normal(x, 1, 2).tolist(),
                "when": f"2026-01-{1 + row % 28:02}T00:00:00Z",
                label: None if row % 7 == 6 else target,
                "split": "train" if row < 120 else ["validation", "test"][row % 2],
                "sample_weight": 1 + row % 3,
            }
        )
    return Dataset.of(rows, label, categorical=["zip"])


def blobs(sizes=(200, 40), apart=2.5, blank=0.0):
    """Returns Gaussian classes of these sizes.

    `apart` is their spacing, or their centres. `blank` is the share of rows without a label.
    """
    rng = np.random.default_rng(1)
    labels = np.repeat(range(len(sizes)), sizes)
    frame = pd.DataFrame(rng.normal(size=(len(labels), 2)), columns=["a", "b"])
    frame["a"] += np.array(apart)[labels] if np.ndim(apart) else apart * labels
    visible = [None if rng.random() < blank else label for label in labels.tolist()]
    return Dataset.of(frame.assign(y=pd.Series(visible, dtype=object), truth=labels), "y", ignore=["truth"])
