"""Labelling functions on a table."""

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

Rules = Path | str | Mapping[str, Mapping[str, Any]]  # a TOML file of [functions.NAME], or the same by name


class _File(Section):
    functions: dict[Name, Function]


def read_rules(rules: Rules) -> dict[str, Function]:
    if isinstance(rules, Mapping):
        return _File.parse({"functions": rules}).functions
    try:
        return _File.parse(tomllib.loads(Path(rules).read_text("utf-8-sig"))).functions
    except (ValueError, ConfigError) as error:
        raise ConfigError(f"{rules}: {error}") from None


def label_by_functions(data: Dataset, rules: Rules = "functions.toml") -> Dataset:
    """Fills in the missing labels of the training split, with the consensus's `label_probability`."""
    patterns, frame = _patterns(data, rules), data.frame.copy()
    weighing = FunctionConsensus(Counter(patterns[at] for at in np.flatnonzero(data.is_training)), data.classes or [])
    rows = [at for at in np.flatnonzero(data.is_training & ~data.is_labelled) if patterns[at]]
    if rows:
        labels, chances = zip(*(weighing.label(patterns[at]) for at in rows), strict=True)
        frame.loc[rows, data.label], frame.loc[rows, "label_probability"] = np.array(labels, object), np.array(chances)
        frame.loc[rows, SOURCE] = FUNCTION
    return data.with_frame(frame)


def audit_functions(data: Dataset, rules: Rules) -> dict[str, Any]:
    """What `audit functions --json` prints."""
    patterns, known = _patterns(data, rules), data.frame[data.label].where(data.is_labelled, None).tolist()
    weighing, is_disputed = (
        FunctionConsensus(Counter(patterns), data.classes or []),
        [len(dict(p[::-1] for p in own)) > 1 for own in patterns],
    )

    def about(said: Mapping[int, Label]) -> dict[str, Any]:
        right = [label == known[at] for at, label in said.items() if known[at] is not None]
        shares = {"coverage": len(said) / len(data), "conflicts": sum(is_disputed[at] for at in said) / len(data)}
        return shares | {"accuracy": fmean(right) if right else None, "known": len(right)}

    votes = list(map(dict, patterns))
    return {
        "functions": {
            name: about({at: v[name] for at, v in enumerate(votes) if name in v}) for name in read_rules(rules)
        },
        "consensus": about({at: weighing.label(pattern)[0] for at, pattern in enumerate(patterns) if pattern}),
    }


def _patterns(data: Dataset, rules: Rules) -> list[Pattern]:
    task = Task.parse({"classes": data.require_classes("labelling functions"), "functions": read_rules(rules)})
    for own in task.functions.values():
        if own.field:
            data.column(own.field)
    folder = Path() if isinstance(rules, Mapping) else Path(rules).parent
    functions = Functions(task.functions, task.classes or [], folder, is_live=False)
    rows = data.frame.drop(columns=data.label).rename(columns=lambda name: name.removeprefix("event."))
    rows = rows.loc[:, ~rows.columns[::-1].duplicated()[::-1]]
    patterns = list(map(functions.votes, as_records(rows)))
    for name, failure in functions.failures.items():
        raise InputError(f'the function "{name}" fails: {failure}')
    return patterns
