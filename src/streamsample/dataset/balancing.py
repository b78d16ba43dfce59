"""Steps that give rare classes more say in training. A quantity's classes are bins of equal width."""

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
from streamsample.core.values import Ints, shown
from streamsample.dataset.making import Seed, blended, checked, training_rows, weights_of, with_rows
from streamsample.dataset.more_labels import classifier, encoded
from streamsample.dataset.table import Dataset, Step
from streamsample.errors import InputError

_FOLDS = 5
_COPIES = ("oversample", "smote", "resample_by_error", "noise", "mixup", "swap_words", "perturb")


def _classed(data: Dataset, bins: int = 10) -> tuple[pd.DataFrame, Ints, Ints]:
    """The labelled training rows, their classes, and each one's size. Only the classes present are numbered."""
    rows = training_rows(data)
    targets = data.targets[rows.index]
    groups = targets if data.classes else np.digitize(targets, np.histogram_bin_edges(targets, bins)[1:-1])
    _, classes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError(f"the training rows have one {'class' if data.classes else 'bin'} only")
    return rows, classes, sizes


def _keeping(data: Dataset, rows: pd.DataFrame, places: Ints) -> Dataset:
    return data.with_frame(data.frame.drop(rows.index.delete(places)))


def _resized(data: Dataset, rows: pd.DataFrame, classes: Ints, wanted: Any, source: str, seed: int) -> Dataset:
    """Drops rows at random from the classes that are to shrink, and copies rows of those that are to grow."""
    wanted, places = np.round(wanted).astype(int).clip(1), np.arange(len(rows))[:, None]
    fewer, more = (dict(enumerate(bound(wanted, np.bincount(classes)).tolist())) for bound in (np.minimum, np.maximum))
    kept = RandomUnderSampler(sampling_strategy=fewer, random_state=seed).fit_resample(places, classes)[0]
    grown = RandomOverSampler(sampling_strategy=more, random_state=seed).fit_resample(places, classes)[0]
    return with_rows(_keeping(data, rows, kept[:, 0]), rows.iloc[grown[len(rows) :, 0]], source)


@checked
def undersample(data: Dataset, *, ratio: Share = 1.0, bins: PositiveInt = 10, seed: Seed = 0) -> Dataset:
    """Drops rows until the smallest class is at least `ratio` of any other."""
    rows, classes, sizes = _classed(data, bins)
    return _resized(data, rows, classes, np.minimum(sizes, sizes.min() / ratio), "undersample", seed)


@checked
def oversample(data: Dataset, *, ratio: Share = 1.0, bins: PositiveInt = 10, seed: Seed = 0) -> Dataset:
    """Copies rows until every class is at least `ratio` of the largest."""
    rows, classes, sizes = _classed(data, bins)
    return _resized(data, rows, classes, np.maximum(sizes, sizes.max() * ratio), "oversample", seed)


@checked
def smote(data: Dataset, *, neighbours: PositiveInt = 5, ratio: Share = 1.0, seed: Seed = 0) -> Dataset:
    """As `oversample`, but a new row lies between a row and one of its nearest in the same class."""
    data.require_classes("SMOTE")
    rows, classes, sizes = _classed(data)
    matrix, random, pairs = encoded(data, rows), np.random.default_rng(seed), [np.empty((2, 0), np.int64)]
    for at, count in enumerate(round(sizes.max() * ratio) - sizes):
        own = np.flatnonzero(classes == at)
        if count > 0 and len(own) == 1:
            raise InputError(f"the class {shown(rows[data.label].iloc[own[0]])} has one training row; use oversample")
        if count > 0:  # imbalanced-learn's SMOTE would give encoded rows, and does not tell whose they are
            nearest = NearestNeighbors(n_neighbors=min(neighbours, len(own) - 1)).fit(matrix[own]).kneighbors()[1]
            drawn = random.integers(len(own), size=count)
            pairs.append(own[np.stack([drawn, nearest[drawn, random.integers(nearest.shape[1], size=count)]])])
    ones, others = np.hstack(pairs)
    return with_rows(data, blended(data, rows, ones, others, random.random(len(ones))), "smote")


@checked
def tomek_links(data: Dataset, *, both: bool = False) -> Dataset:
    """Drops rows of different classes that are each other's nearest, sparing the smallest class unless `both`."""
    data.require_classes("a Tomek link")
    rows, classes, _ = _classed(data)
    links = TomekLinks(sampling_strategy="all" if both else "not minority")
    links.fit_resample(encoded(data, rows), classes)
    return _keeping(data, rows, links.sample_indices_)


@checked
def two_phase(
    data: Dataset,
    *,
    first: Literal["undersample", "oversample", "smote"] = "undersample",
    ratio: Share = 1.0,
    seed: Seed = 0,
) -> Dataset:
    """Adds a balanced copy of the training rows as phase 1. The original rows are phase 2."""
    balance: dict[str, Step] = {"undersample": undersample, "oversample": oversample, "smote": smote}
    balanced = training_rows(balance[first](data, ratio=ratio, seed=seed))
    phases = pd.Series([2 if own else None for own in data.is_training], dtype=object)
    phased = data.with_frame(data.frame.assign(**{PHASE: phases}))
    return with_rows(phased, balanced.assign(**{PHASE: 1}), "two_phase")


@checked
def resample_by_error(data: Dataset, *, strength: Share = 0.5, model: Any = None, seed: Seed = 0) -> Dataset:
    """Moves each class's share of the rows `strength` of the way to its share of the cross-validated error rates."""
    data.require_classes("resampling by error")
    rows, classes, sizes = _classed(data)
    # A copy in another fold would give its original's label away.
    is_original = ~rows[SOURCE].isin(_COPIES).to_numpy() if SOURCE in rows else np.ones(len(rows), np.bool_)
    originals, truth, weights = rows[is_original], classes[is_original], weights_of(rows)[is_original]
    if (np.bincount(truth) > 1).sum() < 2:
        raise InputError("measuring errors needs two classes with two training rows each")
    shuffled = pd.Series(truth).sample(frac=1, random_state=seed)
    folds = PredefinedSplit(shuffled.groupby(shuffled).cumcount().sort_index() % _FOLDS)  # stratified, at any size
    options = {"cv": folds, "params": {"sample_weight": weights / weights.mean()}}
    is_wrong = cross_val_predict(classifier(model, seed), encoded(data, originals), truth, **options) != truth
    wrong, tried = (np.bincount(truth, own / weights.mean(), len(sizes)) for own in (weights * is_wrong, weights))
    errors = (wrong + 0.5) / (tried + 1)  # never all zero
    wanted = (1 - strength) * sizes + strength * len(rows) * errors / errors.sum()
    return _resized(data, rows, classes, wanted, "resample_by_error", seed)


@checked
def class_weights(data: Dataset, *, power: Share = 1.0, bins: PositiveInt = 10) -> Dataset:
    """Multiplies the weights so that every class has the same total, or less far with `power`. Their sum stays."""
    rows, classes, _ = _classed(data, bins)
    weights, frame = weights_of(rows), data.frame.copy()
    balanced = weights / np.bincount(classes, weights)[classes] ** power
    frame[WEIGHT] = frame[WEIGHT].astype(float if frame[WEIGHT].dtype == float else object) if WEIGHT in frame else 1.0
    frame.loc[rows.index, WEIGHT] = balanced * weights.sum() / balanced.sum()
    return replace(data, frame=frame)
