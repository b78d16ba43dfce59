"""Runs every check that the table allows."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from streamsample.config.base import read_duration
from streamsample.dataset.encoding import kind_of
from streamsample.dataset.leakage.changes import disturbed_features, flipped_labels
from streamsample.dataset.leakage.columns import label_means, telling_blanks, telling_values
from streamsample.dataset.leakage.copies import shared_rows
from streamsample.dataset.leakage.shuffles import shuffles
from streamsample.dataset.leakage.splits import split_of
from streamsample.dataset.leakage.timing import early_entities, late_features, overlapping_windows
from streamsample.dataset.leakage.training import Train, Trial, ridge
from streamsample.dataset.leakage.verdict import Audit, Check
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_FEWEST_ROWS = 10


def audit_leakage(
    data: Dataset,
    time: str | None = None,
    window: str | None = None,
    entity: str | None = None,
    first_known: str | None = None,
    train: Train | None = None,
    seed: int = 0,
) -> Audit:
    """`time`, `entity` and `first_known` name columns, and `window` is a duration such as "2h"."""
    data = replace(data, features=[*data.features, *data.set_aside])  # which the user's own training may well use
    time = time or data.own_time
    if not time and (window or first_known):
        raise InputError(f"{'--window' if window else '--first-known'} needs --time")
    if not data.features:
        raise InputError(f'there is no column to predict "{data.label}" from')
    rng, times = np.random.default_rng(seed), data.times(time) if time else None
    split = split_of(data, times, rng)
    kinds = {name: kind_of(data.frame[name], data.categorical) for name in data.features}
    checks = [
        late_features(data, kinds, times),
        overlapping_windows(data, split, times, read_duration("--window", window)),
        early_entities(data, times, entity, first_known),
        shared_rows(data, kinds, split),
        telling_values(data, kinds, rng),
        telling_blanks(data),
        label_means(data, kinds),
    ]
    trial = Trial.of(data, split, train or partial(ridge, categorical=data.categorical), rng)
    return Audit(split.how, checks + _reruns(trial, data.categorical, rng))


def _reruns(trial: Trial, categorical: Collection[str], rng: np.random.Generator) -> list[Check]:
    parts = trial.labels[trial.is_training], trial.labels[~trial.is_training]
    if any(len(part) < _FEWEST_ROWS or part.nunique() < 2 for part in parts):
        return [Check("reruns", "cannot tell", "a split has too few rows, or one label only", "bring more rows")]
    base = trial.run()
    if not np.ptp(base.scores, axis=0).any() and base.prepared is None:
        return [Check("reruns", "cannot tell", "all test rows get the same score", "return probabilities")]
    reruns: dict[str, Callable[[], list[Check]]] = {
        "shuffles": lambda: shuffles(trial, rng),
        "flipped labels": lambda: [flipped_labels(trial, base)],
        "disturbed features": lambda: [disturbed_features(trial, base, categorical)],
    }
    checks = []
    for name, rerun in reruns.items():
        try:
            checks += rerun()
        except InputError as error:
            checks.append(Check(name, "cannot tell", str(error), "let the function take values that it has not seen"))
    return checks
