"""Finds single columns that give the label away: by their values, by their blanks, or as a target encoding."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from streamsample.core.values import Floats, Ints, Mask, to_floats
from streamsample.dataset.encoding import Encoding, Kind, as_text
from streamsample.dataset.leakage.verdict import Check, Leak
from streamsample.dataset.table import Dataset

# A column's skill is the share of a blind guess's error that it removes.
_LEAK_SKILL = 0.98
_SUSPICIOUS_SKILL = 0.9
_MIN_ROWS = 10
_MAX_ROWS = 20_000
_MAX_TEXT_ROWS = 3000
_BLANKS_P_VALUE = 1e-6
_ADVICE = "unless it is known before each prediction, remove the column, or rebuild it as it stood then"


def ordinal_codes(column: "pd.Series[Any]", kind: Kind) -> Ints:
    """Returns each value's position among the column's sorted distinct values, or -1 where it is missing."""
    if kind == "number":
        values = to_floats(column.tolist())
    else:
        values = np.array([text or None for text in as_text(column)], object)
    return pd.factorize(values, sort=True)[0]


def check_values(data: Dataset, kinds: dict[str, Kind], rng: np.random.Generator) -> Check:
    """Checks that no column predicts the label almost perfectly by itself."""
    name = "values"
    rows = rng.permutation(np.flatnonzero(data.is_labelled))[:_MAX_ROWS]
    targets = data.targets[rows]
    _, label_counts = np.unique(targets, return_counts=True)
    if len(rows) - label_counts.max() < _MIN_ROWS:
        return Check(name, "cannot tell", "too few rows differ in their label", "bring more rows")

    class_count = len(data.classes or ())
    with ThreadPoolExecutor() as pool:
        futures = {
            column: pool.submit(_skill, data.frame[column].iloc[rows], kind, targets, class_count)
            for column, kind in kinds.items()
        }
    skills = {column: future.result() for column, future in futures.items()}

    def describe(column: str) -> str:
        return f'"{column}" alone removes {max(skills[column], 0):.1%} of the error'

    leaks = [Leak("label_in_column", column, describe(column)) for column in skills if skills[column] >= _LEAK_SKILL]
    best = max(skills, key=skills.__getitem__)
    if not leaks and skills[best] >= _SUSPICIOUS_SKILL:
        finding = f"{describe(best)}, as a very strong feature or a blurred label would"
        return Check(name, "cannot tell", finding, _ADVICE)
    return Check.of(name, leaks, _ADVICE, f"{describe(best)}, and no column more")


def _skill(column: "pd.Series[Any]", kind: Kind, targets: Floats, class_count: int) -> float:
    """Returns the share of a blind guess's error that a small tree on this column removes, out of sample."""
    if kind in ("text", "vector"):
        # The tree may use about one word or entry per class. A model of them all would rightly be strong.
        inputs = Encoding().fit(column[:_MAX_TEXT_ROWS].to_frame()).matrix
        targets = targets[:_MAX_TEXT_ROWS]
        leaves = max(class_count, 2)
    else:
        # The tree has too few leaves to memorise repeated rows.
        inputs = ordinal_codes(column, kind)[:, None]
        leaves = max(2 * class_count, 32) if class_count else 128
    tree_options = {"max_leaf_nodes": leaves, "min_samples_leaf": 2, "random_state": 0}

    if class_count:
        labels = targets.astype(np.int64)
        predictions = cross_val_predict(DecisionTreeClassifier(**tree_options), inputs, labels, cv=KFold(4))
        return _cohens_kappa(labels, predictions, class_count)

    ranks = stats.rankdata(targets)
    predictions = cross_val_predict(DecisionTreeRegressor(**tree_options), inputs, ranks, cv=KFold(4))
    blind_error = np.abs(ranks - ranks.mean()).mean()
    error_left = np.abs(predictions - ranks).mean() / (blind_error or np.nan)
    if kind == "number" and np.ptp(inputs):
        # On few rows a tree's steps are too coarse to show a copy of the label, but the rank correlation does.
        correlation = stats.spearmanr(inputs[:, 0], ranks).statistic
        error_left = min(error_left, np.sqrt(max(1 - correlation**2, 0)))
    return float(np.nan_to_num(1 - error_left))


def _cohens_kappa(labels: Ints, predictions: Ints, class_count: int) -> float:
    label_counts = np.bincount(labels, minlength=class_count)
    prediction_counts = np.bincount(predictions, minlength=class_count)
    chance_agreement = label_counts @ prediction_counts / len(labels) ** 2
    if chance_agreement >= 1:
        return 0.0
    return float(1 - np.mean(predictions != labels) / (1 - chance_agreement))


def check_blanks(data: Dataset) -> Check:
    """Checks that no column is empty, or filled, for one label only."""
    rows = data.frame[data.is_labelled]
    targets = data.targets[data.is_labelled]
    leaks = []
    for column in data.features:
        is_blank = (rows[column].isna() | rows[column].isin([""])).to_numpy()
        groups = [("empty", is_blank), ("filled", ~is_blank)]
        for state, in_group in sorted(groups, key=lambda group: group[1].sum()):  # The smaller group first.
            if not _MIN_ROWS <= in_group.sum() < len(rows):
                continue
            finding = _describe_shared_label(data, targets, in_group)
            if finding:
                leaks.append(Leak("label_in_absence", column, f'where "{column}" is {state}, {finding}'))
                break
    return Check.of("blanks", leaks, _ADVICE, "no column is empty, or filled, for one label only")


def _describe_shared_label(data: Dataset, targets: Floats, in_group: Mask) -> str | None:
    """Describes the label that nearly all rows of a group have, if neither chance nor its being common explains that.

    For a quantity, the upper and the lower half count as labels too.
    """
    commonest = pd.Series(targets[in_group]).mode()[0]
    if data.classes:
        candidates = {f"of {data.classes[int(commonest)]}": targets == commonest}
    else:
        median = np.median(targets)
        candidates = {
            f"of {commonest}": targets == commonest,
            "in the upper half": targets >= median,
            "in the lower half": targets <= median,
        }
    size = int(in_group.sum())
    for description, has_label in candidates.items():
        exceptions = int((in_group & ~has_label).sum())
        rows_without_label = int((~has_label).sum())
        is_pure = exceptions <= (1 - _LEAK_SKILL) * size * rows_without_label / len(targets)
        if is_pure and stats.hypergeom.cdf(exceptions, len(targets), rows_without_label, size) < _BLANKS_P_VALUE:
            overall_share = has_label.mean()
            return (
                f"{size - exceptions:,} of {size:,} rows have a label {description}, against {overall_share:.1%} of all"
            )
    return None


def check_target_encoding(data: Dataset, kinds: dict[str, Kind]) -> Check:
    """Checks that no column is a target encoding that was computed from all the rows."""
    targets = pd.Series(data.targets[data.is_labelled])
    leaks = [
        Leak("target_encoding", column, f'each value of "{column}" is the mean label of all the rows that have it')
        for column, kind in kinds.items()
        if kind == "number" and _is_mean_label(data, column, targets)
    ]
    advice = "compute the encoding from training rows only, and leave out each row's own label"
    return Check.of("label means", leaks, advice, "no column is a mean of its own rows' labels")


def _is_mean_label(data: Dataset, column: str, targets: "pd.Series[float]") -> bool:
    """Returns whether each value of a column is the mean target of the rows that have that value."""
    values = pd.Series(to_floats(data.frame[column][data.is_labelled].tolist())).dropna()
    if not 2 < values.nunique() < len(values) or values.equals(targets):
        return False
    means = targets.groupby(values).transform("mean")
    encodings = [means]
    if len(data.classes or ()) == 2:  # Either class may have been counted as 1.
        encodings.append(1 - means)
    return any((values - encoding).abs().max() <= values.std() / 1000 for encoding in encodings)
