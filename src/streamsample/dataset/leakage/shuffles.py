"""Reruns on shuffled columns, in which an honest function finds nothing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from streamsample.core.values import Floats, Mask
from streamsample.dataset.leakage.training import Fit, Trial
from streamsample.dataset.leakage.verdict import ALARM, Check, Leak, Result, some

_MARGIN = 0.06  # a correlation that is as good as none; as an AUC, 0.47 to 0.53
_LEVEL, _FEWEST_SHUFFLES, _MOST_SHUFFLES = 0.05, 10, 40


def shuffles(trial: Trial, rng: np.random.Generator) -> list[Check]:
    sides = _sides(trial)
    pairs = sides.sum(axis=0) * (~sides).sum(axis=0)
    spread = np.sqrt(len(sides) / (3 * pairs.max()))  # of one shuffle's skill, by chance
    count = int(np.clip((5 * spread / _MARGIN) ** 2, _FEWEST_SHUFFLES, _MOST_SHUFFLES))
    fits = [_shuffled(trial, rng).run()._replace(prepared=None) for _ in range(count)]
    ranks = np.array([stats.rankdata(fit.scores, axis=0) for fit in fits]) - (len(sides) + 1) / 2
    # 2 AUC - 1, of each class against the rest, weighted by the pairs that it has
    skills = 2 * (ranks * sides).sum(axis=(1, 2)) / pairs.sum()
    units = ranks / np.sqrt((ranks**2).sum(axis=(1, 2), keepdims=True)).clip(1e-9)
    repeats = (units[1:] * units[:-1]).sum(axis=(1, 2))

    at_chance, column = against_zero(skills), _standing_out(fits)
    rows = some(trial.labels.index[~trial.is_training].to_numpy()[np.argsort(-ranks.mean(axis=0)[:, -1])])

    def check(name: str, result: Result, kind: str, found: str, advice: str) -> Check:
        if result == "leak":
            return Check(name, result, found, advice, [Leak(kind, column, found, [] if column else rows)])
        return Check(name, result, found, "bring more test rows" if result == "cannot tell" else "")

    return [
        check(
            "shuffled scores",
            at_chance,
            "skill_after_shuffle",
            f"over {count} shuffles the test AUC is {(1 + skills.mean()) / 2:.3f}, where chance is 0.5",
            "find where the function reads test labels, the rows' order, or data that it was not given",
        ),
        check(
            "shuffled ranks",
            against_zero(repeats),
            "ranks_repeat",
            f"the test rows' ranks correlate by {repeats.mean():.3f} between shuffles",
            "find what the function knows of a row beside its features: its label, place or number",
        ),
        _importances(fits, column, at_chance),
    ]


def against_zero(values: Floats) -> Result:
    """Two one-sided t-tests show that the mean is within the margin; failing that, a t-test may show it is not 0."""
    size, error = abs(values.mean()), max(stats.sem(values), 1e-12)
    if stats.t.sf((_MARGIN - size) / error, len(values) - 1) < _LEVEL:  # the nearer bound has the larger p
        return "no leak"
    return "leak" if 2 * stats.t.sf(size / error, len(values) - 1) < ALARM else "cannot tell"


def _sides(trial: Trial) -> Mask:
    """For each column of the scores, the test rows that it should rank high."""
    truth = trial.truth[:, None]
    if trial.classes:
        return np.asarray(truth == np.arange(trial.classes))
    return np.asarray(truth > min(np.median(truth), np.unique(truth)[-2]))


def _shuffled(trial: Trial, rng: np.random.Generator) -> Trial:
    """Each column on its own, within each split. Labels stay, so that what is tied to a row's place shows."""
    parts = np.flatnonzero(trial.is_training), np.flatnonzero(~trial.is_training)

    def mixed(column: "pd.Series[Any]") -> "pd.Series[Any]":
        return column.iloc[np.concatenate([rng.permutation(part) for part in parts])].set_axis(column.index)

    return replace(trial, features=pd.DataFrame({name: mixed(column) for name, column in trial.features.items()}))


def _standing_out(fits: list[Fit]) -> str | None:
    """The feature that is more important than the rest in shuffle after shuffle."""
    table = pd.DataFrame([{} if fit.importances is None else fit.importances.to_dict() for fit in fits]).fillna(0)
    if table.shape[1] < 2:
        return None
    leads = table.sub(table.mean(axis=1), axis=0)
    is_steady = stats.t.sf(leads.mean() / leads.sem().clip(lower=1e-12), len(fits) - 1) < ALARM / table.shape[1]
    return str(leads.mean()[is_steady].idxmax()) if is_steady.any() else None


def _importances(fits: list[Fit], column: str | None, at_chance: Result) -> Check:
    name, found = "shuffled importances", f'"{column}" stays important between shuffles'
    if fits[0].importances is None or len(fits[0].importances) < 2:
        return Check(name, "skipped", "needs a --train function that returns several features' importances")
    if column is None:
        return Check(name, "no leak", "no feature stays important between shuffles")
    if at_chance == "leak":
        return Check(name, "leak", found, "see how that feature is made", [Leak("importances_repeat", column, found)])
    advice = "importances from training, such as a forest's, favour some columns even in noise; use permutation ones"
    return Check(name, "cannot tell", found, advice)
