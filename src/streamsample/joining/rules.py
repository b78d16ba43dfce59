"""The time limits of a join, and the outcome that labels give an event.

The outcome is a pure function of the event's time, the set of its labels and the task's settings. So it does not
depend on the order in which records arrive. For an event with no label, see `defaults.py`.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from msgspec import Struct

from streamsample.config.feedback import DELAY, Feedback
from streamsample.config.tasks import Task
from streamsample.core.rows import LATE, OBSERVED
from streamsample.core.times import DAY, HOUR, MINUTE, SECOND
from streamsample.core.values import Ints, Label

# The states that are only counted. Those that give a row are in `core.rows`.
WAITING = "waiting"  # an event whose window is open, or a label whose event may still come
NOT_HELD = "not_held"  # an event that `hold` left out, or a label of such an event
UNCOVERED = "uncovered"  # an event whose window closed empty, but began before the labels do
TOO_OLD = "too_old"  # an event whose labels, if it had any, were already dropped or were deleted unread
REPEAT = "repeat"  # an event that was already held
CONFLICT = "conflict"  # an event whose id belongs to a different record
MATCHED = "matched"  # a label that belongs to an event
UNMATCHED = "unmatched"  # a label that found no event

_MAX_HISTORY = 100
_time_of = attrgetter("time")


class TimedLabel(Struct, gc=False):
    """A label's value and time."""

    time: int
    digest: int  # a hash of its record, which tells a redelivery from another label
    value: Label | None  # None if the task's label is the delay from the event to this time


def distinct(labels: Sequence[TimedLabel]) -> Sequence[TimedLabel]:
    """Returns the labels in time order, without repeats. Two labels are the same if their time and record are."""
    if len(labels) == 1:
        return labels
    unique = {(label.time, label.digest, label.value): label for label in labels}
    return sorted(unique.values(), key=_time_of)


class Outcome(Struct, array_like=True, omit_defaults=True, frozen=True, gc=False):
    """The state of a held record and, for an event, its label."""

    state: str
    label: Label | None = None
    revision: int = 0  # how many distinct labels the event has
    label_time: int = 0
    history: tuple[tuple[int, Label], ...] = ()  # if it has several labels, the first hundred with their times

    def decision(self) -> tuple[str, Label | None, set[tuple[int, Label | None]]]:
        """Returns the state, the label, and the labels that led up to it.

        If a further label leaves these as they were, it has only added to `revision` and to the end of `history`.
        """
        earlier_labels = {(time, label) for time, label in self.history if time < self.label_time}
        return self.state, self.label, {*earlier_labels, (self.label_time, self.label)}


class _EarlyLimits(NamedTuple):
    clock_skew: int  # how far the clocks that stamp the two sides are taken to differ
    early: int  # how long before its event a label may be stamped
    early_for_dates: int  # the same, for a label that has a date but no time of day


def _early_limits(feedback: Feedback) -> _EarlyLimits:
    if feedback.early is not None:
        return _EarlyLimits(feedback.early, feedback.early, feedback.early)
    if feedback.is_row_ordered():  # two files without times share no clock
        return _EarlyLimits(feedback.window, feedback.window, feedback.window)
    clock_skew = min(feedback.window // 10, MINUTE)
    if not feedback.is_on_event_id:  # an earlier label is about an earlier event with the same key
        return _EarlyLimits(clock_skew, clock_skew, clock_skew)
    early = min(max(feedback.window, HOUR), DAY)
    # A date reads as midnight in UTC, and its day lasts until the next noon in the westernmost time zone.
    return _EarlyLimits(clock_skew, early, early_for_dates=DAY + 12 * HOUR)


class Rules:
    """A task's join settings, with what is left unset filled in. Durations are in microseconds."""

    def __init__(self, task: Task, feedback: Feedback) -> None:
        self.window = feedback.window
        # How long after the window a label still counts, as a late one.
        self.late = self.window if feedback.late is None else feedback.late
        # How far the labels' watermark must be past a window's end before the window closes.
        self.grace = max(1, self.window // 10 if feedback.grace is None else feedback.grace)
        self.default = feedback.default
        self.since = feedback.since
        self.clock_skew, self.early, self._early_for_dates = _early_limits(feedback)

        # These three count from an event's time.
        self.reach = self.window + self.late  # the latest that one of its labels may be stamped
        self.closes_after = self.window + self.grace
        # A late label may itself be out of order by `late`.
        self.held_for = self.window + max(2 * self.late, self.late + self.grace)
        # How long a label waits, past the time of the latest event that it could belong to.
        self.unmatched_after = max(self.late, self.grace)

        self.has_labels_in_events = feedback.is_in_events
        self.has_shared_keys = not feedback.is_on_event_id
        # Whether a row is biased unless its window was covered. If not, it is as good a sample as any other row.
        self.needs_whole_windows = (
            self.default is not None or feedback.label == DELAY or feedback.combine in ("max", "sum")
        )
        self._combine = feedback.combine
        self._class_ranks = {name: rank for rank, name in enumerate(task.classes or ())}

    def early_for(self, label_time: int) -> int:
        """Returns how long before its event a label with this time may be stamped. Midnight UTC counts as a date."""
        return self._early_for_dates if label_time % DAY == 0 else self.early

    def early_for_each(self, label_times: Ints) -> Ints:
        """Returns `early_for` of each time."""
        return np.where(label_times % DAY == 0, self._early_for_dates, self.early)

    def within_reach(self, event_time: int, labels: Sequence[TimedLabel]) -> Sequence[TimedLabel]:
        """Returns the labels whose times let them belong to an event. `labels` must be in time order."""
        start = bisect_left(labels, event_time - self._early_for_dates, key=_time_of)
        stop = bisect_right(labels, event_time + self.reach, key=_time_of)
        nearby = labels[start:stop]
        if not nearby or nearby[0].time + self.early >= event_time:
            return nearby
        return [label for label in nearby if label.time + self.early_for(label.time) >= event_time]

    def outcome_of(self, event_time: int, labels: Sequence[TimedLabel]) -> Outcome:
        """Returns the outcome of an event with these labels, which are distinct, within reach, and at least one."""
        timed_values = [
            (label.time, max(0, label.time - event_time) / SECOND if label.value is None else label.value)
            for label in labels
        ]
        history: tuple[tuple[int, Label], ...] = ()
        if len(timed_values) > 1:
            timed_values.sort(key=lambda timed: (timed[0], self._rank(timed[1])))
            history = tuple(timed_values[:_MAX_HISTORY])
        window_end = event_time + self.window
        if self._combine == "first":
            label_time, value = timed_values[0]
        elif self._combine == "last":  # a correction counts even after the window
            label_time, value = timed_values[-1]
        else:
            in_window = [timed for timed in timed_values if timed[0] <= window_end]
            label_time, value = self._max_or_sum(in_window or timed_values)
        state = OBSERVED if timed_values[0][0] <= window_end else LATE
        return Outcome(state, value, len(timed_values), label_time, history)

    def _max_or_sum(self, timed_values: list[tuple[int, Label]]) -> tuple[int, Label]:
        """Returns the highest label with its time, or the sum with the time of its last term."""
        if self._combine == "max":
            return max(timed_values, key=lambda timed: self._rank(timed[1]))
        return timed_values[-1][0], math.fsum(cast(float, value) for _, value in timed_values)

    def _rank(self, label: Label) -> float:
        """Returns a class's position in `classes`, or a numeric label itself."""
        return self._class_ranks[label] if self._class_ranks else cast(float, label)
