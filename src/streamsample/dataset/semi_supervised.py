"""Semi-supervised steps, which get more labelled training rows out of the labels at hand."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.neighbors import NearestNeighbors

from streamsample.config.base import Share
from streamsample.core.rows import SOURCE
from streamsample.core.values import Floats
from streamsample.dataset.encoding import Encoding
from streamsample.dataset.estimators import feature_matrix, new_classifier
from streamsample.dataset.step_options import Seed, validate_options
from streamsample.dataset.synthetic_rows import add_noise, numeric_features, substitute, text_columns
from streamsample.dataset.table import Dataset
from streamsample.dataset.training_split import training_rows, weights_of, with_rows
from streamsample.errors import InputError

_WORD = re.compile(r"\S+\s*")


@validate_options
def self_train(
    data: Dataset,
    *,
    confidence: Share = 0.9,
    rounds: PositiveInt = 10,
    balanced: bool = True,
    model: Any = None,
    seed: Seed = 0,
) -> Dataset:
    """Fills in blank labels by self-training: each round, a model labels the rows that it is sure of and learns them.

    If `balanced`, the classes weigh the same in the fit, and each gains no more than its share of the blank rows,
    the surest first and spread over the rounds. Otherwise the largest class can take over the rest.
    scikit-learn's SelfTrainingClassifier is not used, since it has neither weights nor quotas.
    """
    data.require_classes("self-training")
    rows, targets = _whole_training_split(data)
    matrix = feature_matrix(data, rows)
    weights = weights_of(rows)
    was_blank = np.isnan(targets)
    _, class_sizes = np.unique(targets[~was_blank], return_counts=True)
    if len(class_sizes) < 2:
        raise InputError("the training rows have one class only")
    shares_per_round = class_sizes / class_sizes.sum() / rounds if balanced else np.ones(len(class_sizes))
    quotas = np.ceil(was_blank.sum() * shares_per_round).astype(int)

    for _ in range(rounds):
        is_labelled = ~np.isnan(targets)
        labels = targets[is_labelled].astype(int)
        fit_weights = weights[is_labelled]
        if balanced:
            fit_weights = fit_weights / np.bincount(labels, fit_weights)[labels]
        classifier = new_classifier(model, seed)
        classifier.fit(matrix[is_labelled], labels, sample_weight=fit_weights / fit_weights.mean())

        blank_rows = np.flatnonzero(~is_labelled)
        probabilities = classifier.predict_proba(matrix[blank_rows])
        likeliest = probabilities.argmax(axis=1)
        for column, quota in enumerate(quotas):
            sure = np.flatnonzero((probabilities[:, column] >= confidence) & (likeliest == column))
            surest = sure[np.argsort(-probabilities[sure, column])[:quota]]
            targets[blank_rows[surest]] = classifier.classes_[column]
        still_blank = np.isnan(targets).sum()
        if still_blank == 0 or still_blank == len(blank_rows):
            break
    return _fill_in_labels(data, pd.Series(targets, rows.index)[was_blank], "self_train")


@validate_options
def label_by_neighbours(
    data: Dataset, *, neighbours: PositiveInt = 3, agreement: Share = 1.0, reach: Share = 0.9
) -> Dataset:
    """Fills in blank labels with the class on which a row's nearest labelled rows agree, or with their mean quantity.

    A row stays blank if its neighbours are too far away: further than the `reach` quantile of that same distance among
    the labelled rows.
    """
    rows, targets = _whole_training_split(data)
    matrix = feature_matrix(data, rows)
    is_blank = np.isnan(targets)
    labelled_count = len(rows) - is_blank.sum()
    if labelled_count <= neighbours:
        raise InputError(f"neighbours = {neighbours} should be fewer than the {labelled_count} labelled training rows")

    search = NearestNeighbors(n_neighbors=neighbours).fit(matrix[~is_blank])
    distances, nearest = search.kneighbors(matrix[is_blank])
    votes = targets[~is_blank][nearest]
    vote_weights = weights_of(rows)[~is_blank][nearest]
    if data.classes:
        support = np.column_stack(
            [np.average(votes == class_index, axis=1, weights=vote_weights) for class_index in range(len(data.classes))]
        )
        guesses = np.where(support.max(axis=1) >= agreement, support.argmax(axis=1), np.nan)
    else:
        guesses = np.average(votes, axis=1, weights=vote_weights)

    labelled_distances, _ = search.kneighbors()
    max_distance = np.quantile(labelled_distances[:, -1], reach) + 1e-6
    guesses[distances[:, -1] > max_distance] = np.nan
    return _fill_in_labels(data, pd.Series(guesses, rows.index[is_blank]), "label_by_neighbours")


@validate_options
def perturb(
    data: Dataset, *, size: Share = 0.1, copies: PositiveInt = 1, column: str | None = None, seed: Seed = 0
) -> Dataset:
    """Adds copies of the training rows, with noise on their numbers and vectors and `size` of their words left out.

    A copy is added only if it has changed, still has some text, and has the label of the labelled row nearest to it.
    """
    rows = training_rows(data)
    rng = np.random.default_rng(seed)
    text_names = text_columns(data, rows, column)
    has_numbers = bool(numeric_features(data, rows))
    if not (has_numbers or text_names):
        raise InputError('no feature holds numbers, vectors or text; name a column of text with column="NAME"')

    positions = np.tile(np.arange(len(rows)), copies)
    originals = rows.iloc[positions].reset_index(drop=True)
    perturbed = add_noise(data, rows, positions, size, rng) if has_numbers else originals.copy()
    for name in text_names:
        perturbed[name] = substitute(perturbed[name], _WORD, lambda word: "" if rng.random() < size else word[0])

    encoding = Encoding(data.categorical).fit(rows[data.features])
    _, nearest = NearestNeighbors(n_neighbors=1).fit(encoding.matrix).kneighbors(encoding.transform(perturbed))
    targets = data.targets[rows.index]
    keeps_label = targets[nearest[:, 0]] == targets[positions]
    is_changed = ((perturbed != originals) & originals.notna()).any(axis=1)
    keeps_text = (perturbed[text_names] != "").all(axis=1)
    return with_rows(data, perturbed[is_changed & keeps_text & keeps_label], "perturb")


def _whole_training_split(data: Dataset) -> tuple[pd.DataFrame, Floats]:
    """Returns the training rows, labelled or not, and their targets. At least one label must be blank."""
    if len(training_rows(data)) == data.is_training.sum():
        raise InputError(f'no training row has a blank "{data.label}" to fill in')
    return data.frame[data.is_training], data.targets[data.is_training]


def _fill_in_labels(data: Dataset, targets: "pd.Series[float]", source: str) -> Dataset:
    """Returns the table with new labels. `targets` is indexed by row number, and NaN where a label stays blank."""
    targets = targets.dropna()
    labels = targets.to_numpy()
    if data.classes:
        labels = np.array(data.classes, object)[labels.astype(int)]
    frame = data.frame.copy()
    frame[SOURCE] = frame[SOURCE].astype(object) if SOURCE in frame else None
    frame.loc[targets.index, data.label] = labels
    frame.loc[targets.index, SOURCE] = source
    return replace(data, frame=frame)
