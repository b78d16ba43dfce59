"""The feature matrix and the scikit-learn classifier for steps that fit a model."""

from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils.validation import has_fit_parameter

from streamsample.config.base import import_object
from streamsample.core.values import for_message
from streamsample.dataset.encoding import Encoding
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError


def feature_matrix(data: Dataset, rows: pd.DataFrame) -> Any:
    """Returns the encoded features of `rows`. The encoding is fitted to these rows alone."""
    return Encoding(data.categorical).fit(rows[data.features]).matrix


def new_classifier(model: Any, seed: int) -> Any:
    """Returns an unfitted, seeded classifier.

    `model` is a scikit-learn classifier or its class, "module:name" of either, or None for a logistic regression.
    """
    classifier = import_object("model", model, Path.cwd()) if isinstance(model, str) else model
    if classifier is None:
        classifier = LogisticRegression(max_iter=1000)
    elif isinstance(classifier, type):
        classifier = classifier()
    is_usable = (
        hasattr(classifier, "predict_proba")
        and has_fit_parameter(classifier, "sample_weight")
        and is_classifier(classifier)
    )
    if not is_usable:
        raise InputError(
            f"model = {for_message(model)} should be a classifier with predict_proba that takes sample_weight"
        )
    seeds = {name: seed for name in classifier.get_params() if name.endswith("random_state")}
    return clone(classifier).set_params(**seeds)
