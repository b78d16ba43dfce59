"""Weak supervision: applies labelling functions to a table, and measures how good they are."""

import tomllib
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from streamsample.config.base import Name, Section
from streamsample.config.functions import Function
from streamsample.config.tasks import Task
from streamsample.core.rows import FUNCTION, SOURCE
from streamsample.core.values import Label
from streamsample.dataset.table import Dataset, as_records
from streamsample.errors import ConfigError, InputError
from streamsample.labelling.functions import FunctionConsensus, Functions, Pattern

# The path of a TOML file with [functions.NAME] sections, or those sections by name.
Rules = Path | str | Mapping[str, Mapping[str, Any]]


class _RulesFile(Section):
    functions: dict[Name, Function]


def read_rules(rules: Rules) -> dict[str, Function]:
    """Returns the validated settings of each labelling function, by name."""
    if isinstance(rules, Mapping):
        return _RulesFile.parse({"functions": rules}).functions
    try:
        return _RulesFile.parse(tomllib.loads(Path(rules).read_text("utf-8-sig"))).functions
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{rules}: {error}") from None


def label_by_functions(data: Dataset, rules: Rules = "functions.toml") -> Dataset:
    """Fills in blank labels of the training split with the functions' consensus, and adds its `label_probability`."""
    votes = _votes_by_row(data, rules)
    consensus = FunctionConsensus(Counter(votes[row] for row in np.flatnonzero(data.is_training)), data.classes or [])
    rows = [row for row in np.flatnonzero(data.is_training & ~data.is_labelled) if votes[row]]
    frame = data.frame.copy()
    if rows:
        labels, probabilities = zip(*(consensus.label(votes[row]) for row in rows), strict=True)
        frame.loc[rows, data.label] = np.array(labels, object)
        frame.loc[rows, "label_probability"] = np.array(probabilities)
        frame.loc[rows, SOURCE] = FUNCTION
    return data.with_frame(frame)


def audit_functions(data: Dataset, rules: Rules) -> dict[str, Any]:
    """Returns what `audit functions --json` prints: each function's and the consensus's coverage and accuracy."""
    votes = _votes_by_row(data, rules)
    known_labels = data.frame[data.label].where(data.is_labelled, None).tolist()
    has_conflict = [len({label for _, label in row_votes}) > 1 for row_votes in votes]

    def summarise(label_by_row: Mapping[int, Label]) -> dict[str, Any]:
        is_right = [label == known_labels[row] for row, label in label_by_row.items() if known_labels[row] is not None]
        return {
            "coverage": len(label_by_row) / len(data),
            "conflicts": sum(has_conflict[row] for row in label_by_row) / len(data),
            "accuracy": fmean(is_right) if is_right else None,
            "known": len(is_right),
        }

    labels_by_function: dict[str, dict[int, Label]] = {name: {} for name in read_rules(rules)}
    for row, row_votes in enumerate(votes):
        for name, label in row_votes:
            labels_by_function[name][row] = label
    consensus = FunctionConsensus(Counter(votes), data.classes or [])
    consensus_labels = {row: consensus.label(row_votes)[0] for row, row_votes in enumerate(votes) if row_votes}
    return {
        "functions": {name: summarise(labels) for name, labels in labels_by_function.items()},
        "consensus": summarise(consensus_labels),
    }


def _votes_by_row(data: Dataset, rules: Rules) -> list[Pattern]:
    """Runs the functions, and returns for each row the name and label of every function that did not abstain."""
    task = Task.parse({"classes": data.require_classes("labelling functions"), "functions": read_rules(rules)})
    for function in task.functions.values():
        if function.field:
            data.column(function.field)  # This raises if there is no such column.
    folder = Path() if isinstance(rules, Mapping) else Path(rules).parent
    functions = Functions(task.functions, task.classes or [], folder, is_live=False)

    # The functions see an export's rows as the events that they were. Of two columns with one name, the later is kept.
    events = data.frame.drop(columns=data.label).rename(columns=lambda name: name.removeprefix("event."))
    events = events.loc[:, ~events.columns.duplicated(keep="last")]
    votes = [functions.votes(event) for event in as_records(events)]
    if functions.failures:
        name, failure = next(iter(functions.failures.items()))
        raise InputError(f'the function "{name}" fails: {failure}')
    return votes
