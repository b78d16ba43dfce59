"""The match step: from held blocks, their states and the watermarks, to output rows and edits of the state."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import UNSET, Raw, Struct

from streamsample.core.rows import FEEDBACK, LabelledRow, UnmatchedRow, withdrawn
from streamsample.core.times import iso
from streamsample.core.values import Ints
from streamsample.joining.blocks import MAX_ROWS, Block, BlockState, HeldEvent, HeldLabel, rows_by_block
from streamsample.joining.defaults import WAITING_OUTCOME, WindowCloser, event_outcome
from streamsample.joining.edits import Edits
from streamsample.joining.index import Entries
from streamsample.joining.packing import Packer
from streamsample.joining.rules import (
    CONFLICT,
    MATCHED,
    NOT_HELD,
    REPEAT,
    TOO_OLD,
    UNCOVERED,
    UNMATCHED,
    WAITING,
    Outcome,
    distinct,
)
from streamsample.joining.timers import Timer, Watermarks

_MATCHED_OUTCOME = Outcome(MATCHED)
_DUPLICATE_STATES = (REPEAT, CONFLICT)
_NOT_COVERED_STATES = (UNCOVERED, TOO_OLD)


class Change(Struct, gc=False):
    """A change to one event's row, as samples and models see it: a row to take back, a row to add, or both."""

    time: int  # of the event
    before: LabelledRow | None
    after: LabelledRow | None


class MatchStep:
    """One step of a join. Call `match`, then `fire_timer` for each timer that is due, then `finish`.

    Matching comes first so that no window closes on a label that has already been read. The step changes none of its
    arguments: its public attributes are the result, for the caller to store.
    """

    def __init__(
        self,
        packer: Packer,
        blocks: Mapping[int, Block],
        block_states: Mapping[int, BlockState],
        watermarks: Watermarks,
        labels_dropped_until: int,
    ) -> None:
        self.edits = Edits(block_states, labels_dropped_until)
        self.rows: list[LabelledRow] = []  # for the output
        self.unmatched: list[UnmatchedRow] = []  # for the output
        self.changes: list[Change] = []  # for samples and models
        self.labelled_events: list[tuple[str, int]] = []  # for the queue: each one's id and time

        self._packer = packer
        self._rules = packer.rules
        self._codec = packer.codec
        self._blocks = blocks
        self._stored_states = block_states
        self._due_until = watermarks.due_until(packer.rules.grace)
        self._closer = WindowCloser(packer.rules, packer.codec, watermarks.coverage, self.edits)
        self._duplicate_addresses: list[int] = []

    def match(self, addresses: Ints) -> None:
        """Matches the events and labels at these addresses, which `Index.candidates` has found, by their keys."""
        events_by_key: dict[str, list[HeldEvent]] = defaultdict(list)
        labels_by_key: dict[str, list[HeldLabel]] = defaultdict(list)
        for block_number, rows in rows_by_block(addresses).items():
            block = self._blocks.get(block_number)
            if block is None:  # index entries outlive their blocks for a while
                continue
            if block.has_events:
                for event in self._codec.events(block_number, block, rows):
                    events_by_key[event.key].append(event)
            else:
                for label in self._codec.labels(block_number, block, rows):
                    labels_by_key[label.key].append(label)
        for key, events in events_by_key.items():
            unique_events = events if len(events) == 1 else self._drop_duplicates(events)
            if key in labels_by_key:
                self._match_key(unique_events, labels_by_key[key])

    def fire_timer(self, timer: Timer, block_number: int) -> None:
        """Handles a timer that is due. It is deleted, unless its handler sets it again."""
        block = self._blocks[block_number]
        self.edits.timers[timer, block_number] = None
        if not block.has_events:
            self._expire_labels(block_number, block)
        elif timer == "closing":
            self._closer.close_windows(block_number, block, self._due_until["closing"])
        elif timer == "covering":
            self._closer.recheck_coverage(block_number, block)
        else:
            self._retire_events(block_number, block)

    def finish(self) -> None:
        """Makes the rows and counts, by comparing each touched event's outcome before the step and after it.

        So a state that an event only passed through during the step gives no row.
        """
        rules = self._rules
        edits = self.edits
        initial_state = BlockState()
        retired_blocks = set(edits.retired_blocks)
        for event in edits.touched_events.values():
            old_state = self._stored_states.get(event.block_number, initial_state)
            new_state = edits.block_states[event.block_number]
            before = event_outcome(rules, event, old_state)
            after = event_outcome(rules, event, new_state)
            edits.event_counts[before.state] -= 1
            edits.event_counts[after.state] += 1

            if rules.has_shared_keys:
                is_retiring = event.block_number in retired_blocks
                needs_row = _needs_row_with_shared_keys(event, new_state, before, after, is_retiring)
            else:
                needs_row = before != after
            was_unbiased = self._is_unbiased(event, old_state)
            is_unbiased = self._is_unbiased(event, new_state)
            if not needs_row and was_unbiased == is_unbiased:
                continue

            old_row = None if before.label is None else self._row(event, before)
            new_row = None if after.label is None else self._row(event, after)
            if new_row and needs_row:
                self.rows.append(new_row)
                if after.revision:  # a default has revision 0
                    self.labelled_events.append((event.id, event.time))
            elif old_row and not new_row:  # the event has turned out to be a duplicate
                self.rows.append(withdrawn(old_row))
            change = Change(event.time, old_row if was_unbiased else None, new_row if is_unbiased else None)
            if change.before or change.after:
                self.changes.append(change)

    def without_duplicates(self, new_entries: Entries) -> Entries:
        """Returns the entries worth adding to the index.

        Duplicate events are left out, or each further copy of an event would unpack all the copies before it.
        """
        if not self._duplicate_addresses:
            return new_entries
        return new_entries.compress(~np.isin(new_entries["address"], self._duplicate_addresses))

    # Matching

    def _drop_duplicates(self, events: list[HeldEvent]) -> list[HeldEvent]:
        """Returns one event per id: the earliest, then the lowest in bytes, then the first stored."""
        kept_by_id: dict[str, HeldEvent] = {}
        for event in sorted(events, key=lambda event: (event.time, event.payload)):
            kept = kept_by_id.setdefault(event.id, event)
            if kept is event:
                continue
            self._duplicate_addresses.append(event.block_number * MAX_ROWS + event.row)
            outcome = self.edits.block_states[event.block_number].outcomes.get(event.row, WAITING_OUTCOME)
            if outcome.state not in _DUPLICATE_STATES:
                self._set_outcome(event, Outcome(REPEAT if event.payload == kept.payload else CONFLICT))
        return list(kept_by_id.values())

    def _match_key(self, events: list[HeldEvent], labels: list[HeldLabel]) -> None:
        """Updates the outcomes of the events and labels that have one key."""
        rules = self._rules
        block_states = self.edits.block_states
        distinct_labels = distinct(labels)
        matched_times: set[int] = set()
        for event in events:
            event_labels = rules.within_reach(event.time, distinct_labels)
            matched_times.update([label.time for label in event_labels])
            state = block_states[event.block_number]
            outcome = state.outcomes.get(event.row, WAITING_OUTCOME)
            # An outcome changes only for a new label, so a label that is delivered twice changes nothing.
            if len(event_labels) > outcome.revision and outcome.state not in _DUPLICATE_STATES:
                if outcome.state in _NOT_COVERED_STATES:
                    state.labelled_uncovered.add(event.row)
                self._set_outcome(event, rules.outcome_of(event.time, event_labels))

        label_counts = self.edits.label_counts
        for label in labels:
            outcomes = block_states[label.block_number].outcomes
            if label.time not in matched_times:
                continue
            outcome = outcomes.get(label.row, WAITING_OUTCOME)
            if outcome.state != MATCHED:
                outcomes[label.row] = _MATCHED_OUTCOME
                label_counts[outcome.state] -= 1
                label_counts[MATCHED] += 1

    def _set_outcome(self, event: HeldEvent, outcome: Outcome) -> None:
        edits = self.edits
        edits.block_states[event.block_number].outcomes[event.row] = outcome
        edits.touched_events[event.block_number * MAX_ROWS + event.row] = event

    # The retiring timer

    def _retire_events(self, block_number: int, block: Block) -> None:
        """Drops a block of events. Those with labels that are in no row yet get their last row."""
        self.edits.retired_blocks.append(block_number)
        if unwritten_rows := self.edits.block_states[block_number].unwritten:
            self.edits.touch(self._codec.events(block_number, block, sorted(unwritten_rows)))

    def _expire_labels(self, block_number: int, block: Block) -> None:
        """Stops waiting for the events of old labels. Then sets the block's next timer, or drops the block."""
        rules = self._rules
        edits = self.edits
        state = edits.block_states[block_number]
        times = block.times
        watermark = self._due_until["retiring"]
        early_limits = rules.early_for_each(np.asarray(times))  # these differ if some labels are dates
        waits_for = int(early_limits.min()) + rules.unmatched_after

        expired_rows = range(state.closed, bisect_right(times, watermark - waits_for))
        state.closed = expired_rows.stop
        if unmatched_rows := [row for row in expired_rows if row not in state.outcomes]:
            self._mark_unmatched(self._codec.labels(block_number, block, unmatched_rows), state)

        latest_event_time = times[-1] + int(early_limits.max())  # that any of these labels could belong to
        if state.closed < len(times):
            edits.timers["retiring", block_number] = times[state.closed] + waits_for
        elif watermark < latest_event_time + rules.held_for:
            edits.timers["retiring", block_number] = latest_event_time + rules.held_for
        else:
            edits.retired_blocks.append(block_number)
            edits.labels_dropped_until = max(edits.labels_dropped_until, latest_event_time)

    def _mark_unmatched(self, labels: list[HeldLabel], state: BlockState) -> None:
        """Reports labels that found no event, unless `hold` may be the reason."""
        would_be_held = self._packer.surely_held([label.key for label in labels])
        label_counts = self.edits.label_counts
        for label, is_unmatched in zip(labels, would_be_held, strict=True):
            outcome = Outcome(UNMATCHED if is_unmatched else NOT_HELD)
            state.outcomes[label.row] = outcome
            label_counts[WAITING] -= 1
            label_counts[outcome.state] += 1
            if is_unmatched:
                row = UnmatchedRow(label.key, self._packer.name, label.value, iso(label.time), Raw(label.payload))
                self.unmatched.append(row)

    # Rows

    def _is_unbiased(self, event: HeldEvent, state: BlockState) -> bool:
        """Returns whether samples and models may take the event's row.

        With a default, positives come early, and negatives come a window later or never. So only the windows that
        are closed and covered are an unbiased sample.
        """
        return self._rules.default is None or (event.row < state.closed and event.row not in state.labelled_uncovered)

    def _row(self, event: HeldEvent, outcome: Outcome) -> LabelledRow:
        return LabelledRow(
            id=event.id,
            time=iso(event.time),
            task=self._packer.name,
            label=outcome.label,
            state=outcome.state,
            revision=outcome.revision,
            label_time=iso(outcome.label_time),
            source=FEEDBACK,
            history=[(iso(time), label) for time, label in outcome.history] if outcome.history else UNSET,
            probability=event.probability,
            event=Raw(event.payload),
        )


def _needs_row_with_shared_keys(
    event: HeldEvent, state: BlockState, before: Outcome, after: Outcome, is_retiring: bool
) -> bool:
    """Returns whether an event needs a row now, and keeps `state.unwritten` up to date.

    With a shared key, each label reaches many events. So a label that changes no decision gives no row at once: all
    such labels are written in one row, when the event's block is dropped.
    """
    if before != after:
        state.unwritten.add(event.row)
    needs_row = event.row in state.unwritten and (is_retiring or before.decision() != after.decision())
    if needs_row:
        state.unwritten.remove(event.row)
    return needs_row
