"""Reruns on changed test rows, of which an honest function's training knows nothing."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from streamsample.core.values import Mask
from streamsample.dataset.encoding import as_text
from streamsample.dataset.leakage.training import Fit, Trial
from streamsample.dataset.leakage.verdict import Check, Leak, Result, some
from streamsample.errors import InputError

_ROUNDING, _REPEATS, _ABOVE_NOISE, _FEW_VALUES, _MOST_TRIED = 1e-9, 6, 2, 20, 50
_SEED_IT = "seed the function: its results differ between equal runs, which could hide a leak"
View = Callable[[Fit], Any]


def flipped_labels(trial: Trial, base: Fit) -> Check:
    name, labels = "flipped labels", trial.labels
    opposite = (labels + 1) % trial.classes if trial.classes else trial.truth.min() + trial.truth.max() - labels
    flipped = replace(trial, labels=labels.where(trial.is_training, opposite))
    fit = flipped.run()
    result, what = _compared(trial, base, flipped, fit, np.ones(len(trial.truth), np.bool_))
    measure = "accuracy" if trial.classes else "correlation"
    found = f"{what}; test {measure} goes from {_quality(trial, base):.3f} to {_quality(flipped, fit):.3f}"
    if result != "leak":
        return Check(name, result, found, _SEED_IT if result == "cannot tell" else "")
    found = f"with the test labels flipped, {found}"
    columns = _changed_columns(base.prepared, fit.prepared) or _carriers(trial, flipped, _gap(base.scores, fit.scores))
    advice = "fit target encodings, feature selection and early stopping on training rows only"
    return Check(name, result, found + _through(columns), advice, _leaks("test_labels_used", columns, found, trial))


def disturbed_features(trial: Trial, base: Fit, categorical: Collection[str]) -> Check:
    """Only the later half is disturbed. The earlier half's scores show the model, and may rightly use earlier rows."""
    name, is_kept = "disturbed features", np.arange(len(trial.truth)) < len(trial.truth) // 2
    is_disturbed = np.concatenate([np.zeros(trial.is_training.sum(), np.bool_), ~is_kept])

    def disturbed(*names: str) -> Trial:
        features = trial.features.copy()
        for own in names:
            features[own] = _disturbed(features[own], is_disturbed, own in categorical)
        return replace(trial, features=features)

    def matters(own: str) -> bool:
        return _compared(trial, base, disturbed(own), disturbed(own).run(), is_kept)[0] == "leak"

    whole = disturbed(*trial.features.columns)
    fit = whole.run()
    result, what = _compared(trial, base, whole, fit, is_kept)
    if result != "leak":
        return Check(name, result, what, _SEED_IT if result == "cannot tell" else "")
    found = f"with other test rows' features disturbed, {what}"
    suspects = filter(matters, trial.features.columns[:_MOST_TRIED])
    columns = _changed_columns(base.prepared, fit.prepared) or list(islice(suspects, 1))
    advice = "fit imputation, scaling and vocabularies on training rows only"
    return Check(name, result, found + _through(columns), advice, _leaks("test_features_used", columns, found, trial))


def _disturbed(column: "pd.Series[Any]", rows: Mask, is_code: bool) -> "pd.Series[Any]":
    """Amounts move beyond their range. Others take a known value, the one likeliest to become the commonest."""
    rows, given = rows & column.notna().to_numpy(), column.dropna()
    if not rows.any():
        return column
    if column.dtype.kind in "if" and not is_code and given.nunique() > _FEW_VALUES:
        return column.mask(rows, column + (given.max() - given.min()))
    spelled = pd.Series(as_text(column)).where(column.notna().to_numpy())
    runner_up = spelled.eq(spelled.value_counts().index[:2][-1]).argmax()
    return column.take(np.where(rows, runner_up, np.arange(len(column)))).set_axis(column.index)


def _compared(trial: Trial, base: Fit, changed: Trial, fit: Fit, rows: Mask) -> tuple[Result, str]:
    """A difference counts only if repeated runs of the two differ clearly more than repeated runs of either."""
    views: dict[str, View] = {"the training features": lambda own: own.prepared} if base.prepared is not None else {}
    views["the scores"] = lambda own: own.scores[rows]
    moved = {name: view for name, view in views.items() if _gap(view(base), view(fit)) > _ROUNDING}
    if not moved:
        return "no leak", f"{' and '.join(views)} stay the same"
    runs = [(base, fit), *((trial.run(), changed.run()) for _ in range(_REPEATS - 1))]
    for name, view in moved.items():
        before, after = ([view(own) for own in side] for side in zip(*runs, strict=True))
        noise = max(_gap(*pair) for side in (before, after) for pair in combinations(side, 2))
        if min(_gap(*pair) for pair in product(before, after)) > _ABOVE_NOISE * noise + _ROUNDING:
            return "leak", f"{name} change"
    return "cannot tell", f"{' and '.join(moved)} change, but not clearly more than between equal runs"


def _gap(one: Any, other: Any) -> float:
    """How far two tables are apart, from 0 to 1: the mean over columns of the relative difference."""
    if np.shape(one) != np.shape(other):
        return 1.0
    if sparse.issparse(one):
        return _relative(one, other)
    return float(np.mean(_gaps(pd.DataFrame(one), pd.DataFrame(other)) or [0]))


def _gaps(one: pd.DataFrame, other: pd.DataFrame) -> list[float]:
    gaps = []
    for (_, ours), (_, theirs) in zip(one.items(), other.items(), strict=True):
        if ours.dtype.kind in "biuf" and theirs.dtype.kind in "biuf":
            a, b = (
                np.nan_to_num(own.to_numpy(np.float64, na_value=np.nan), posinf=0, neginf=0) for own in (ours, theirs)
            )
            gaps.append(_relative(a, b))
        else:
            gaps.append(
                float(np.mean(ours.astype(object).map(str).to_numpy() != theirs.astype(object).map(str).to_numpy()))
            )
    return gaps


def _relative(one: Any, other: Any) -> float:
    return float(abs(one - other).sum() / ((abs(one) + abs(other)).sum() or 1))


def _changed_columns(one: Any, other: Any) -> list[str]:
    if not isinstance(one, pd.DataFrame) or one.shape != other.shape:
        return []
    return [name for name, gap in zip(one, _gaps(one, other), strict=True) if gap > _ROUNDING and isinstance(name, str)]


def _carriers(trial: Trial, flipped: Trial, gap: float) -> list[str]:
    """The raw column without which flipping has the least effect on the scores, if that is under half."""
    left = {}
    for name in trial.features.columns[:_MOST_TRIED]:
        column = trial.features[name]
        constant = column.take(np.full(len(column), column.notna().argmax())).set_axis(column.index)
        features = trial.features.assign(**{name: constant})
        with suppress(InputError):  # a function may refuse a constant column
            left[name] = _gap(*(replace(own, features=features).run().scores for own in (trial, flipped)))
    return [name for name in sorted(left, key=left.__getitem__)[:1] if left[name] < gap / 2]


def _quality(trial: Trial, fit: Fit) -> float:
    if trial.classes:
        return float(np.mean(fit.scores.argmax(axis=1) == trial.truth))
    return float(np.corrcoef(fit.scores[:, 0], trial.truth)[0, 1]) if np.ptp(fit.scores) else 0.0


def _through(columns: list[str]) -> str:
    named = ", ".join(f'"{name}"' for name in columns[:5])
    return f"; see {named}{' and more' * (len(columns) > 5)}" if columns else ""


def _leaks(kind: str, columns: list[str], found: str, trial: Trial) -> list[Leak]:
    test_rows = trial.labels.index[~trial.is_training].to_numpy()
    return [Leak(kind, name, found) for name in columns] or [Leak(kind, None, found, some(test_rows))]
