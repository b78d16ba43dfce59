"""Reruns the training function with the test rows' labels or features changed, which should not affect its model."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import pandas as pd

from streamsample.core.values import Mask
from streamsample.dataset.encoding import as_text
from streamsample.dataset.leakage.differences import ROUNDING_ERROR, changed_columns, difference
from streamsample.dataset.leakage.training import Fit, Trial
from streamsample.dataset.leakage.verdict import Check, Leak, Result, first_rows
from streamsample.errors import InputError

_RUNS_PER_SIDE = 6
_NOISE_FACTOR = 2  # A change counts if it is over this many times the difference between equal runs.
_MAX_CATEGORY_VALUES = 20  # A numeric column with no more distinct values is disturbed as a category.
_MAX_COLUMNS_TRIED = 50  # In the search for the column to blame, which reruns the function for each.
_MAX_COLUMNS_NAMED = 5
_SEED_ADVICE = "seed the function: its results differ between equal runs, which could hide a leak"


def check_flipped_labels(trial: Trial, baseline: Fit) -> Check:
    """Checks that the scores and the prepared training features stay the same when the test labels are flipped."""
    name = "flipped labels"
    if trial.class_count:
        measure = "accuracy"
        opposites = (trial.labels + 1) % trial.class_count
    else:
        measure = "correlation"
        opposites = trial.test_labels.min() + trial.test_labels.max() - trial.labels
    flipped = replace(trial, labels=trial.labels.where(trial.is_training, opposites))
    fit = flipped.run()
    all_test_rows = np.ones(len(trial.test_labels), np.bool_)
    result, finding = _compare_runs(trial, baseline, flipped, fit, all_test_rows)
    finding += f"; test {measure} goes from {_test_quality(trial, baseline):.3f} to {_test_quality(flipped, fit):.3f}"
    if result != "leak":
        return Check(name, result, finding, _SEED_ADVICE if result == "cannot tell" else "")

    columns = changed_columns(baseline.prepared, fit.prepared)
    if not columns:
        columns = _column_carrying_labels(trial, flipped, difference(baseline.scores, fit.scores))
    advice = "fit target encodings, feature selection and early stopping on training rows only"
    return _failed_check(name, "test_labels_used", f"with the test labels flipped, {finding}", advice, columns, trial)


def check_disturbed_features(trial: Trial, baseline: Fit, categorical: Collection[str]) -> Check:
    """Checks that the model stays the same when the features of the later half of the test rows are changed.

    The model is judged by the scores of the earlier half. That half is not the one to be changed, since a row's score
    may rightly depend on earlier rows.
    """
    name = "disturbed features"
    test_count = len(trial.test_labels)
    is_earlier_half = np.arange(test_count) < test_count // 2
    is_disturbed = np.concatenate([np.zeros(trial.is_training.sum(), np.bool_), ~is_earlier_half])

    def disturb(*columns: str) -> Trial:
        features = trial.features.copy()
        for column in columns:
            features[column] = _disturb_column(features[column], is_disturbed, column in categorical)
        return replace(trial, features=features)

    def leaks_alone(column: str) -> bool:
        disturbed = disturb(column)
        result, _ = _compare_runs(trial, baseline, disturbed, disturbed.run(), is_earlier_half)
        return result == "leak"

    all_disturbed = disturb(*trial.features.columns)
    fit = all_disturbed.run()
    result, finding = _compare_runs(trial, baseline, all_disturbed, fit, is_earlier_half)
    if result != "leak":
        return Check(name, result, finding, _SEED_ADVICE if result == "cannot tell" else "")

    columns = changed_columns(baseline.prepared, fit.prepared)
    if not columns:  # Blame the first column that leaks alone.
        columns = list(islice(filter(leaks_alone, trial.features.columns[:_MAX_COLUMNS_TRIED]), 1))
    finding = f"with other test rows' features disturbed, {finding}"
    advice = "fit imputation, scaling and vocabularies on training rows only"
    return _failed_check(name, "test_features_used", finding, advice, columns, trial)


def _disturb_column(column: "pd.Series[Any]", is_disturbed: Mask, is_categorical: bool) -> "pd.Series[Any]":
    """Changes some cells so as to move the column's statistics. Blank cells stay blank.

    Quantities move beyond their range. Other cells take the second commonest value, which is the likeliest to become
    the new mode.
    """
    is_filled = column.notna().to_numpy()
    is_disturbed = is_disturbed & is_filled
    if not is_disturbed.any():
        return column
    values = column.dropna()
    if column.dtype.kind in "if" and not is_categorical and values.nunique() > _MAX_CATEGORY_VALUES:
        return column.mask(is_disturbed, column + (values.max() - values.min()))
    texts = pd.Series(as_text(column)).where(is_filled)
    runner_up = texts.value_counts().index[:2][-1]  # The commonest, if there is no other.
    runner_up_row = texts.eq(runner_up).argmax()
    return column.take(np.where(is_disturbed, runner_up_row, np.arange(len(column)))).set_axis(column.index)


def _compare_runs(trial: Trial, baseline: Fit, changed: Trial, fit: Fit, is_compared: Mask) -> tuple[Result, str]:
    """Decides whether a change to the input changed the output, and says so in words.

    `baseline` is a run of `trial`, and `fit` one of `changed`. The function may be random, so a difference counts only
    if repeated runs of the two differ clearly more than repeated runs of either.
    """
    outputs: dict[str, Callable[[Fit], Any]] = {}
    if baseline.prepared is not None:
        outputs["the training features"] = lambda run: run.prepared
    outputs["the scores"] = lambda run: run.scores[is_compared]
    differing = {name: read for name, read in outputs.items() if difference(read(baseline), read(fit)) > ROUNDING_ERROR}
    if not differing:
        return "no leak", f"{' and '.join(outputs)} stay the same"

    original_runs = [baseline]
    changed_runs = [fit]
    for _ in range(_RUNS_PER_SIDE - 1):
        original_runs.append(trial.run())
        changed_runs.append(changed.run())
    for name, read in differing.items():
        before = [read(run) for run in original_runs]
        after = [read(run) for run in changed_runs]
        noise = max(difference(*pair) for pair in [*combinations(before, 2), *combinations(after, 2)])
        effect = min(difference(*pair) for pair in product(before, after))
        if effect > _NOISE_FACTOR * noise + ROUNDING_ERROR:
            return "leak", f"{name} change"
    return "cannot tell", f"{' and '.join(differing)} change, but not clearly more than between equal runs"


def _column_carrying_labels(trial: Trial, flipped: Trial, flip_effect: float) -> list[str]:
    """Returns the raw column through which the test labels reach the scores, as a list of one or none.

    Each column is made constant in turn. The one that leaves flipping the least effect is blamed, if that effect is
    under half of `flip_effect`.
    """
    effect_without = {}
    for name in trial.features.columns[:_MAX_COLUMNS_TRIED]:
        column = trial.features[name]
        first_filled = column.notna().argmax()
        constant = column.take(np.full(len(column), first_filled)).set_axis(column.index)
        features = trial.features.assign(**{name: constant})
        with suppress(InputError):  # A function may refuse a constant column.
            scores = replace(trial, features=features).run().scores
            flipped_scores = replace(flipped, features=features).run().scores
            effect_without[name] = difference(scores, flipped_scores)
    if not effect_without:
        return []
    best = min(effect_without, key=effect_without.__getitem__)
    return [best] if effect_without[best] < flip_effect / 2 else []


def _test_quality(trial: Trial, fit: Fit) -> float:
    """Returns the accuracy on the test rows, or for a quantity the correlation."""
    if trial.class_count:
        return float(np.mean(fit.scores.argmax(axis=1) == trial.test_labels))
    return float(np.corrcoef(fit.scores[:, 0], trial.test_labels)[0, 1]) if np.ptp(fit.scores) else 0.0


def _failed_check(name: str, kind: str, finding: str, advice: str, columns: list[str], trial: Trial) -> Check:
    """Returns a check that blames each of the columns, or the test rows if there are none."""
    if not columns:
        return Check(name, "leak", finding, advice, [Leak(kind, None, finding, first_rows(trial.test_rows))])
    named = ", ".join(f'"{column}"' for column in columns[:_MAX_COLUMNS_NAMED])
    if len(columns) > _MAX_COLUMNS_NAMED:
        named += " and more"
    return Check(name, "leak", f"{finding}; see {named}", advice, [Leak(kind, column, finding) for column in columns])
