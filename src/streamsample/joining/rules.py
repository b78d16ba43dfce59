"""An outcome is a pure function of the event's time, the set of its labels and the window."""

import math
from collections.abc import Sequence
from typing import cast

from msgspec import Struct

from streamsample.config.feedback import Feedback
from streamsample.config.tasks import Task
from streamsample.records.times import MINUTE, SECOND
from streamsample.records.values import Label

# States that give a row, besides "defaulted".
OBSERVED, LATE = "observed", "late"
# States that are only counted.
WAITING = "waiting"
UNKNOWN = "unknown"  # the window closed empty, and the task has no default
UNCOVERED = "uncovered"  # the window ended before the labels begin
TOO_OLD = "too_old"  # the event came after labels of its time had been let go
REPEAT, CONFLICT = "repeat", "conflict"  # the same record, or another, already has this id
MATCHED, UNMATCHED, NOT_HELD = "matched", "unmatched", "not_held"
_HISTORY = 100


class Evidence(Struct, gc=False):
    """One label."""

    time: int
    digest: int  # of its record
    value: Label | None  # None stands for the delay


def distinct(labels: Sequence[Evidence]) -> Sequence[Evidence]:
    """In time order. Two labels are the same if their time and record are."""
    if len(labels) == 1:
        return labels
    return sorted({(one.time, one.digest, one.value): one for one in labels}.values(), key=lambda one: one.time)


class Outcome(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    state: str
    label: Label | None = None
    revision: int = 0
    label_time: int = 0
    history: tuple[tuple[int, Label], ...] = ()  # of several labels, the first hundred with their times


class Rules:
    def __init__(self, task: Task, feedback: Feedback) -> None:
        self.window = window = feedback.window
        self.late = window if feedback.late is None else feedback.late
        self.grace = max(1, window // 10 if feedback.grace is None else feedback.grace)
        # Two files without times share no clock, so a label's row may come before or after its event's.
        usual_early = window if feedback.is_row_ordered() else min(window // 10, MINUTE)
        self.early = usual_early if feedback.early is None else feedback.early
        self.default = feedback.default
        self.reach = window + self.late  # a label belongs to an event from `early` before it until this long after
        self.closes_after = window + self.grace
        # A late label may itself be out of order by `late`.
        self.held_for = window + max(2 * self.late, self.late + self.grace)
        self.unmatched_after = self.early + max(self.late, self.grace)
        self._combine = feedback.combine
        self._order = {name: place for place, name in enumerate(task.classes or ())}

    def judge(self, event_time: int, labels: Sequence[Evidence]) -> Outcome:
        """`labels` are distinct, within reach, and at least one."""
        seen = [
            (one.time, max(0, one.time - event_time) / SECOND if one.value is None else one.value) for one in labels
        ]
        if has_several := len(seen) > 1:
            seen.sort(key=lambda label: (label[0], self._rank(label[1])))
        end = event_time + self.window
        if self._combine == "first":
            time, value = seen[0]
        elif self._combine == "last":  # a correction counts even after the window
            time, value = seen[-1]
        else:
            time, value = self._gathered([label for label in seen if label[0] <= end] or seen)
        history = tuple(seen[:_HISTORY]) if has_several else ()
        return Outcome(OBSERVED if seen[0][0] <= end else LATE, value, len(seen), time, history)

    def _gathered(self, counted: list[tuple[int, Label]]) -> tuple[int, Label]:
        if self._combine == "max":
            return max(counted, key=lambda label: self._rank(label[1]))
        return counted[-1][0], math.fsum(cast(float, value) for _, value in counted)

    def _rank(self, label: Label) -> float:
        return self._order[label] if self._order else cast(float, label)
