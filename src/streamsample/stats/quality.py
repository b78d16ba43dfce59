"""How good production's predictions are."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.values import Floats, Label, Mask
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import ROWS, Sums, controlled_share, mapped, mean_size, shares, sums

Figures = dict[str, Any]


def quality(task: Task, rows: Evidence, is_erratic: bool, control: Floats | None = None) -> Figures:
    is_known, is_predicted = ~np.isnan(rows["label"]), ~np.isnan(rows["prediction"])
    counts = {"labels": int(is_known.sum()), "unanswered": int((~is_known).sum())}
    if not task.classes:
        judged = rows[is_known & is_predicted]
        errors = np.abs(judged["label"] - judged["prediction"]).clip(max=1e150)
        rmse = mapped(mean_size(errors**2, judged["weight"]), math.sqrt)
        return counts | {"mae": mean_size(errors, judged["weight"]), "rmse": rmse}
    hits = np.where(is_known, rows["label"] == rows["prediction"], np.nan)
    foretold = np.zeros(len(rows)) if control is None else control
    accuracy = controlled_share(hits[is_predicted], rows["weight"][is_predicted], foretold[is_predicted])
    each = sums(rows["weight"], ~is_known, is_erratic)
    return counts | {"accuracy": accuracy, "classes": _per_class(task.classes, rows, each, is_known, is_predicted)}


def _per_class(
    classes: Sequence[Label], rows: Evidence, each: Sums, is_known: Mask, is_predicted: Mask
) -> list[Figures]:
    def by(column: str, wanted: Mask) -> Sums:
        places = rows[column][wanted].astype(np.int64)
        return np.column_stack([np.bincount(places, part, len(classes)) for part in each[wanted].T])

    is_judged, is_right = is_known & is_predicted, rows["label"] == rows["prediction"]
    labelled, predicted, found = by("label", is_known), by("prediction", is_predicted), by("label", is_right)
    missed, false_alarms = by("label", is_judged & ~is_right), by("prediction", is_judged & ~is_right)
    all_rows, all_predicted = each.sum(axis=0), predicted.sum(axis=0)
    columns = {
        "share": shares(labelled, labelled.sum(axis=0) - labelled, all_rows, all_rows),
        "precision": shares(found, false_alarms, predicted, predicted),
        "recall": shares(found, missed, predicted, all_predicted - predicted),
        # F1 rises with found / (found + missed + false alarms), which is a share.
        "f1": [
            mapped(j, lambda x: 2 * x / (1 + x)) for j in shares(found, missed + false_alarms, predicted, all_predicted)
        ],
    }
    return [
        {"label": name, "labels": int(labelled[at, ROWS]), **{key: column[at] for key, column in columns.items()}}
        for at, name in enumerate(classes)
    ]
