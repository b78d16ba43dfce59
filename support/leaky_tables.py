"""Generated tables and training functions, with and without leaks, for the leakage audit."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from streamsample.dataset.leakage import Fit


def generate_table(seed, rows=600, classes=2, strength=1.0):
    """Returns hourly rows with a number `x`, a number `gappy` that is often blank, a `shop` and the label `y`.

    `strength` is the effect of `x` on the label. With no classes, the label is a quantity.
    """
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    gappy = rng.normal(size=rows)
    shops = rng.integers(rows // 8, size=rows)
    y = strength * x + gappy / 2 + np.sin(shops) / 2 + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "at": pd.date_range("2026-01-01", periods=rows, freq="h").astype(str),
            "x": x,
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, gappy),
            "shop": [f"s{shop}" for shop in shops],
            "y": pd.qcut(y, classes, labels=False) if classes else y,
        }
    )


def with_split(frame, gap=0):
    """Marks the last quarter of the rows as the test split, and drops the `gap` rows before it."""
    offset = np.arange(len(frame)) - len(frame) * 3 // 4
    return frame.assign(split=np.where(offset < 0, "train", "test"))[(offset < -gap) | (offset >= 0)]


def train_model(features, labels, is_training, leaky_step=None, model=Ridge, returns_features=False):
    """Imputes, target-encodes and fits on the training rows. The step that `leaky_step` names uses all rows."""
    imputation_rows = is_training | (leaky_step == "imputation")
    encoding_rows = is_training | (leaky_step == "encoding")
    training_labels = labels[is_training]
    shop_means = labels[encoding_rows].groupby(features["shop"][encoding_rows]).mean()
    prepared = features[["x"]].assign(
        gappy=features["gappy"].fillna(features["gappy"][imputation_rows].mean()),
        shop=features["shop"].map(shop_means).fillna(training_labels.mean()),
    )
    has_classes = training_labels.dtype.kind == "i"
    targets = pd.get_dummies(training_labels).to_numpy(float) if has_classes else training_labels.to_numpy()
    scores = model().fit(prepared[is_training].to_numpy(), targets).predict(prepared[~is_training].to_numpy())
    return Fit(scores, prepared[is_training]) if returns_features else scores


def planted_leaks(seed):
    """Returns, for each leak by name: the table, the audit's options, and the kind and column that it must report."""
    frame = generate_table(seed, classes=(2, 3, 0)[seed % 3])
    train = partial(train_model, returns_features=seed % 2 == 1)
    split = with_split(frame)
    copies = split[split.split == "train"].sample(10, random_state=seed).assign(split="test")
    return {
        "the label as a feature": (frame.assign(z=3 * frame.y + 1), {"train": train}, ("label_in_column", "z")),
        "imputation on all rows": (
            frame,
            {"train": partial(train, leaky_step="imputation")},
            ("test_features_used", "gappy"),
        ),
        "target encoding on all rows": (
            frame,
            {"train": partial(train, leaky_step="encoding")},
            ("test_labels_used", "shop"),
        ),
        "rows copied across splits": (pd.concat([split, copies]), {"train": train}, ("shared_rows", None)),
        "overlapping label windows": (
            with_split(frame, gap=6),
            {"train": train, "time": "at", "window": "12h"},
            ("overlapping_windows", None),
        ),
    }


def blamed(audit):
    """Returns the kind and the column of each leak that an audit found."""
    return {(leak.kind, leak.column) for leak in audit.leaks}
