"""The default model passes river's estimator checks, and works with the rest of river."""

import subprocess
import sys

import pandas as pd
import pytest
from river import (
    active,
    checks,
    compose,
    datasets,
    ensemble,
    evaluate,
    feature_extraction,
    imblearn,
    linear_model,
    metrics,
    multiclass,
    preprocessing,
)

from streamsample import Learner
from streamsample.learning import OnlineClassifier, OnlineRegressor
from support.learning import accuracy, separable


@pytest.mark.parametrize("estimator", [OnlineClassifier, OnlineRegressor])
def test_it_passes_rivers_estimator_checks_with_no_exemption(estimator):
    model = estimator()
    checks.check_estimator(model)
    # `check_estimator` passes over exempted checks silently, so an exemption is ruled out at its source.
    assert not [
        cls for cls in estimator.__mro__ if "streamsample" in cls.__module__ and "_unit_test_skips" in vars(cls)
    ]
    names = {check.__name__ for check in checks.yield_checks(model)}
    assert {"check_learn_many_matches_learn_one", "check_predict_many_matches_predict_one"} <= names


@pytest.mark.parametrize(
    "model",
    [
        preprocessing.StandardScaler() | OnlineClassifier(),
        (preprocessing.MinMaxScaler() + feature_extraction.RBFSampler(n_components=2, seed=0)) | OnlineClassifier(),
        multiclass.OneVsRestClassifier(OnlineClassifier()),
        ensemble.BaggingClassifier(OnlineClassifier(), n_models=2, seed=0),
        imblearn.RandomOverSampler(OnlineClassifier(), {False: 0.5, True: 0.5}, seed=0),
    ],
    ids=["scaler", "union", "one against the rest", "bagging", "oversampling"],
)
def test_the_classifier_works_in_pipelines_and_wrappers(model):
    assert evaluate.progressive_val_score(datasets.Phishing().take(250), model, metrics.Accuracy()).get() > 0.8


def test_the_regressor_works_in_a_pipeline_and_beats_rivers_linear_regression_there():
    def mean_absolute_error(regressor):
        model = compose.Discard("ordinal_date") | preprocessing.StandardScaler() | regressor
        return evaluate.progressive_val_score(datasets.TrumpApproval().take(300), model, metrics.MAE()).get()

    assert mean_absolute_error(OnlineRegressor()) < mean_absolute_error(linear_model.LinearRegression(intercept_lr=0.1))


def test_the_classifier_takes_rivers_sparse_text_features():
    model = feature_extraction.TFIDF(on="x") | OnlineClassifier()
    stream = zip(*separable("text", 100), strict=True)
    assert evaluate.progressive_val_score(stream, model, metrics.Accuracy()).get() > 0.9


def test_rivers_active_learner_can_drive_the_classifier():
    sampler = active.EntropySampler(OnlineClassifier(classes=[False, True]), seed=0)
    for x, y in datasets.Phishing().take(600):
        if sampler.query_proba_one(x)[1]:
            sampler.learn_one(x, y)
    assert 20 < sampler.classifier.labels < 300


def test_a_pipeline_of_mini_batches():
    rows, labels = zip(*datasets.Phishing(), strict=True)
    frame = pd.DataFrame(rows)
    model = preprocessing.StandardScaler() | OnlineClassifier()
    for start in range(0, 1000, 100):
        model.learn_many(frame[start : start + 100], pd.Series(labels[start : start + 100]))
    assert (model.predict_many(frame[1000:]) == list(labels[1000:])).mean() > 0.88
    assert list(model.predict_proba_many(frame[1000:]).columns) == [False, True]


def test_a_pipeline_that_ends_in_the_classifier_can_be_a_tasks_model():
    learner = Learner(classes=[False, True], features="x", model=compose.Select("big") | OnlineClassifier())
    learner.learn(*separable("numbers", 100))
    assert accuracy(learner, *separable("numbers", 200, seed=1)) > 0.95


def test_a_learner_imports_river_only_to_learn_and_never_imports_pandas():
    script = """
import sys
from streamsample import Learner

learner = Learner(classes=[False, True], features="x")
records = [{"x": x} for x in range(1000)]
assert learner.score(records).version == "uniform"
assert "river" not in sys.modules
for count in (1000, 10):  # a refit, then an online step
    learner.learn(records[:count], [x >= 500 for x in range(count)])
    assert learner.score(records).version.startswith("river")
assert "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
