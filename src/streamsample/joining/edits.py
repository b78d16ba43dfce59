"""What one match step changes in a join's state. The stored state stays as it was until the caller saves these."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from streamsample.joining.blocks import MAX_ROWS, BlockState, HeldEvent
from streamsample.joining.timers import Timer


class Edits:
    """The block states, timers and counts that a step has changed so far."""

    def __init__(self, stored_states: Mapping[int, BlockState], labels_dropped_until: int) -> None:
        self.block_states = _CopyOnAccess(stored_states)
        # The new due time of each timer that has fired or been set, by its kind and block. None deletes the timer.
        self.timers: dict[tuple[Timer, int], int | None] = {}
        self.retired_blocks: list[int] = []  # the numbers of the blocks to drop
        # An event up to this time may have had a label that is no longer held.
        self.labels_dropped_until = labels_dropped_until
        # By how much the number of records in each state changes.
        self.event_counts: dict[str, int] = defaultdict(int)
        self.label_counts: dict[str, int] = defaultdict(int)
        # The events whose outcome may have changed, by address. The step ends by making rows of those that did.
        self.touched_events: dict[int, HeldEvent] = {}

    def touch(self, events: Iterable[HeldEvent]) -> None:
        """Notes that these events' outcomes may have changed."""
        self.touched_events |= {event.block_number * MAX_ROWS + event.row: event for event in events}


class _CopyOnAccess(dict[int, BlockState]):
    """Block states by block number. Each is copied from the stored one when it is first asked for."""

    def __init__(self, stored_states: Mapping[int, BlockState]) -> None:
        self._stored_states = stored_states

    def __missing__(self, block_number: int) -> BlockState:
        stored = self._stored_states.get(block_number)
        if stored is None:
            state = BlockState()
        else:
            state = BlockState(
                stored.closed, stored.outcomes.copy(), stored.labelled_uncovered.copy(), stored.unwritten.copy()
            )
        self[block_number] = state
        return state
