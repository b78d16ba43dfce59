"""How good production's predictions are: accuracy, precision, recall and F1, or MAE and RMSE."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamsample.config.tasks import Task
from streamsample.core.values import Floats, Label, Mask
from streamsample.stats.evidence import Evidence
from streamsample.stats.intervals import (
    ROWS,
    Estimate,
    Sums,
    long_tailed_mean,
    row_sums,
    share_with_control_variate,
    shares,
    transformed,
)

Figures = dict[str, Any]  # a part of a report, ready to be written as JSON

_MAX_ERROR = 1e150  # so that its square is finite


def quality(task: Task, rows: Evidence, has_model_weights: bool, control: Floats | None = None) -> Figures:
    """Returns the numbers of labelled and unanswered rows, and the figures for the kind of task.

    `has_model_weights` is as in `row_sums`. `control` is a control variate for the accuracy.
    """
    is_labelled = ~np.isnan(rows["label"])
    counts = {"labels": int(is_labelled.sum()), "unanswered": int((~is_labelled).sum())}
    if not task.classes:
        return counts | _numeric_errors(rows)
    return counts | {
        "accuracy": _accuracy(rows, np.zeros(len(rows)) if control is None else control),
        "classes": _per_class(task.classes, rows, has_model_weights),
    }


def _numeric_errors(rows: Evidence) -> Figures:
    rows = rows[~np.isnan(rows["label"]) & ~np.isnan(rows["prediction"])]
    errors = np.abs(rows["label"] - rows["prediction"]).clip(max=_MAX_ERROR)
    return {
        "mae": long_tailed_mean(errors, rows["weight"]),
        "rmse": transformed(long_tailed_mean(errors**2, rows["weight"]), math.sqrt),
    }


def _accuracy(rows: Evidence, control: Floats) -> Estimate:
    is_predicted = ~np.isnan(rows["prediction"])
    hits = np.where(np.isnan(rows["label"]), np.nan, rows["label"] == rows["prediction"])
    return share_with_control_variate(hits[is_predicted], rows["weight"][is_predicted], control[is_predicted])


def _per_class(classes: Sequence[Label], rows: Evidence, has_model_weights: bool) -> list[Figures]:
    is_labelled = ~np.isnan(rows["label"])
    is_predicted = ~np.isnan(rows["prediction"])
    is_right = rows["label"] == rows["prediction"]
    is_wrong = is_labelled & is_predicted & ~is_right
    sums = row_sums(rows["weight"], ~is_labelled, has_model_weights)

    def sums_by(class_column: str, is_included: Mask) -> Sums:
        class_indexes = rows[class_column][is_included].astype(np.int64)
        return np.column_stack([np.bincount(class_indexes, column, len(classes)) for column in sums[is_included].T])

    labelled = sums_by("label", is_labelled)
    predicted = sums_by("prediction", is_predicted)
    true_positives = sums_by("label", is_right)
    false_negatives = sums_by("label", is_wrong)
    false_positives = sums_by("prediction", is_wrong)
    all_rows = sums.sum(axis=0)
    all_predicted = predicted.sum(axis=0)

    class_shares = shares(labelled, labelled.sum(axis=0) - labelled, could_hit=all_rows, could_miss=all_rows)
    precisions = shares(true_positives, false_positives, could_hit=predicted, could_miss=predicted)
    recalls = shares(true_positives, false_negatives, could_hit=predicted, could_miss=all_predicted - predicted)
    # F1 is not a share, but it is an increasing function of one: the Jaccard index, TP / (TP + FN + FP).
    jaccards = shares(true_positives, false_negatives + false_positives, could_hit=predicted, could_miss=all_predicted)
    return [
        {
            "label": name,
            "labels": int(labelled[index, ROWS]),
            "share": class_shares[index],
            "precision": precisions[index],
            "recall": recalls[index],
            "f1": transformed(jaccards[index], lambda jaccard: 2 * jaccard / (1 + jaccard)),
        }
        for index, name in enumerate(classes)
    ]
