"""The audit of a table's labels, on cross-validated probabilities."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from streamsample.core.rows import SOURCE
from streamsample.core.values import Floats, Ints, Mask
from streamsample.dataset.confident import audit
from streamsample.dataset.encoding import Encoding, as_text
from streamsample.dataset.findings import findings
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_FOLDS, _LEAST_ROWS, _MOST_FITTED = 5, 20, 20_000


def audit_labels(data: Dataset, probabilities: Floats | None = None, seed: int = 0) -> dict[str, Any]:
    """What `audit labels FILE --json` prints. Your own out-of-sample `probabilities` have a row per labelled row."""
    classes, rows = data.require_classes("an audit of labels"), np.flatnonzero(data.is_labelled)
    frame, labels = data.frame.iloc[rows], data.targets[rows].astype(np.int64)
    if probabilities is None:
        if len(rows) < _LEAST_ROWS:
            raise InputError(f"there are {len(rows)} labelled rows; an audit takes {_LEAST_ROWS} or more")
        matrix = Encoding(data.categorical).fit(frame[data.features]).matrix
        probabilities = out_of_sample(matrix, labels, len(classes), seed)
    elif np.shape(probabilities) != (len(rows), len(classes)):
        raise InputError(f"the probabilities should have {len(rows):,} rows and {len(classes)} columns")
    givers = [as_text(frame[name]) for name in ("annotator", SOURCE) if name in frame]
    sources = [next(filter(None, own)) for own in zip(*givers, ["given"] * len(rows), strict=True)]
    return findings(labels, np.asarray(probabilities), classes, rows.tolist(), sources)


def drop_suspects(data: Dataset, seed: int = 0) -> Dataset:
    """From the training split alone, so that no test is made easier."""
    training = np.flatnonzero(data.is_training)
    suspects = audit_labels(data.with_frame(data.frame.iloc[training]), seed=seed)["suspects"]
    return data.with_frame(data.frame.drop(index=training[suspects]))


def out_of_sample(matrix: Any, labels: Ints, classes: int, seed: int) -> Floats:
    """A blend of models, twice over: the second time they are not taught the first time's suspects."""
    models = [
        LogisticRegression(max_iter=300),
        LogisticRegression(C=30, max_iter=300),
        # On a large vocabulary a forest is slow, and adds nothing.
        *([] if sparse.issparse(matrix) else [ExtraTreesClassifier(60, min_samples_leaf=3, random_state=seed)]),
    ]
    rng, is_trusted = np.random.default_rng(seed), np.ones(len(labels), np.bool_)
    folds = np.argsort(np.lexsort((rng.random(len(labels)), labels))) % _FOLDS  # each class is dealt out evenly
    for _ in range(2):
        said = _cross_validated(models, matrix, labels, classes, folds, is_trusted, rng)
        shares = _blend(said[:, np.arange(len(labels)), labels][:, is_trusted])
        blended: Floats = np.tensordot(shares, said, 1)
        is_trusted[audit(labels, blended).suspects] = False
    return blended


def _cross_validated(
    models: list[Any], matrix: Any, labels: Ints, classes: int, folds: Ints, is_trusted: Mask, rng: np.random.Generator
) -> Floats:
    """By model, row and class."""
    said, jobs = np.zeros((len(models), len(labels), classes)), list(product(range(len(models)), range(_FOLDS)))

    def judge(job: tuple[int, int], taught: Ints) -> None:
        model, own, asked = clone(models[job[0]]), said[job[0]], folds == job[1]
        if len(seen := np.unique(labels[taught])) == 1:
            own[asked, seen] = 1
        else:
            own[np.ix_(asked, seen)] = model.fit(matrix[taught], labels[taught]).predict_proba(matrix[asked])

    lessons = [rng.permutation(np.flatnonzero(is_trusted & (folds != fold)))[:_MOST_FITTED] for _, fold in jobs]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning), ThreadPoolExecutor(_FOLDS) as pool:
        list(pool.map(judge, jobs, lessons))
    return said


def _blend(believed: Floats) -> Floats:
    """The shares, one per row of `believed`, that make the labels likeliest."""
    shares, likelihoods = np.full(len(believed), 1 / len(believed)), believed + 1e-3
    for _ in range(100):
        shares *= likelihoods @ (1 / (shares @ likelihoods)) / likelihoods.shape[1]
    return shares
