"""Steps that get more labelled training rows out of the labels at hand."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.base import clone, is_classifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.validation import has_fit_parameter

from streamsample.config.base import Share, imported
from streamsample.core.rows import SOURCE
from streamsample.core.values import Floats, shown
from streamsample.dataset.encoding import Encoding
from streamsample.dataset.making import (
    Seed,
    amounts,
    checked,
    jittered,
    reworded,
    text_columns,
    training_rows,
    weights_of,
    with_rows,
)
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_WORD = re.compile(r"\S+\s*")


def encoded(data: Dataset, rows: pd.DataFrame) -> Any:
    """On a scale that these rows alone set."""
    return Encoding(data.categorical).fit(rows[data.features]).matrix


def classifier(model: Any, seed: int) -> Any:
    """A fresh one, from a scikit-learn classifier or its class, or from "module:name" of either."""
    found = imported("model", model, Path.cwd()) if isinstance(model, str) else model
    found = LogisticRegression(max_iter=1000) if found is None else found() if isinstance(found, type) else found
    if not (hasattr(found, "predict_proba") and has_fit_parameter(found, "sample_weight") and is_classifier(found)):
        raise InputError(f"model = {shown(model)} should be a classifier with predict_proba that takes sample_weight")
    return clone(found).set_params(**{name: seed for name in found.get_params() if name.endswith("random_state")})


def _training_split(data: Dataset) -> tuple[pd.DataFrame, Floats]:
    """Its rows, labelled or not, and their targets."""
    if len(training_rows(data)) == data.is_training.sum():
        raise InputError(f'no training row has a blank "{data.label}" to fill in')
    return data.frame[data.is_training], data.targets[data.is_training]


def _with_labels(data: Dataset, targets: "pd.Series[float]", source: str) -> Dataset:
    """`targets` are under their rows' numbers, and NaN where the label stays blank."""
    targets, frame = targets.dropna(), data.frame.copy()
    frame[SOURCE] = frame[SOURCE].astype(object) if SOURCE in frame else None
    labels = targets.to_numpy()
    frame.loc[targets.index, data.label] = (
        np.array(data.classes, object)[labels.astype(int)] if data.classes else labels
    )
    frame.loc[targets.index, SOURCE] = source
    return replace(data, frame=frame)


@checked
def self_train(
    data: Dataset,
    *,
    confidence: Share = 0.9,
    rounds: PositiveInt = 10,
    balanced: bool = True,
    model: Any = None,
    seed: Seed = 0,
) -> Dataset:
    """In each round a model labels the rows that it is sure of, and then learns from those too.

    If `balanced`, the classes weigh the same in the fit, and each gains no more than its share of the blank rows,
    the surest first and spread over the rounds. Otherwise the largest class can swallow the rest.
    """
    data.require_classes("self-training")
    rows, targets = _training_split(data)
    matrix, weights, was_blank = encoded(data, rows), weights_of(rows), np.isnan(targets)
    given = np.unique(targets[~was_blank], return_inverse=True)[1]
    if not given.any():
        raise InputError("the training rows have one class only")
    shares = np.bincount(given) / len(given)
    quotas = np.ceil(was_blank.sum() * (shares / rounds if balanced else np.ones_like(shares))).astype(int)
    for _ in range(rounds):  # scikit-learn's own loop has neither weights nor quotas
        is_known, blank = ~np.isnan(targets), np.flatnonzero(np.isnan(targets))
        labels, own = targets[is_known].astype(int), weights[is_known]
        own = own / np.bincount(labels, own)[labels] if balanced else own
        fitted = classifier(model, seed).fit(matrix[is_known], labels, sample_weight=own / own.mean())
        chances = fitted.predict_proba(matrix[blank])
        for at, quota in enumerate(quotas):
            sure = np.flatnonzero((chances[:, at] >= confidence) & (chances.argmax(axis=1) == at))
            targets[blank[sure[np.argsort(-chances[sure, at])[:quota]]]] = fitted.classes_[at]
        if np.isnan(targets).sum() in (0, len(blank)):
            break
    return _with_labels(data, pd.Series(targets, rows.index)[was_blank], "self_train")


@checked
def label_by_neighbours(
    data: Dataset, *, neighbours: PositiveInt = 3, agreement: Share = 1.0, reach: Share = 0.9
) -> Dataset:
    """The class on which a row's nearest labelled rows agree, or their mean quantity.

    A row stays blank if they are further off than `reach` of the labelled rows' own neighbours are.
    """
    rows, targets = _training_split(data)
    matrix, is_blank = encoded(data, rows), np.isnan(targets)
    if (known := len(rows) - is_blank.sum()) <= neighbours:
        raise InputError(f"neighbours = {neighbours} should be fewer than the {known} labelled training rows")
    search = NearestNeighbors(n_neighbors=neighbours).fit(matrix[~is_blank])
    distances, nearest = search.kneighbors(matrix[is_blank])
    votes, weights = targets[~is_blank][nearest], weights_of(rows)[~is_blank][nearest]
    if data.classes:
        support = np.column_stack([np.average(votes == at, 1, weights) for at in range(len(data.classes))])
        guesses = np.where(support.max(axis=1) >= agreement, support.argmax(axis=1), np.nan)
    else:
        guesses = np.average(votes, 1, weights)
    guesses[distances[:, -1] > np.quantile(search.kneighbors()[0][:, -1], reach) + 1e-6] = np.nan
    return _with_labels(data, pd.Series(guesses, rows.index[is_blank]), "label_by_neighbours")


@checked
def perturb(
    data: Dataset, *, size: Share = 0.1, copies: PositiveInt = 1, column: str | None = None, seed: Seed = 0
) -> Dataset:
    """Copies with noise on their numbers and vectors, and `size` of their words left out.

    A copy keeps its label only if it has changed, and the nearest labelled row still has that label.
    """
    rows, random = training_rows(data), np.random.default_rng(seed)
    places, texts = np.tile(np.arange(len(rows)), copies), text_columns(data, rows, column)
    has_amounts = bool(amounts(data, rows))
    if not (has_amounts or texts):
        raise InputError('no feature holds numbers, vectors or text; name a column of text with column="NAME"')
    originals = rows.iloc[places].reset_index(drop=True)
    made = jittered(data, rows, places, size, random) if has_amounts else originals.copy()
    for name in texts:
        made[name] = reworded(made[name], _WORD, lambda word: "" if random.random() < size else word[0])
    encoding, targets = Encoding(data.categorical).fit(rows[data.features]), data.targets[rows.index]
    nearest = NearestNeighbors(n_neighbors=1).fit(encoding.matrix).kneighbors(encoding.transform(made))[1]
    is_changed = ((made != originals) & originals.notna()).any(axis=1) & (made[texts] != "").all(axis=1)
    return with_rows(data, made[is_changed & (targets[nearest[:, 0]] == targets[places])], "perturb")
