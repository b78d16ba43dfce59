"""Steps against class imbalance: resampling and class weights.

Where the label is a quantity, bins of equal width stand in for the classes.
"""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from imblearn.over_sampling import RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler, TomekLinks
from pydantic import PositiveInt
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import NearestNeighbors

from streamsample.config.base import Share
from streamsample.core.rows import PHASE, SOURCE, WEIGHT
from streamsample.core.values import Floats, Ints, for_message
from streamsample.dataset.estimators import feature_matrix, new_classifier
from streamsample.dataset.step_options import Seed, validate_options
from streamsample.dataset.synthetic_rows import interpolate
from streamsample.dataset.table import Dataset, Step
from streamsample.dataset.training_split import training_rows, weights_of, with_rows
from streamsample.errors import InputError

_FOLDS = 5
_STEPS_THAT_COPY = ("oversample", "smote", "resample_by_error", "noise", "mixup", "swap_words", "perturb")


@validate_options
def undersample(data: Dataset, *, ratio: Share = 1.0, bins: PositiveInt = 10, seed: Seed = 0) -> Dataset:
    """Drops training rows at random until the smallest class is at least `ratio` of any other."""
    rows, classes, sizes = _rows_by_class(data, bins)
    return _resize_classes(data, rows, classes, np.minimum(sizes, sizes.min() / ratio), "undersample", seed)


@validate_options
def oversample(data: Dataset, *, ratio: Share = 1.0, bins: PositiveInt = 10, seed: Seed = 0) -> Dataset:
    """Copies training rows at random until every class is at least `ratio` of the largest."""
    rows, classes, sizes = _rows_by_class(data, bins)
    return _resize_classes(data, rows, classes, np.maximum(sizes, sizes.max() * ratio), "oversample", seed)


@validate_options
def smote(data: Dataset, *, neighbours: PositiveInt = 5, ratio: Share = 1.0, seed: Seed = 0) -> Dataset:
    """Adds rows until every class is at least `ratio` of the largest.

    Each new row lies between a training row and one of its nearest `neighbours` in the same class. imbalanced-learn's
    SMOTE is not used, since it returns encoded rows and does not tell which rows they came from.
    """
    data.require_classes("SMOTE")
    rows, classes, sizes = _rows_by_class(data)
    matrix = feature_matrix(data, rows)
    rng = np.random.default_rng(seed)
    pairs = [np.empty((2, 0), np.int64)]
    for class_index, shortfall in enumerate(round(sizes.max() * ratio) - sizes):
        if shortfall <= 0:
            continue
        members = np.flatnonzero(classes == class_index)
        if len(members) == 1:
            label = rows[data.label].iloc[members[0]]
            raise InputError(f"the class {for_message(label)} has one training row; use oversample")
        search = NearestNeighbors(n_neighbors=min(neighbours, len(members) - 1)).fit(matrix[members])
        _, nearest = search.kneighbors()
        drawn = rng.integers(len(members), size=shortfall)
        drawn_neighbours = nearest[drawn, rng.integers(nearest.shape[1], size=shortfall)]
        pairs.append(members[np.stack([drawn, drawn_neighbours])])
    starts, ends = np.hstack(pairs)
    return with_rows(data, interpolate(data, rows, starts, ends, rng.random(len(starts))), "smote")


@validate_options
def tomek_links(data: Dataset, *, both: bool = False) -> Dataset:
    """Drops training rows of different classes that are each other's nearest neighbour.

    Rows of the smallest class are kept, unless `both` is set.
    """
    data.require_classes("a Tomek link")
    rows, classes, _ = _rows_by_class(data)
    links = TomekLinks(sampling_strategy="all" if both else "not minority")
    links.fit_resample(feature_matrix(data, rows), classes)
    return _keep_only(data, rows, links.sample_indices_)


@validate_options
def two_phase(
    data: Dataset,
    *,
    first: Literal["undersample", "oversample", "smote"] = "undersample",
    ratio: Share = 1.0,
    seed: Seed = 0,
) -> Dataset:
    """Adds a copy of the training rows, balanced by the step `first`, as phase 1. The original rows are phase 2."""
    balancing_steps: dict[str, Step] = {"undersample": undersample, "oversample": oversample, "smote": smote}
    balanced_rows = training_rows(balancing_steps[first](data, ratio=ratio, seed=seed))
    phases = pd.Series([2 if is_training else None for is_training in data.is_training], dtype=object)
    with_phases = data.with_frame(data.frame.assign(**{PHASE: phases}))
    return with_rows(with_phases, balanced_rows.assign(**{PHASE: 1}), "two_phase")


@validate_options
def resample_by_error(data: Dataset, *, strength: Share = 0.5, model: Any = None, seed: Seed = 0) -> Dataset:
    """Resamples the training rows so that the classes which a model gets wrong have more of them.

    Each class's share of the rows moves `strength` of the way to its share of the cross-validated error rates.
    """
    data.require_classes("resampling by error")
    rows, classes, sizes = _rows_by_class(data)
    error_rates = _class_error_rates(data, rows, classes, model, seed)
    target_sizes = (1 - strength) * sizes + strength * len(rows) * error_rates / error_rates.sum()
    return _resize_classes(data, rows, classes, target_sizes, "resample_by_error", seed)


@validate_options
def class_weights(data: Dataset, *, power: Share = 1.0, bins: PositiveInt = 10) -> Dataset:
    """Scales the training rows' weights so that every class has the same total. The sum of all weights stays.

    A `power` below 1 goes only part of the way.
    """
    rows, classes, _ = _rows_by_class(data, bins)
    weights = weights_of(rows)
    balanced = weights / np.bincount(classes, weights)[classes] ** power
    frame = data.frame.copy()
    if WEIGHT not in frame:
        frame[WEIGHT] = 1.0
    elif frame[WEIGHT].dtype != float:
        frame[WEIGHT] = frame[WEIGHT].astype(object)  # This takes fractions, and a held-out 3 does not become 3.0.
    frame.loc[rows.index, WEIGHT] = balanced * weights.sum() / balanced.sum()
    return replace(data, frame=frame)


def _rows_by_class(data: Dataset, bins: int = 10) -> tuple[pd.DataFrame, Ints, Ints]:
    """Returns the labelled training rows, each row's class number, and each class's size.

    Only the classes that occur in these rows are numbered.
    """
    rows = training_rows(data)
    targets = data.targets[rows.index]
    groups = targets if data.classes else np.digitize(targets, np.histogram_bin_edges(targets, bins)[1:-1])
    _, classes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError(f"the training rows have one {'class' if data.classes else 'bin'} only")
    return rows, classes, sizes


def _keep_only(data: Dataset, rows: pd.DataFrame, positions: Ints) -> Dataset:
    """Drops from the table all of `rows` except those at `positions`."""
    return data.with_frame(data.frame.drop(rows.index.delete(positions)))


def _resize_classes(
    data: Dataset, rows: pd.DataFrame, classes: Ints, target_sizes: Any, source: str, seed: int
) -> Dataset:
    """Drops rows at random from the classes that are to shrink, and copies rows of those that are to grow."""
    target_sizes = np.round(target_sizes).astype(int).clip(1)
    sizes = np.bincount(classes)
    shrunk_sizes = dict(enumerate(np.minimum(target_sizes, sizes).tolist()))
    grown_sizes = dict(enumerate(np.maximum(target_sizes, sizes).tolist()))
    # The samplers get the rows' positions as their only feature, so their results say which rows they chose.
    positions = np.arange(len(rows))[:, None]
    kept, _ = RandomUnderSampler(sampling_strategy=shrunk_sizes, random_state=seed).fit_resample(positions, classes)
    grown, _ = RandomOverSampler(sampling_strategy=grown_sizes, random_state=seed).fit_resample(positions, classes)
    copies = rows.iloc[grown[len(rows) :, 0]]
    return with_rows(_keep_only(data, rows, kept[:, 0]), copies, source)


def _class_error_rates(data: Dataset, rows: pd.DataFrame, classes: Ints, model: Any, seed: int) -> Floats:
    """Returns each class's weighted, cross-validated error rate, smoothed so that it is never zero."""
    # Copies are left out, since a copy in another fold would give its original's label away.
    is_original = np.ones(len(rows), np.bool_)
    if SOURCE in rows:
        is_original = ~rows[SOURCE].isin(_STEPS_THAT_COPY).to_numpy()
    labels = classes[is_original]
    weights = weights_of(rows)[is_original]
    weights = weights / weights.mean()
    if (np.bincount(labels) > 1).sum() < 2:
        raise InputError("measuring errors needs two classes with two training rows each")

    # These folds are stratified however small a class is, which StratifiedKFold does not allow.
    shuffled = pd.Series(labels).sample(frac=1, random_state=seed)
    folds = PredefinedSplit(shuffled.groupby(shuffled).cumcount().sort_index() % _FOLDS)
    classifier = new_classifier(model, seed)
    matrix = feature_matrix(data, rows[is_original])
    predictions = cross_val_predict(classifier, matrix, labels, cv=folds, params={"sample_weight": weights})

    class_count = classes.max() + 1
    wrong_weight = np.bincount(labels, np.where(predictions != labels, weights, 0), class_count)
    total_weight = np.bincount(labels, weights, class_count)
    return (wrong_weight + 0.5) / (total_weight + 1)
