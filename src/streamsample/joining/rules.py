"""An outcome is a pure function of the event's time, the set of its labels and the window."""

import math
from collections.abc import Iterable
from typing import NamedTuple, cast

from msgspec import Struct

from streamsample.config.tasks import Feedback, Task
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


class Evidence(NamedTuple):
    """One label. Two are the same if their time and record are."""

    time: int
    digest: int
    value: Label | None  # None stands for the delay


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
        self.closes_after = window + self.grace
        # A late label may itself be out of order by `late`.
        self.held_for = window + max(2 * self.late, self.late + self.grace)
        self.unmatched_after = self.early + max(self.late, self.grace)
        self._combine = feedback.combine
        self._order = {name: place for place, name in enumerate(task.classes or ())}

    def reach(self, event_time: int) -> tuple[int, int]:
        """The earliest and the latest time of a label that belongs to the event."""
        return event_time - self.early, event_time + self.window + self.late

    def judge(self, event_time: int, labels: Iterable[Evidence]) -> Outcome:
        """`labels` are distinct, within reach, and at least one."""
        seen = sorted(
            ((time, max(0, time - event_time) / SECOND if value is None else value) for time, _, value in labels),
            key=lambda label: (label[0], self._rank(label[1])),
        )
        on_time = [label for label in seen if label[0] <= event_time + self.window]
        counted = on_time or seen
        if self._combine == "first":
            time, value = seen[0]
        elif self._combine == "last":  # a correction counts even after the window
            time, value = seen[-1]
        elif self._combine == "max":
            time, value = max(counted, key=lambda label: self._rank(label[1]))
        else:
            time, value = counted[-1][0], math.fsum(cast(float, value) for _, value in counted)
        return Outcome(
            OBSERVED if on_time else LATE, value, len(seen), time, tuple(seen[:_HISTORY] if seen[1:] else ())
        )

    def _rank(self, label: Label) -> float:
        return self._order[label] if self._order else cast(float, label)
