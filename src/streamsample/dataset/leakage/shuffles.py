"""Reruns the training function on shuffled features, in which a function without a leak can find nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from streamsample.core.values import Floats, Mask
from streamsample.dataset.leakage.training import Fit, Trial
from streamsample.dataset.leakage.verdict import FALSE_ALARM_RATE, Check, Leak, Result, first_rows

_EQUIVALENCE_MARGIN = 0.06  # A correlation within this is as good as none. As an AUC, that is 0.47 to 0.53.
_EQUIVALENCE_LEVEL = 0.05
_MIN_SHUFFLES = 10
_MAX_SHUFFLES = 40


def check_shuffles(trial: Trial, rng: np.random.Generator) -> list[Check]:
    """Checks that on shuffled features the scores are at chance, and that neither ranks nor importances repeat."""
    is_positive = _positives(trial)
    test_count = len(is_positive)
    pair_counts = is_positive.sum(axis=0) * (~is_positive).sum(axis=0)  # Positive-negative pairs, by score column.

    # Shuffle often enough for the margin to be five standard errors of the mean skill.
    skill_deviation = np.sqrt(test_count / (3 * pair_counts.max()))  # Of one shuffle, by chance.
    shuffle_count = int(np.clip((5 * skill_deviation / _EQUIVALENCE_MARGIN) ** 2, _MIN_SHUFFLES, _MAX_SHUFFLES))
    # The prepared features are not needed, and may be large.
    fits = [_shuffle_features(trial, rng).run()._replace(prepared=None) for _ in range(shuffle_count)]

    # The centred ranks, by shuffle, test row and score column.
    ranks = np.array([stats.rankdata(fit.scores, axis=0) for fit in fits]) - (test_count + 1) / 2
    # A shuffle's skill is 2 * AUC - 1, of each class against the rest, weighted by that class's pairs.
    skills = 2 * np.where(is_positive, ranks, 0).sum(axis=(1, 2)) / pair_counts.sum()
    unit_ranks = ranks / np.sqrt((ranks**2).sum(axis=(1, 2), keepdims=True)).clip(1e-9)
    rank_correlations = (unit_ranks[1:] * unit_ranks[:-1]).sum(axis=(1, 2))  # Of each shuffle with the one before.

    # A leak is blamed on a feature that stays important, or failing that on the rows that rank highest.
    blamed_column = _always_important_feature(fits)
    highest_first = np.argsort(-ranks.mean(axis=0)[:, -1])
    blamed_rows = [] if blamed_column else first_rows(trial.test_rows[highest_first])

    def check(name: str, result: Result, kind: str, finding: str, advice: str) -> Check:
        if result == "leak":
            return Check(name, result, finding, advice, [Leak(kind, blamed_column, finding, blamed_rows)])
        return Check(name, result, finding, "bring more test rows" if result == "cannot tell" else "")

    scores_result = _compare_mean_with_zero(skills)
    return [
        check(
            "shuffled scores",
            scores_result,
            "skill_after_shuffle",
            f"over {shuffle_count} shuffles the test AUC is {(1 + skills.mean()) / 2:.3f}, where chance is 0.5",
            "find where the function reads test labels, the rows' order, or data that it was not given",
        ),
        check(
            "shuffled ranks",
            _compare_mean_with_zero(rank_correlations),
            "ranks_repeat",
            f"the test rows' ranks correlate by {rank_correlations.mean():.3f} between shuffles",
            "find what the function knows of a row beside its features: its label, place or number",
        ),
        _check_importances(fits, blamed_column, scores_result),
    ]


def _compare_mean_with_zero(values: Floats) -> Result:
    """Returns "no leak" if the mean is shown to be within the margin of 0, and "leak" if it is shown not to be 0.

    The first takes two one-sided t-tests, of which only that against the nearer bound can decide.
    """
    distance = abs(values.mean())
    standard_error = max(stats.sem(values), 1e-12)
    degrees_of_freedom = len(values) - 1
    if stats.t.sf((_EQUIVALENCE_MARGIN - distance) / standard_error, degrees_of_freedom) < _EQUIVALENCE_LEVEL:
        return "no leak"
    if 2 * stats.t.sf(distance / standard_error, degrees_of_freedom) < FALSE_ALARM_RATE:
        return "leak"
    return "cannot tell"


def _positives(trial: Trial) -> Mask:
    """Returns, for each column of the scores, which test rows it should rank high."""
    labels = trial.test_labels[:, None]
    if trial.class_count:
        return np.asarray(labels == np.arange(trial.class_count))
    # The upper half of a quantity is positive. If the median is also the largest value, the rows that have it are.
    return np.asarray(labels > min(np.median(labels), np.unique(labels)[-2]))


def _shuffle_features(trial: Trial, rng: np.random.Generator) -> Trial:
    """Shuffles each feature separately, within each split.

    The labels stay where they are, so that anything tied to a row's position still predicts them.
    """
    splits = [np.flatnonzero(trial.is_training), np.flatnonzero(~trial.is_training)]

    def shuffle(column: "pd.Series[Any]") -> "pd.Series[Any]":
        order = np.concatenate([rng.permutation(positions) for positions in splits])
        return column.iloc[order].set_axis(column.index)

    return replace(trial, features=pd.DataFrame({name: shuffle(column) for name, column in trial.features.items()}))


def _always_important_feature(fits: list[Fit]) -> str | None:
    """Returns the feature that is more important than the average one in shuffle after shuffle, if there is one."""
    importances = pd.DataFrame([{} if fit.importances is None else fit.importances.to_dict() for fit in fits]).fillna(0)
    feature_count = importances.shape[1]
    if feature_count < 2:
        return None
    above_average = importances.sub(importances.mean(axis=1), axis=0)
    t_statistics = above_average.mean() / above_average.sem().clip(lower=1e-12)
    is_significant = stats.t.sf(t_statistics, len(fits) - 1) < FALSE_ALARM_RATE / feature_count  # Bonferroni's bound.
    return str(above_average.mean()[is_significant].idxmax()) if is_significant.any() else None


def _check_importances(fits: list[Fit], important_feature: str | None, scores_result: Result) -> Check:
    """Reports a feature that stays important. That is a leak only if the scores are off chance too."""
    name = "shuffled importances"
    if fits[0].importances is None or len(fits[0].importances) < 2:
        return Check(name, "skipped", "needs a --train function that returns several features' importances")
    if important_feature is None:
        return Check(name, "no leak", "no feature stays important between shuffles")
    finding = f'"{important_feature}" stays important between shuffles'
    if scores_result == "leak":
        leak = Leak("importances_repeat", important_feature, finding)
        return Check(name, "leak", finding, "see how that feature is made", [leak])
    advice = "importances from training, such as a forest's, favour some columns even in noise; use permutation ones"
    return Check(name, "cannot tell", finding, advice)
