"""Runs every leakage check that the table allows."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np

from streamsample.config.base import read_duration
from streamsample.dataset.encoding import kind_of
from streamsample.dataset.leakage.columns import check_blanks, check_target_encoding, check_values
from streamsample.dataset.leakage.duplicates import check_shared_rows
from streamsample.dataset.leakage.perturbations import check_disturbed_features, check_flipped_labels
from streamsample.dataset.leakage.shuffles import check_shuffles
from streamsample.dataset.leakage.splits import choose_split
from streamsample.dataset.leakage.timing import check_entities, check_label_windows, check_timestamps
from streamsample.dataset.leakage.training import Train, Trial, ridge
from streamsample.dataset.leakage.verdict import Audit, Check
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

_MIN_ROWS_PER_SPLIT = 10


def audit_leakage(
    data: Dataset,
    time: str | None = None,
    window: str | None = None,
    entity: str | None = None,
    first_known: str | None = None,
    train: Train | None = None,
    seed: int = 0,
) -> Audit:
    """Runs the leakage checks, and returns what each found.

    `time`, `entity` and `first_known` name columns, and `window` is a duration such as "2h". `train` is your own
    preparation and training; by default the reruns use a ridge regression.
    """
    # Columns that were set aside, such as a row number, are checked too: the user's training may well use them.
    data = replace(data, features=[*data.features, *data.set_aside])
    time = time or data.export_time_column
    if not time and (window or first_known):
        raise InputError(f"{'--window' if window else '--first-known'} needs --time")
    if not data.features:
        raise InputError(f'there is no column to predict "{data.label}" from')

    rng = np.random.default_rng(seed)
    times = data.times(time) if time else None
    split = choose_split(data, times, rng)
    kinds = {name: kind_of(data.frame[name], data.categorical) for name in data.features}
    table_checks = [
        check_timestamps(data, kinds, times),
        check_label_windows(data, split, times, read_duration("--window", window)),
        check_entities(data, times, entity, first_known),
        check_shared_rows(data, kinds, split),
        check_values(data, kinds, rng),
        check_blanks(data),
        check_target_encoding(data, kinds),
    ]
    trial = Trial.of(data, split, train or partial(ridge, categorical=data.categorical), rng)
    return Audit(split.description, table_checks + _rerun_checks(trial, data.categorical, rng))


def _rerun_checks(trial: Trial, categorical: Collection[str], rng: np.random.Generator) -> list[Check]:
    """Runs the checks that call the training function. If it fails on altered rows, that check cannot tell."""
    for labels in (trial.labels[trial.is_training], trial.labels[~trial.is_training]):
        if len(labels) < _MIN_ROWS_PER_SPLIT or labels.nunique() < 2:
            return [Check("reruns", "cannot tell", "a split has too few rows, or one label only", "bring more rows")]
    baseline = trial.run()
    if not np.ptp(baseline.scores, axis=0).any() and baseline.prepared is None:
        return [Check("reruns", "cannot tell", "all test rows get the same score", "return probabilities")]

    reruns: dict[str, Callable[[], list[Check]]] = {
        "shuffles": lambda: check_shuffles(trial, rng),
        "flipped labels": lambda: [check_flipped_labels(trial, baseline)],
        "disturbed features": lambda: [check_disturbed_features(trial, baseline, categorical)],
    }
    checks = []
    for name, rerun in reruns.items():
        try:
            checks += rerun()
        except InputError as error:
            checks.append(Check(name, "cannot tell", str(error), "let the function take values that it has not seen"))
    return checks
