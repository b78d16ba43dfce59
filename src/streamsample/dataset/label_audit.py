"""Finds the wrong labels of a table, from cross-validated probabilities."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from streamsample.core.rows import SOURCE
from streamsample.core.values import Floats, Ints, Mask
from streamsample.dataset.confident_learning import confident_joint
from streamsample.dataset.encoding import as_text
from streamsample.dataset.estimators import feature_matrix
from streamsample.dataset.findings import label_audit_report
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_FOLDS = 5
_MIN_ROWS = 20
_MAX_FITTED_ROWS = 20_000


def audit_labels(data: Dataset, probabilities: Floats | None = None, seed: int = 0) -> dict[str, Any]:
    """Returns what `audit labels FILE --json` prints.

    Your own `probabilities` must be out of sample, with a row for each labelled row and a column for each class.
    """
    classes = data.require_classes("an audit of labels")
    row_numbers = np.flatnonzero(data.is_labelled)
    rows = data.frame.iloc[row_numbers]
    labels = data.targets[row_numbers].astype(np.int64)
    if probabilities is None:
        if len(rows) < _MIN_ROWS:
            raise InputError(f"there are {len(rows)} labelled rows; an audit takes {_MIN_ROWS} or more")
        probabilities = _out_of_sample_probabilities(feature_matrix(data, rows), labels, len(classes), seed)
    elif np.shape(probabilities) != (len(rows), len(classes)):
        raise InputError(f"the probabilities should have {len(rows):,} rows and {len(classes)} columns")
    return label_audit_report(labels, np.asarray(probabilities), classes, row_numbers.tolist(), _label_sources(rows))


def drop_suspects(data: Dataset, seed: int = 0) -> Dataset:
    """Drops the training rows whose labels are suspect. Held-out rows all stay, so that no test is made easier."""
    training = np.flatnonzero(data.is_training)
    suspects = audit_labels(data.with_frame(data.frame.iloc[training]), seed=seed)["suspects"]
    return data.with_frame(data.frame.drop(index=training[suspects]))


def _label_sources(rows: pd.DataFrame) -> list[str]:
    """Returns each row's annotator, or failing that its source, or failing that "given"."""
    blanks = [""] * len(rows)
    annotators = as_text(rows["annotator"]) if "annotator" in rows else blanks
    sources = as_text(rows[SOURCE]) if SOURCE in rows else blanks
    return [annotator or source or "given" for annotator, source in zip(annotators, sources, strict=True)]


def _out_of_sample_probabilities(matrix: Any, labels: Ints, class_count: int, seed: int) -> Floats:
    """Returns the cross-validated probabilities of an ensemble.

    It is run twice, and the second run does not train on the suspects of the first.
    """
    models = [LogisticRegression(max_iter=300), LogisticRegression(C=30, max_iter=300)]
    if not sparse.issparse(matrix):  # On a large vocabulary a forest is slow, and adds nothing.
        models.append(ExtraTreesClassifier(60, min_samples_leaf=3, random_state=seed))
    rng = np.random.default_rng(seed)
    # Stratify the folds: sort the rows by class, at random within each, and give them to the folds in turn.
    by_class = np.lexsort((rng.random(len(labels)), labels))
    folds = np.argsort(by_class) % _FOLDS

    is_trusted = np.ones(len(labels), np.bool_)
    for _ in range(2):
        by_model = _cross_validate(models, matrix, labels, class_count, folds, is_trusted, rng)
        self_confidence = by_model[:, np.arange(len(labels)), labels]
        probabilities: Floats = np.tensordot(_ensemble_weights(self_confidence[:, is_trusted]), by_model, 1)
        is_trusted[confident_joint(labels, probabilities).suspects] = False
    return probabilities


def _cross_validate(
    models: list[Any],
    matrix: Any,
    labels: Ints,
    class_count: int,
    folds: Ints,
    is_trusted: Mask,
    rng: np.random.Generator,
) -> Floats:
    """Returns out-of-fold probabilities by model, row and class. Only trusted rows are trained on."""
    probabilities = np.zeros((len(models), len(labels), class_count))

    def predict_fold(model_index: int, fold: int, training: Ints) -> None:
        is_held_out = folds == fold
        output = probabilities[model_index]
        seen_classes = np.unique(labels[training])
        if len(seen_classes) == 1:
            output[is_held_out, seen_classes] = 1
        else:
            model = clone(models[model_index]).fit(matrix[training], labels[training])
            output[np.ix_(is_held_out, seen_classes)] = model.predict_proba(matrix[is_held_out])

    # The rows are drawn here and not in the threads, so that the result depends on the seed alone.
    jobs = []
    for model_index, fold in product(range(len(models)), range(_FOLDS)):
        training = rng.permutation(np.flatnonzero(is_trusted & (folds != fold)))[:_MAX_FITTED_ROWS]
        jobs.append((model_index, fold, training))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), ThreadPoolExecutor(_FOLDS) as pool:
        list(pool.map(lambda job: predict_fold(*job), jobs))
    return probabilities


def _ensemble_weights(self_confidence: Floats) -> Floats:
    """Returns the models' weights that make the labels likeliest, found by expectation-maximisation.

    `self_confidence[model, row]` is the probability that a model gives to a row's label.
    """
    model_count, row_count = self_confidence.shape
    weights = np.full(model_count, 1 / model_count)
    likelihoods = self_confidence + 1e-3
    for _ in range(100):
        weights *= likelihoods @ (1 / (weights @ likelihoods)) / row_count
    return weights
