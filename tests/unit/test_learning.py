"""A Learner's features, model, strategies and corrections."""

import math

import numpy as np
import pandas as pd
import pytest
from river import cluster, compose, datasets, feature_extraction, linear_model, multiclass, naive_bayes, preprocessing
from scipy import stats
from sklearn.linear_model import LogisticRegression

from streamsample import Learner
from streamsample.errors import ConfigError, RecordError
from streamsample.learning import strategies
from support.learning import accuracy, ring, separable, trained


@pytest.mark.parametrize(
    "kind", ["numbers", "numbers as text", "category", "text", "chinese", "vector", "tags", "sparse"]
)
def test_every_kind_of_feature_is_learned_with_no_set_up(kind):
    assert accuracy(trained(*separable(kind, 200)), *separable(kind, 500, seed=1)) > 0.95


@pytest.mark.parametrize(("data", "floor"), [(datasets.Phishing, 0.88), (datasets.ImageSegments, 0.85)])
def test_real_data_binary_and_multi_class(data, floor):
    records, labels = zip(*(({"x": x}, y) for x, y in data()), strict=True)
    assert accuracy(trained(records[:600], labels[:600]), records[600:], labels[600:]) > floor


@pytest.mark.parametrize(
    "bad_value", [math.nan, math.inf, 1e200, 1e20, 10**400, None, "NaN", "1e999", "oops", [], {"a": 1}]
)
@pytest.mark.parametrize("row", [0, 150])
def test_one_bad_value_does_not_spoil_the_model(bad_value, row):
    records, labels = separable("numbers", 200)
    records[row]["x"]["big"] = bad_value
    learner = trained(records, labels)
    assert accuracy(learner, *separable("numbers", 500, seed=1)) > 0.95
    assert np.isfinite(learner.score(records).uncertainty).all()


def test_integer_codes_can_be_named_as_categories():
    records = [{"x": {"shop": n % 10}} for n in range(200)]
    labels = [record["x"]["shop"] % 2 == 0 for record in records]
    assert accuracy(trained(records, labels, categorical="x.shop"), records, labels) == 1


def test_the_fit_is_the_optimum_that_scikit_learn_finds():
    records, labels = separable("numbers", 60)
    labels[:6] = [not label for label in labels[:6]]
    learner = trained(records, labels)
    probabilities = learner.predict(records)[:, 1]
    inputs, _ = learner.estimator.members[0].inputs(learner.features(records))
    _, _, weights = learner.estimator.memory.examples()
    reference = LogisticRegression(fit_intercept=False, tol=1e-8).fit(inputs, labels, weights)
    assert probabilities == pytest.approx(reference.predict_proba(inputs)[:, 1], abs=0.01)


def test_many_labels_are_learned_online_and_drift_is_followed():
    learner = Learner(classes=[False, True], features="x")
    for step in range(50):
        learner.learn(*ring(500, step, flipped=step >= 40))
        learner.predict([{"x": [0, 0]}])
        if step == 39:
            assert accuracy(learner, *ring(1000, 99)) > 0.96
            assert learner.estimator.labels_since_refit > 2000
    assert learner.error is None
    assert accuracy(learner, *ring(1000, 99, flipped=True)) > 0.85


def test_a_correction_replaces_its_label_and_none_undoes_it():
    records, labels = ring(100)
    ids = list(range(100))
    clean = Learner(classes=[False, True], features="x")
    corrected = Learner(classes=[False, True], features="x")
    clean.learn(records[:80], labels[:80])
    corrected.learn(records, [not label for label in labels], ids)
    corrected.predict(records)
    corrected.learn(records, labels[:80] + [None] * 20, ids)
    assert corrected.labels == 80
    assert corrected.predict(records) == pytest.approx(clean.predict(records))


@pytest.mark.parametrize("options", [{"balanced": True}, {"costs": {"true": {"false": 20}}}], ids=str)
def test_a_rare_class_can_be_made_to_count(options):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.04).tolist()
    records = [{"x": rng.normal(1.5 if label else 0)} for label in labels]

    def recall_and_most_uncertain_x(**options):
        scores = trained(records[:1000], labels[:1000], **options).score(records[1000:])
        return scores.guesses[labels[1000:]].mean(), records[1000 + scores.uncertainty.argmax()]["x"]

    plain_recall, plain_boundary = recall_and_most_uncertain_x()
    recall, boundary = recall_and_most_uncertain_x(**options)
    assert plain_recall < 0.3 < 0.6 < recall
    assert 0.3 < boundary < 1.3 < plain_boundary


def test_focal_loss_learns_as_well_and_gives_another_model():
    plain = trained(*ring(300), loss="log")
    focal = trained(*ring(300), loss="focal")
    records, labels = ring(500, 1)
    assert accuracy(focal, records, labels) > 0.93
    assert np.abs(plain.predict(records) - focal.predict(records)).max() > 0.01


@pytest.mark.parametrize("model", ["default", "river.linear_model:LinearRegression"])
def test_a_number_is_predicted_and_the_spread_is_widest_where_no_label_is(model):
    rng = np.random.default_rng(0)
    learner = Learner(numeric=True, features="x", model=model)
    inputs = rng.uniform(0, 1, 400)
    learner.learn([{"x": x} for x in inputs.tolist()], (10 * inputs + rng.normal(size=400)).tolist())
    assert learner.predict([{"x": 0.2}, {"x": 0.8}]) == pytest.approx([2, 8], abs=0.5)
    inside, outside = learner.score([{"x": 0.5}, {"x": 1.8}]).uncertainty
    assert outside > 2 * inside


def test_each_strategy_computes_its_formula():
    members = np.array([[[0.5, 0.5, 0], [0.4, 0.3, 0.3], [1, 0, 0]], [[0.5, 0.5, 0], [0.4, 0.3, 0.3], [0, 1, 0]]])
    beliefs = strategies.Beliefs([], members)
    assert strategies.margin(beliefs) == pytest.approx([1, 0.9, 1])
    assert strategies.least_confidence(beliefs) == pytest.approx([0.75, 0.9, 0.75])
    assert strategies.entropy(beliefs) == pytest.approx(stats.entropy(members.mean(axis=0), axis=1, base=3))
    assert strategies.committee(beliefs) == pytest.approx([0, 0, math.log(2)])


@pytest.mark.parametrize("strategy", ["margin", "least_confidence", "entropy", "committee"])
def test_every_strategy_is_most_uncertain_at_the_decision_boundary(strategy):
    boundary, inside = trained(*ring(300), strategy=strategy).score([{"x": [1.2, 0]}, {"x": [0, 0]}]).uncertainty
    assert boundary > 3 * inside


def test_a_users_strategy_sees_the_events_and_a_bad_one_is_named():
    records, labels = ring(50)
    custom = trained(records, labels, strategy=lambda beliefs: [abs(event["x"][0]) for event in beliefs.events])
    assert custom.score([{"x": [-3, 0]}]).uncertainty.tolist() == [3]
    bad = trained(records, labels, strategy=lambda beliefs: -beliefs.probabilities[:, 0])
    assert bad.score(records).version == "uniform"
    assert "one finite score per event, 0 or more" in bad.state


def text_pipeline():
    return compose.Pipeline(feature_extraction.BagOfWords(on="x"), naive_bayes.MultinomialNB())


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        ("river.linear_model:LogisticRegression", "category"),
        ("river.forest:ARFClassifier", "numbers"),
        (f"{__name__}:text_pipeline", "text"),
        (preprocessing.StandardScaler() | linear_model.LogisticRegression(), "numbers as text"),
    ],
    ids=["class", "seeded class", "function", "instance"],
)
def test_a_users_own_estimator(model, kind):
    learner = trained(*separable(kind, 300), model=model)
    assert accuracy(learner, *separable(kind, 200, seed=1)) > 0.95
    assert learner.score(separable(kind, 1)[0]).version == "river-300"


def test_a_binary_estimator_serves_several_classes():
    records = [{"x": name} for name in "abc" * 50]
    learner = trained(records, list("abc" * 50), model="river.linear_model:LogisticRegression")
    assert accuracy(learner, records, "abc" * 50) == 1


CLASSES = {"classes": ["a", "b"]}
NUMERIC = {"numeric": True}


@pytest.mark.parametrize(
    ("task", "model", "message"),
    [
        (CLASSES, "river.linear_model:LinearRegression", "LinearRegression is a regressor, but a task with classes"),
        (NUMERIC, "river.tree:HoeffdingTreeClassifier", "is a classifier, but a numeric task needs a regressor"),
        (NUMERIC, "streamsample.learning:OnlineClassifier", "OnlineClassifier is a classifier"),
        (NUMERIC, f"{__name__}:text_pipeline", "its last step, MultinomialNB, is a classifier"),
        (CLASSES, preprocessing.StandardScaler() | linear_model.LinearRegression(), "LinearRegression, is a regressor"),
        (CLASSES, compose.Select("x") | preprocessing.StandardScaler(), "StandardScaler, is a transformer"),
        (NUMERIC, cluster.KMeans(), "KMeans is a clusterer"),
        (CLASSES, multiclass.OneVsOneClassifier(linear_model.LogisticRegression()), "gives no probabilities"),
        (CLASSES, "sklearn.linear_model:LogisticRegression", "LogisticRegression has no learn_one"),
    ],
)
def test_an_estimator_of_the_wrong_kind_is_refused_at_the_start(task, model, message):
    with pytest.raises(ConfigError, match=message):
        Learner(features="x", model=model, **task)


def test_an_estimator_needs_only_rivers_methods_and_not_its_base_classes():
    class LastLabel:
        def learn_one(self, x, y):
            self.label = y

        def predict_one(self, x):
            return self.label

    learner = Learner(numeric=True, features="x", model=LastLabel)
    learner.learn([{"x": x} for x in range(30)], [7] * 30)
    assert learner.predict([{"x": 0}]).tolist() == [7]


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


def test_outliers_among_the_labels_do_not_spoil_the_model_and_numpy_values_are_accepted():
    inputs = np.random.default_rng(0).normal(size=(200, 2))
    learner = Learner(numeric=True, features=["a", "both"])
    learner.learn(
        [{"a": row[0], "both": row} for row in inputs], np.where(np.arange(200) < 10, 99_999, 3 * inputs[:, 0])
    )
    assert learner.predict([{"a": np.float32(1), "both": np.ones(2)}]) == pytest.approx([3], abs=0.7)


@pytest.mark.parametrize("column", [np.array, pd.Series, pd.Index, iter])
def test_ids_and_labels_may_be_any_kind_of_column(column):
    learner = Learner(classes=[False, True], features="x")
    frame = pd.DataFrame({"x": range(40)})
    learner.learn(frame, column([x >= 20 for x in range(40)]), column(range(40)))
    assert (learner.labels, learner.error) == (40, None)
    assert learner.predict(frame).argmax(axis=1)[[0, -1]].tolist() == [0, 1]
    learner.learn([{"x": 0}], [None], ["0"])
    assert learner.labels == 39
    with pytest.raises(RecordError, match="2 records, 2 labels and 1 ids"):
        learner.learn([{"x": 0}] * 2, [True] * 2, [1])


def test_records_without_ids_never_replace_those_with_ids():
    learner = Learner(classes=[False, True], features="x")
    learner.learn([{"x": x} for x in range(10)], [False] * 10, range(10))
    learner.learn([{"x": x} for x in range(10)], [True] * 10)
    assert learner.labels == 20


@pytest.mark.parametrize("correction", [None, False])
def test_a_label_that_is_undone_or_changed_leaves_the_model_at_once(correction):
    records = [{"x": x % 100, "shop": "usual"} for x in range(3000)]
    mislabelled = [{"x": 0, "shop": "odd"}] * 30
    learner = Learner(classes=[False, True], features=["x", "shop"])
    learner.learn(records + mislabelled, [record["x"] >= 50 for record in records] + [True] * 30, range(3030))
    assert learner.predict(mislabelled)[0, 1] > 0.5
    learner.learn(mislabelled, [correction] * 30, range(3000, 3030))
    assert learner.predict(mislabelled)[0, 1] < 0.1
