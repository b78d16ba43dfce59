"""The default model as a river estimator. River's own checks are slow, and are among the integration tests."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from river import base, drift

from streamsample import Learner
from streamsample.errors import ConfigError, RecordError
from streamsample.learning import OnlineClassifier, OnlineRegressor
from support.learning import ring, separable


def learn_each(model, records, labels):
    for record, label in zip(records, labels, strict=True):
        model.learn_one(record, label)
    return model


def test_a_learners_default_model_is_the_river_classifier_and_predicts_the_same():
    records, labels = separable("tags", 100)
    learner = Learner(classes=[False, True], features="x", seed=7)
    learner.learn(records, labels)
    assert type(learner.estimator) is OnlineClassifier
    assert isinstance(learner.estimator, base.Classifier)
    for model in (learner.estimator.clone(), OnlineClassifier(seed=7)):
        learn_each(model, records, labels)
        probabilities = [model.predict_proba_one(record)[True] for record in records]
        assert probabilities == pytest.approx(learner.predict(records)[:, 1], abs=1e-6)


def test_a_numeric_learners_default_model_is_the_river_regressor_and_predicts_the_same():
    records = [{"x": x} for x in range(50)]
    labels = [x**2 for x in range(50)]
    learner = Learner(numeric=True, features="x")
    learner.learn(records, labels)
    assert type(learner.estimator) is OnlineRegressor
    model = learn_each(OnlineRegressor(n_models=5), records, labels)
    assert [model.predict_one(record) for record in records] == pytest.approx(learner.predict(records), abs=0.01)


def test_classes_are_discovered_as_their_labels_come():
    model = OnlineClassifier(balanced=True)
    assert model.predict_proba_one({"city": "Oslo"}) == {}
    assert model.predict_one({"city": "Oslo"}) is None
    countries = {"Oslo": "Norway", "Lima": "Peru", "York": "England"}
    for count, (city, country) in enumerate(countries.items(), 1):
        learn_each(model, [{"city": city}] * 400, [country] * 400)
        assert len(model.predict_proba_one({"city": city})) == count
    model.learn_one({"city": "Rome"}, "Italy")  # long before a regular refit
    assert list(model.predict_proba_one({})) == ["Norway", "Peru", "England", "Italy"]
    assert {city: model.predict_one({"city": city}) for city in countries} == countries


def test_a_boolean_label_implies_both_classes():
    model = learn_each(OnlineClassifier(), [{"x": 1}], [True])
    assert list(model.predict_proba_one({"x": 1})) == [False, True]


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (OnlineClassifier(["a", "b"]), ["a", "c"], 'the label "c" is not one of the classes'),
        (OnlineClassifier(), ["a", None], "a label is missing"),
        (OnlineClassifier(), ["a"], "2 rows and 1 labels"),
        (OnlineRegressor(), [1.0, math.nan], "is not a number"),
    ],
)
def test_a_batch_with_an_unusable_label_is_refused_whole(model, labels, message):
    with pytest.raises(RecordError, match=message):
        model.learn_many(pd.DataFrame({"x": [1, 2]}), pd.Series(labels))
    assert model.labels == 0


@pytest.mark.parametrize("options", [{"classes": ["a"]}, {"classes": ["a", "a"]}, {"loss": "hinge"}, {"n_models": 0}])
def test_a_wrong_parameter_is_named(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        OnlineClassifier(**options)


def test_nested_features_are_copied_when_they_are_learned():
    model = OnlineClassifier()
    reused = {"point": [0]}
    for x in range(40):
        reused["point"][0] = x
        model.learn_one(reused, x >= 20)
    assert [model.predict_one({"point": [x]}) for x in (0, 39)] == [False, True]


@pytest.mark.parametrize(
    ("make_frame", "make_series"),
    [
        (pd.DataFrame, pd.Series),
        (lambda columns: pd.DataFrame(columns).convert_dtypes(), pd.Series),
        (pa.table, lambda values: pa.chunked_array([values])),
    ],
    ids=["pandas", "pandas with NA", "pyarrow"],
)
def test_mini_batches_match_single_rows_with_missing_values_of_any_kind(make_frame, make_series):
    columns = {"city": ["Oslo", None, "Lima"] * 10, "size": [1.5, 2.5, None] * 10}
    records = [{"city": "Oslo", "size": 1.5}, {"size": 2.5}, {"city": "Lima"}] * 10
    labels = ["a", "b", "c"] * 10
    frame = make_frame(columns)
    model = OnlineClassifier()
    assert len(model.predict_many(frame)) == 30
    assert not model.predict_proba_many(frame).shape[1]

    model.learn_many(frame, make_series(labels))
    reference = learn_each(OnlineClassifier(), records, labels)
    probabilities = model.predict_proba_many(frame)
    assert type(probabilities) is type(frame)
    expected = [reference.predict_proba_one(record)["b"] for record in records]
    assert np.array(probabilities["b"]) == pytest.approx(expected, abs=1e-6)
    assert np.array(model.predict_many(frame)).tolist() == labels


def test_mini_batches_keep_the_index_and_may_be_empty_or_have_numbered_columns():
    frame = pd.DataFrame(np.arange(60).reshape(30, 2), index=range(100, 130))
    model = OnlineRegressor()
    model.learn_many(frame[:0], frame[0][:0])
    model.learn_many(frame, frame[0])
    assert (model.predict_many(frame) - frame[0]).abs().max(skipna=False) < 5
    assert model.predict_many(frame[:0]).empty


@pytest.mark.parametrize(
    ("detector", "is_refitted"), [(None, True), (drift.ADWIN(), True), (drift.NoDrift(), False)], ids=str
)
def test_the_drift_detector_brings_a_refit_forward(detector, is_refitted):
    def learn_and_predict(records, labels):
        model.learn_many(pd.DataFrame(records), pd.Series(labels))
        model.predict_one(records[0])

    model = OnlineClassifier(drift_detector=detector)
    learn_and_predict(*ring(8000))
    learn_and_predict(*ring(500, seed=1))
    assert model.labels_since_refit == 500
    learn_and_predict(*ring(500, seed=2, flipped=True))
    assert model.labels_since_refit == (0 if is_refitted else 1000)


def test_nan_in_a_column_of_strings_counts_as_missing():
    def predictions(missing):
        records = [{"shop": [missing, "a", "null"][n % 3]} for n in range(60)]
        learner = Learner(classes=[False, True], features=["shop"])
        learner.learn(records, [n % 3 == 0 for n in range(60)])
        return learner.score(records[:3]).confidence.tolist()

    assert predictions(float("nan")) == predictions(None)
