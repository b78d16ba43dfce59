"""Made-up labelled records, and helpers to train and evaluate a Learner on them."""

import random

import numpy as np

from streamsample import Learner


def accuracy(learner, records, labels):
    classes = learner.task.classes
    predictions = [classes[index] for index in learner.predict(records).argmax(axis=1)]
    return np.mean([predicted == label for predicted, label in zip(predictions, labels, strict=True)])


def trained(records, labels, **options):
    """Returns a learner that has been given the labels in batches of 50."""
    learner = Learner(classes=sorted(set(labels)), features="x", **options)
    for start in range(0, len(records), 50):
        learner.learn(records[start : start + 50], labels[start : start + 50])
    return learner


def separable(kind, count, seed=0):
    """Returns records and boolean labels that a feature of this kind tells apart."""
    rng = random.Random(seed)
    labels = [rng.random() < 0.5 for _ in range(count)]
    make_features = {
        "numbers": lambda y: {"big": 1e6 + rng.gauss(300 if y else 0, 50), "noise": rng.random()},
        "numbers as text": lambda y: {"big": str(1e6 + rng.gauss(300 if y else 0, 50))},
        "category": lambda y: {
            "city": rng.choice(["New York", "Oslo"] if y else ["York", "Lima"]),
            "id": rng.randbytes(8).hex(),
        },
        "text": lambda y: (
            f"please {rng.choice(['refund', 'repay'] if y else ['send', 'ship'])} order {rng.randrange(99)}"
        ),
        "chinese": lambda y: (
            f"请{rng.choice(['退款', '退钱'] if y else ['发货', '寄出'])}{chr(0x4E00 + rng.randrange(999))}"
        ),
        "vector": lambda y: [rng.gauss(0, 1), rng.gauss(6 if y else 0, 1)],
        "tags": lambda y: {"tags": ["a", "b" if y else "c"], "deep": {"er": rng.random()}},
        "sparse": lambda y: {f"key{rng.randrange(3) + (3 if y else 0)}": 1},
    }[kind]
    return [{"x": make_features(label)} for label in labels], labels


def ring(count, seed=0, flipped=False):
    """Returns points in the plane, labelled True outside a circle, which no linear model can learn."""
    points = np.random.default_rng(seed).normal(size=(count, 2))
    is_outside = np.hypot(*points.T) > 1.2
    return [{"x": point} for point in points.tolist()], (is_outside != flipped).tolist()
