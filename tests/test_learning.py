import math
import pickle
import random

import numpy as np
import pytest
from river import compose, datasets, feature_extraction, linear_model, naive_bayes, preprocessing

from streamsample import Learner


def accuracy(learner, records, labels):
    classes = learner.task.classes
    return np.mean(
        [classes[best] == label for best, label in zip(learner.predict(records).argmax(axis=1), labels, strict=True)]
    )


def trained(records, labels, **options):
    learner = Learner(classes=sorted(set(labels)), features="x", **options)
    for start in range(0, len(records), 50):
        learner.learn(records[start : start + 50], labels[start : start + 50])
    return learner


def made_up(kind, count, seed=0):
    rng = random.Random(seed)
    labels = [rng.random() < 0.5 for _ in range(count)]
    features = {
        "numbers": lambda y: {"big": 1e6 + rng.gauss(300 * y, 50), "noise": rng.random()},
        "numbers as text": lambda y: {"big": str(1e6 + rng.gauss(300 * y, 50))},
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
        "vector": lambda y: [rng.gauss(0, 1), rng.gauss(6 * y, 1)],
        "tags": lambda y: {"tags": ["a", "b" if y else "c"], "deep": {"er": rng.random()}},
        "sparse": lambda y: {f"key{rng.randrange(3) + 3 * y}": 1},
    }[kind]
    return [{"x": features(label)} for label in labels], labels


@pytest.mark.parametrize(
    "kind", ["numbers", "numbers as text", "category", "text", "chinese", "vector", "tags", "sparse"]
)
def test_every_kind_of_feature_is_learned_with_no_set_up(kind):
    assert accuracy(trained(*made_up(kind, 200)), *made_up(kind, 500, seed=1)) > 0.95


@pytest.mark.parametrize(("data", "floor"), [(datasets.Phishing, 0.88), (datasets.ImageSegments, 0.85)])
def test_real_data_binary_and_multi_class(data, floor):
    records, labels = zip(*(({"x": x}, y) for x, y in data()), strict=True)
    assert accuracy(trained(records[:600], labels[:600]), records[600:], labels[600:]) > floor


def test_batch_scores_are_rivers_own():
    records, labels = made_up("category", 100)
    learner = trained(records, labels)
    one_by_one = map(learner._model._heads[1].predict_proba_one, learner._encoder.encode(records).dicts())
    assert learner.predict(records)[:, 1] == pytest.approx([each[True] for each in one_by_one])


@pytest.mark.parametrize(
    "poison", [math.nan, math.inf, 1e200, 1e20, 10**400, None, "NaN", "1e999", "oops", [], {"a": 1}]
)
@pytest.mark.parametrize("place", [0, 150])
def test_one_bad_value_ruins_nothing(poison, place):
    records, labels = made_up("numbers", 200)
    records[place]["x"]["big"] = poison
    learner = trained(records, labels)
    assert accuracy(learner, *made_up("numbers", 500, seed=1)) > 0.95
    assert np.isfinite(learner.score(records).uncertainty).all()


def test_integer_codes_can_be_named_as_categories():
    records = [{"x": {"shop": n % 10}} for n in range(200)]
    labels = [record["x"]["shop"] % 2 == 0 for record in records]
    assert accuracy(trained(records, labels, categorical="x.shop"), records, labels) == 1


def test_the_models_size_stays_flat_as_features_come_and_go():
    learner, rng, sizes = Learner(classes=[0, 1], features="x"), random.Random(0), []
    for _ in range(3):
        texts = [" ".join("".join(rng.choices("abcdefghij", k=8)) for _ in range(100)) for _ in range(2500)]
        records = [{"x": {"text": text, text[:8]: 1.5, text[9:17]: 2}} for text in texts]
        learner.learn(records, [n % 2 for n in range(len(records))])
        sizes.append(len(pickle.dumps((learner._model._heads, learner._encoder._slots))))
    assert sizes[2] < 1.05 * sizes[1]


def words():
    return compose.Pipeline(feature_extraction.BagOfWords(on="x"), naive_bayes.MultinomialNB())


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("river.linear_model:LogisticRegression", "category"),
        ("river.forest:ARFClassifier", "numbers"),
        (f"{__name__}:words", "text"),
        (preprocessing.StandardScaler() | linear_model.LogisticRegression(), "numbers as text"),
    ],
    ids=["class", "seeded class", "function", "instance"],
)
def test_a_users_own_estimator(model, kind):
    learner = trained(*made_up(kind, 300), model=model)
    assert accuracy(learner, *made_up(kind, 200, seed=1)) > 0.95
    assert learner.score(made_up(kind, 1)[0]).version == "river-300"


def test_a_binary_estimator_serves_several_classes():
    records = [{"x": name} for name in "abc" * 50]
    learner = trained(records, list("abc" * 50), model="river.linear_model:LogisticRegression")
    assert accuracy(learner, records, "abc" * 50) == 1


@pytest.mark.parametrize(
    ("options", "values", "uncertainty"),
    [
        ({"classes": [0, 1], "score": "p"}, [0.5, "0.9", 7, None], [1, 0.2, math.nan, math.nan]),
        ({"classes": [0, 1], "score": "p", "threshold": 0.1}, [0.1, 0.5], [1, 0.2]),
        ({"classes": list("abc"), "probabilities": "p"}, [[0.5, 0.3, 0.2], {"c": 1}, [1]], [0.8, 0, math.nan]),
        ({"classes": list("abc"), "prediction": "y", "confidence": "p"}, [0.9, 0.4], [0.2, 1]),
    ],
)
def test_productions_own_probabilities(options, values, uncertainty):
    scores = Learner(model="production", **options).score([{"p": value} for value in values])
    assert scores.uncertainty == pytest.approx(uncertainty, nan_ok=True)
