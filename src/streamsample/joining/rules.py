"""An outcome is a pure function of the event's time, the set of its labels and the window."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import TypeVar, cast

from msgspec import Struct

from streamsample.config.feedback import DELAY, Feedback
from streamsample.config.tasks import Task
from streamsample.core.rows import LATE, OBSERVED
from streamsample.core.times import DAY, HOUR, MINUTE, SECOND
from streamsample.core.values import Ints, Label

# States that are only counted.
WAITING = "waiting"
UNCOVERED = "uncovered"  # the window began before the labels do
TOO_OLD = "too_old"  # labels of its time had been let go, or deleted unread
REPEAT, CONFLICT = "repeat", "conflict"  # the same record, or another, already has this id
MATCHED, UNMATCHED, NOT_HELD = "matched", "unmatched", "not_held"
_HISTORY = 100
_time_of = attrgetter("time")
Times = TypeVar("Times", int, Ints)


class TimedLabel(Struct, gc=False):
    """One label."""

    time: int
    digest: int  # of its record
    value: Label | None  # None stands for the delay


def distinct(labels: Sequence[TimedLabel]) -> Sequence[TimedLabel]:
    """In time order. Two labels are the same if their time and record are."""
    if len(labels) == 1:
        return labels
    return sorted({(one.time, one.digest, one.value): one for one in labels}.values(), key=_time_of)


class Outcome(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    state: str
    label: Label | None = None
    revision: int = 0
    label_time: int = 0
    history: tuple[tuple[int, Label], ...] = ()  # of several labels, the first hundred with their times

    def decision(self) -> tuple[str, Label | None, set[tuple[int, Label | None]]]:
        """The state, the label, and the labels that led up to it: all that a further label may leave as it was."""
        earlier = {(time, label) for time, label in self.history if time < self.label_time}
        return self.state, self.label, {*earlier, (self.label_time, self.label)}


def _early_limits(feedback: Feedback) -> tuple[int, int, int]:
    """How far two sources' clocks are taken to differ, and how long before its event a label and a date may be."""
    if feedback.early is not None:
        return feedback.early, feedback.early, feedback.early
    if feedback.is_row_ordered():  # two files without times share no clock
        return feedback.window, feedback.window, feedback.window
    skew = min(feedback.window // 10, MINUTE)
    if not feedback.is_on_event_id:  # an earlier label is about an earlier event with the same key
        return skew, skew, skew
    # A date reads as midnight in UTC, and its day lasts until the next noon in the westernmost time zone.
    return skew, min(max(feedback.window, HOUR), DAY), DAY + 12 * HOUR


class Rules:
    def __init__(self, task: Task, feedback: Feedback) -> None:
        self.window = window = feedback.window
        self.late = window if feedback.late is None else feedback.late
        self.grace = max(1, window // 10 if feedback.grace is None else feedback.grace)
        self.default = feedback.default
        self.since = feedback.since
        self.has_labels_in_events = feedback.is_in_events
        self.has_shared_keys = not feedback.is_on_event_id
        # Otherwise a row says nothing of how its window was covered, and is as good a sample as any other.
        self.needs_whole_windows = (
            self.default is not None or feedback.label == DELAY or feedback.combine in ("max", "sum")
        )
        self.clock_skew, self.early, self._early_for_dates = _early_limits(feedback)
        self.reach = window + self.late  # a label belongs to an event from `early` before it until this long after
        self.closes_after = window + self.grace
        # A late label may itself be out of order by `late`.
        self.held_for = window + max(2 * self.late, self.late + self.grace)
        self.unmatched_after = max(self.late, self.grace)  # past the latest event that a label could belong to
        self._combine = feedback.combine
        self._order = {name: place for place, name in enumerate(task.classes or ())}

    def early_for(self, label_times: Times) -> Times:
        """How long before its event a label with each time may be stamped."""
        early: Times = self.early + (label_times % DAY == 0) * (self._early_for_dates - self.early)
        return early

    def within_reach(self, event_time: int, labels: Sequence[TimedLabel]) -> Sequence[TimedLabel]:
        """Of labels in time order, those that belong to an event."""
        start = bisect_left(labels, event_time - self._early_for_dates, key=_time_of)
        near = labels[start : bisect_right(labels, event_time + self.reach, key=_time_of)]
        if not near or near[0].time + self.early >= event_time:
            return near
        return [label for label in near if label.time + self.early_for(label.time) >= event_time]

    def judge(self, event_time: int, labels: Sequence[TimedLabel]) -> Outcome:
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
