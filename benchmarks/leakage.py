"""The leakage audit on known leaks, on planted ones, and on clean tables.

    python -m benchmarks.leakage FOLDER

FOLDER holds the public sets that are named here and in benchmarks/data.py.
"""

import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from benchmarks.data import SETS
from streamsample.dataset.leakage import Fit, audit_leakage
from streamsample.dataset.table import Dataset

CLEAN = SETS | {"student-grades": ("student-grades.csv", "noisy_letter_grade", ["letter_grade"])}
KNOWN = [
    ("talkingdata_clicks.csv.gz", "is_attributed", {}),
    ("talkingdata_clicks.csv.gz", "is_attributed", {"time": "click_time"}),
    ("youtube_spam.csv", "CLASS", {}),
]


def generated(seed, rows=600, classes=2, strength=1.0):
    """Hourly rows with an amount `x`, a `gappy` one, and a `shop`. With no classes, the label is a quantity."""
    rng = np.random.default_rng(seed)
    x, gappy, shop = rng.normal(size=rows), rng.normal(size=rows), rng.integers(rows // 8, size=rows)
    y = strength * x + gappy / 2 + np.sin(shop) / 2 + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "at": pd.date_range("2026-01-01", periods=rows, freq="h").astype(str),
            "x": x,
            "gappy": np.where(rng.random(rows) < 0.2, np.nan, gappy),
            "shop": [f"s{own}" for own in shop],
            "y": pd.qcut(y, classes, labels=False) if classes else y,
        }
    )


def with_split(frame, gap=0):
    place = np.arange(len(frame)) - len(frame) * 3 // 4
    return frame.assign(split=np.where(place < 0, "train", "test"))[(place < -gap) | (place >= 0)]


def own_model(features, labels, is_training, on_all=None, model=Ridge, shows=False):
    """Imputes and target-encodes by the training rows, but for the step that `on_all` names."""
    imputing, encoding = (is_training | (on_all == step) for step in ("imputation", "encoding"))
    means = labels[encoding].groupby(features["shop"][encoding]).mean()
    prepared = features[["x"]].assign(
        gappy=features["gappy"].fillna(features["gappy"][imputing].mean()),
        shop=features["shop"].map(means).fillna(labels[is_training].mean()),
    )
    known = labels[is_training]
    wanted = pd.get_dummies(known).to_numpy(float) if known.dtype.kind == "i" else known.to_numpy()
    scores = model().fit(prepared[is_training].to_numpy(), wanted).predict(prepared[~is_training].to_numpy())
    return Fit(scores, prepared[is_training]) if shows else scores


def planted(seed):
    """By name: the table, the audit's options, and the kind and column that it must report."""
    frame = generated(seed, classes=(2, 3, 0)[seed % 3])
    split, own = with_split(frame), partial(own_model, shows=seed % 2)
    copied = pd.concat([split, split[split.split == "train"].sample(10, random_state=seed).assign(split="test")])
    return {
        "the label as a feature": (frame.assign(z=3 * frame.y + 1), {"train": own}, ("label_in_column", "z")),
        "imputation on all rows": (
            frame,
            {"train": partial(own, on_all="imputation")},
            ("test_features_used", "gappy"),
        ),
        "target encoding on all rows": (
            frame,
            {"train": partial(own, on_all="encoding")},
            ("test_labels_used", "shop"),
        ),
        "rows copied across splits": (copied, {"train": own}, ("shared_rows", None)),
        "overlapping label windows": (
            with_split(frame, gap=6),
            {"train": own, "time": "at", "window": "12h"},
            ("overlapping_windows", None),
        ),
    }


def clean(seed, real):
    """Even seeds take rows of a public set, and odd ones generate them. Sizes, splits, labels and models vary."""
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([200, 500, 900]))
    if seed % 2 == 0:
        data = real[seed // 2 % len(real)]
        frame = data.frame[[*data.features, data.label]].sample(rows, random_state=seed)
        return Dataset.of(with_split(frame) if rng.random() < 0.5 else frame, data.label), {}
    frame = generated(seed, rows, rng.choice([0, 2, 4]), rng.choice([0, 1, 5]))
    forest = partial(ExtraTreesRegressor, 10, min_samples_leaf=5)
    models = [Ridge, partial(forest, random_state=0), forest]  # the last is not seeded
    train = [None, *(partial(own_model, model=model, shows=rng.random() < 0.5) for model in models)][rng.integers(4)]
    timed = [{}, {"time": "at"}, {"time": "at", "window": "12h"}][rng.integers(3)]
    return Dataset.of(with_split(frame, gap=12) if rng.random() < 0.5 else frame, "y"), {"train": train, **timed}


def blamed(audit):
    return {(leak.kind, leak.column) for leak in audit.leaks}


def whole(folder, file, label, ignore=(), **options):
    start = time.perf_counter()
    data = Dataset.read(Path(folder, file), label, ignore=ignore)
    audit = audit_leakage(data, **options)
    named = [f"{leak.column} ({leak.kind})" for leak in audit.leaks]
    unsure = [check.found for check in audit.checks if check.result == "cannot tell"]
    print(f"{file} {options or ''}: {audit.verdict} in {time.perf_counter() - start:.1f} s", *named, *unsure, sep="; ")
    return data


def main(folder):
    for file, label, options in KNOWN:
        whole(folder, file, label, **options)
    real = [whole(folder, *own) for own in CLEAN.values()]
    caught, seeds = Counter(), range(6)
    for seed in seeds:
        for name, (frame, options, leak) in planted(seed).items():
            caught[name] += leak in blamed(audit_leakage(Dataset.of(frame, "y"), seed=seed, **options))
    for name, count in caught.items():
        print(f"{name}: named in {count} of {len(seeds)}")
    verdicts = Counter()
    for seed in range(100):
        data, options = clean(seed, real)
        audit = audit_leakage(data, seed=seed, **options)
        verdicts[audit.verdict] += 1
        for leak in audit.leaks:
            print(f"false alarm at seed {seed}: {leak.found}")
    print(f"100 clean runs: {verdicts['leak']} false alarms, {verdicts['no leak']} no leak,", end=" ")
    print(f"{verdicts['cannot tell']} cannot tell")


if __name__ == "__main__":
    main(*sys.argv[1:])
