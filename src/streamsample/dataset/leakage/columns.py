"""Single columns that hold the label."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from streamsample.core.values import Floats, Ints, Mask, numbers
from streamsample.dataset.encoding import Encoding, Kind, as_text
from streamsample.dataset.leakage.verdict import Check, Leak
from streamsample.dataset.table import Dataset

_GIVES_AWAY, _SUSPECT = 0.98, 0.9  # shares of a blind guess's error that are removed
_FEWEST_ROWS, _MOST_ROWS, _MOST_TEXTS, _BY_CHANCE = 10, 20_000, 3000, 1e-6
_ADVICE = "unless it is known before each prediction, remove the column, or rebuild it as it stood then"


def codes(column: "pd.Series[Any]", kind: Kind) -> Ints:
    """Each value's place among the column's sorted values; -1 where missing."""
    values = numbers(column.tolist()) if kind == "number" else np.array([v or None for v in as_text(column)], object)
    return pd.factorize(values, sort=True)[0]


def telling_values(data: Dataset, kinds: dict[str, Kind], rng: np.random.Generator) -> Check:
    name, rows = "values", rng.permutation(np.flatnonzero(data.is_labelled))[:_MOST_ROWS]
    targets = data.targets[rows]
    if len(rows) - np.unique(targets, return_counts=True)[1].max() < _FEWEST_ROWS:
        return Check(name, "cannot tell", "too few rows differ in their label", "bring more rows")
    columns = [data.frame[own].iloc[rows] for own in kinds]
    with ThreadPoolExecutor() as pool:
        skills = dict(zip(kinds, pool.map(_skill, columns, kinds.values(), repeat(targets), repeat(data)), strict=True))
    told = {own: f'"{own}" alone removes {max(skill, 0):.1%} of the error' for own, skill in skills.items()}
    leaks = [Leak("label_in_column", own, told[own]) for own in skills if skills[own] >= _GIVES_AWAY]
    best = max(skills, key=skills.__getitem__)
    if not leaks and skills[best] >= _SUSPECT:
        return Check(name, "cannot tell", f"{told[best]}, as a very strong feature or a blurred label would", _ADVICE)
    return Check.of(name, leaks, _ADVICE, f"{told[best]}, and no column more")


def _skill(column: "pd.Series[Any]", kind: Kind, targets: Floats, data: Dataset) -> float:
    """The share of a blind guess's error that a small tree removes, out of sample. For classes, Cohen's kappa."""
    classes = len(data.classes or ())
    if kind in ("text", "vector"):  # a word or entry per class; a model of them all is rightly strong
        frame, targets = column[:_MOST_TEXTS].to_frame(), targets[:_MOST_TEXTS]
        inputs, leaves = Encoding().fit(frame).matrix, max(classes, 2)
    else:  # too few leaves to learn repeated rows by heart
        inputs, leaves = codes(column, kind)[:, None], max(2 * classes, 32) if classes else 128
    options = {"max_leaf_nodes": leaves, "min_samples_leaf": 2, "random_state": 0}
    if classes:
        truth = targets.astype(np.int64)
        guesses = cross_val_predict(DecisionTreeClassifier(**options), inputs, truth, cv=KFold(4))
        agreeing = np.bincount(truth, minlength=classes) @ np.bincount(guesses, minlength=classes) / len(truth) ** 2
        return float(1 - np.mean(guesses != truth) / (1 - agreeing)) if agreeing < 1 else 0.0
    ranks = stats.rankdata(targets)
    guesses = cross_val_predict(DecisionTreeRegressor(**options), inputs, ranks, cv=KFold(4))
    left = np.abs(guesses - ranks).mean() / (np.abs(ranks - ranks.mean()).mean() or np.nan)
    if kind == "number" and np.ptp(inputs):  # on few rows, a tree's steps are too coarse for a copy
        left = min(left, np.sqrt(max(1 - stats.spearmanr(inputs[:, 0], ranks).statistic ** 2, 0)))
    return float(np.nan_to_num(1 - left))


def telling_blanks(data: Dataset) -> Check:
    frame, targets = data.frame[data.is_labelled], data.targets[data.is_labelled]
    leaks = []
    for name in data.features:
        is_blank = (frame[name].isna() | frame[name].isin([""])).to_numpy()
        for state, side in sorted([("empty", is_blank), ("filled", ~is_blank)], key=lambda own: own[1].sum()):
            if _FEWEST_ROWS <= side.sum() < len(side) and (found := _one_label(data, targets, side)):
                leaks.append(Leak("label_in_absence", name, f'where "{name}" is {state}, {found}'))
                break
    return Check.of("blanks", leaks, _ADVICE, "no column is empty, or filled, for one label only")


def _one_label(data: Dataset, targets: Floats, side: Mask) -> str | None:
    """In words, the label that nearly all these rows have, if neither chance nor its being common explains that."""
    commonest, median = pd.Series(targets[side]).mode()[0], np.median(targets)
    groups = {f"of {data.classes[int(commonest)] if data.classes else commonest}": targets == commonest}
    if not data.classes:
        groups |= {"in the upper half": targets >= median, "in the lower half": targets <= median}
    for words, is_in in groups.items():
        count, exceptions, others = int(side.sum()), int((side & ~is_in).sum()), int((~is_in).sum())
        is_pure = exceptions <= (1 - _GIVES_AWAY) * count * others / len(side)
        if is_pure and stats.hypergeom.cdf(exceptions, len(side), others, count) < _BY_CHANCE:
            return f"{count - exceptions:,} of {count:,} rows have a label {words}, against {is_in.mean():.1%} of all"
    return None


def label_means(data: Dataset, kinds: dict[str, Kind]) -> Check:
    leaks = [
        Leak("target_encoding", name, f'each value of "{name}" is the mean label of all the rows that have it')
        for name in _label_means(data, [name for name, kind in kinds.items() if kind == "number"])
    ]
    advice = "compute the encoding from training rows only, and leave out each row's own label"
    return Check.of("label means", leaks, advice, "no column is a mean of its own rows' labels")


def _label_means(data: Dataset, names: list[str]) -> Iterator[str]:
    targets = pd.Series(data.targets[data.is_labelled])
    for name in names:
        values = pd.Series(numbers(data.frame[name][data.is_labelled].tolist())).dropna()
        if 2 < values.nunique() < len(values) and not values.equals(targets):
            means = targets.groupby(values).transform("mean")
            either = [means, 1 - means] if len(data.classes or ()) == 2 else [means]
            if any((values - own).abs().max() <= values.std() / 1000 for own in either):
                yield name
