"""Closes events' windows, and decides which events get the task's default label.

An event gets the default when all of these hold:

1. The task has a `default`. Without one, an event whose window closes empty is `unknown`, and gives no row.
2. Its window has closed: the labels' watermark has reached the event's time plus `window` plus `grace`, or the user
   has declared the labels complete up to the window's end (`Watermarks.due_until`). The wall clock closes no window,
   unless `max_silence` lets it move the watermark. `Matcher._watermarks` (worker/matcher.py) applies both settings.
3. No label has matched it, and it is not a duplicate of another event. No window closes while labels that have been
   read are still waiting to be matched (`JoinShard.read_step_input` in store/joins.py).
4. Its window is covered, so a label would have been seen had there been one. If the window began before the labels do
   (`coverage.py`), the event is `uncovered`, and gets the default later if earlier labels show up. If labels of its
   time were deleted unread, or were no longer held when it came, it is `too_old`, and never gets the default.

A default is not stored. `WindowCloser` moves `BlockState.closed` past the event, and stores an outcome only where
rule 4 fails; `event_outcome` then reads a closed event with no stored outcome as having the default. A label that
comes afterwards stores an outcome, which replaces the default.

In this module, a row is a record's index in its block, and not a row of the output.
"""

from bisect import bisect_right

from streamsample.core.rows import DEFAULTED, UNKNOWN
from streamsample.joining.blocks import Block, BlockState, Codec, HeldEvent
from streamsample.joining.coverage import Coverage
from streamsample.joining.edits import Edits
from streamsample.joining.rules import TOO_OLD, UNCOVERED, WAITING, Outcome, Rules

WAITING_OUTCOME = Outcome(WAITING)
_UNKNOWN_OUTCOME = Outcome(UNKNOWN)


def event_outcome(rules: Rules, event: HeldEvent, state: BlockState) -> Outcome:
    """Returns an event's outcome: the stored one, or else waiting if its window is open, or else the default."""
    if event.row in state.outcomes:
        return state.outcomes[event.row]
    if event.row >= state.closed:
        return WAITING_OUTCOME
    if rules.default is None:
        return _UNKNOWN_OUTCOME
    return Outcome(DEFAULTED, rules.default, 0, event.time + rules.window)


class WindowCloser:
    """Handles the closing and covering timers of event blocks, within one match step."""

    def __init__(self, rules: Rules, codec: Codec, coverage: Coverage, edits: Edits) -> None:
        self._rules = rules
        self._codec = codec
        self._coverage = coverage
        self._edits = edits

    def close_windows(self, block_number: int, block: Block, close_until: int) -> None:
        """Closes the windows whose end plus `grace` is at most `close_until`, and sets the block's next timer."""
        rules = self._rules
        edits = self._edits
        state = edits.block_states[block_number]
        times = block.times
        rows = range(state.closed, bisect_right(times, close_until - rules.closes_after))
        state.closed = rows.stop

        are_all_covered = not rows or self._is_covered(times[rows[0]], times[rows[-1]])
        if rules.default is None and (are_all_covered or not rules.needs_whole_windows):
            # No output row can come of this, so the events are counted without unpacking the block.
            empty_windows = len(rows) - sum(row in rows for row in state.outcomes)
            edits.event_counts[WAITING] -= empty_windows
            edits.event_counts[UNKNOWN] += empty_windows
        else:
            edits.touch(self._codec.events(block_number, block, rows))
            if not are_all_covered:
                self._mark_uncovered(state, block, rows)
                self.recheck_coverage(block_number, block)  # which sets the covering timer

        if state.closed < len(times):
            edits.timers["closing", block_number] = times[state.closed] + rules.closes_after
        else:
            edits.timers["retiring", block_number] = times[-1] + rules.held_for

    def recheck_coverage(self, block_number: int, block: Block) -> None:
        """Treats as covered the closed windows that the labels have turned out to cover. Empty ones get the default."""
        state = self._edits.block_states[block_number]
        empty_rows = {row for row, outcome in state.outcomes.items() if outcome.state == UNCOVERED}
        newly_covered = []
        for row in sorted(empty_rows | state.labelled_uncovered):
            time = block.times[row]
            if time < self._coverage.since:
                # The latest such event sets the timer, as it will be the first to be covered. Coverage grows
                # backwards in time, so this timer's times are negated (`Watermarks.due_until`).
                self._edits.timers["covering", block_number] = -time
            elif row in empty_rows and not self._coverage.is_in_gap(time):
                del state.outcomes[row]
                newly_covered.append(row)
            elif self._is_covered(time, time):
                state.labelled_uncovered.remove(row)
                newly_covered.append(row)
        if newly_covered:
            self._edits.touch(self._codec.events(block_number, block, newly_covered))

    def _is_covered(self, first_time: int, last_time: int) -> bool:
        return first_time > self._edits.labels_dropped_until and self._coverage.covers(first_time, last_time)

    def _mark_uncovered(self, state: BlockState, block: Block, rows: range) -> None:
        """Marks the rows whose windows are not covered, which keeps the default from the empty ones."""
        for row in rows:
            time = block.times[row]
            if self._is_covered(time, time):
                continue
            if row in state.outcomes:
                state.labelled_uncovered.add(row)
            elif time <= self._edits.labels_dropped_until or self._coverage.is_in_gap(time):
                state.outcomes[row] = Outcome(TOO_OLD)
            else:
                state.outcomes[row] = Outcome(UNCOVERED)
