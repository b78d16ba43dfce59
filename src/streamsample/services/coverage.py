"""Which of a task's natural labels are a fair sample of its traffic, and so may carry weight.

Positives come early, and defaults only when a covered window closes. So a row counts only if its window was covered
from its start and has closed, and if the output still has every row of its time.
"""

from dataclasses import dataclass

import msgspec
import numpy as np

from streamsample.core import watermarks
from streamsample.core.rows import encode_rows
from streamsample.core.times import HOUR
from streamsample.core.values import Ints, Mask
from streamsample.core.watermarks import FOREVER, NEVER
from streamsample.joining.coverage import Span, clipped, label_coverage
from streamsample.joining.packing import Packer
from streamsample.labelling.journal import CoveredWindows, JournalEntry, Start
from streamsample.services.flushing import drain_outboxes
from streamsample.services.session import Session
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.joins import JoinShard
from streamsample.store.shards import Commit

_JOURNAL_EVERY = HOUR  # of event time


@dataclass(frozen=True, slots=True)
class Windows:
    """Which events' feedback windows were covered by the label source, and which have closed, by event time."""

    covered: list[Span]
    closed_until: int  # the windows of events up to this time have all closed

    def are_covered(self, times: Ints) -> Mask:
        is_covered = np.zeros(len(times), np.bool_)
        for first, last in self.covered:
            is_covered |= (times >= first) & (times <= last)
        return is_covered

    def are_open(self, times: Ints) -> Mask:
        return times > self.closed_until


class CoverageHistory:
    """What the journal says of a task's covered windows. It outlives Redis, as the rows in the output do."""

    def __init__(self, task: str, generation: int) -> None:
        self._task = task
        self._generation = generation
        self._latest: list[Span] | None = None
        self.before_rebuilds: list[Span] = []
        self.was_rebuilt = False

    def add(self, entry: JournalEntry) -> None:
        if isinstance(entry, CoveredWindows) and entry.id == self._task and entry.generation >= self._generation:
            if entry.generation > self._generation:  # a reset that Redis has lost
                self._generation = entry.generation
                self.before_rebuilds = []
            self._latest = clipped(entry.spans, entry.events_since if self.was_rebuilt else NEVER)
        elif isinstance(entry, Start) and entry.is_rebuild:
            self.before_rebuilds += self._latest or []
            self._latest = None
            self.was_rebuilt = True

    def last_known(self) -> list[Span]:
        return self.before_rebuilds + (self._latest or [])


def windows(session: Session, task: str, history: CoverageHistory) -> Windows:
    """Returns a task's covered and closed windows. Call it before reading the rows, so that each window has its row."""
    if session.store.is_initialised():
        current, events_since = _stored_windows(session, task)
        closed_until = max([current.closed_until, *(last for _, last in history.before_rebuilds)])
        is_catching_up = closed_until > current.closed_until
        # After a rebuild, the events that the source no longer had may have a positive from before, but no default.
        since = events_since if history.was_rebuilt else NEVER
        until = current.closed_until if is_catching_up else FOREVER
        covered = history.before_rebuilds + clipped(current.covered, since, until)
    else:
        covered = history.last_known()
        closed_until = max((last for _, last in covered), default=NEVER)
    # A row is written no earlier than its event's time, and a positive long before the defaults beside it.
    expired = session.output.deleted_before("labelled")
    declared = session.config.feedbacks()[task].since
    return Windows(clipped(covered, max(expired or NEVER, declared or NEVER)), closed_until)


def _stored_windows(session: Session, task: str) -> tuple[Windows, int]:
    """Returns the windows that Redis knows of, and the time from which it has read every event."""
    config = session.config
    packer = Packer(task, config.tasks[task], config.feedbacks()[task], config.seed)
    shards = [JoinShard(shard, packer) for shard in session.store.shards]
    events = [position for shard in shards for position in shard.events.read().values()]
    labels = [position for shard in shards for position in shard.labels.read().values()]
    closed_until = min(watermarks.source_watermark(events), *(shard.closed_until() for shard in shards))
    covered = label_coverage(packer.rules, events, labels).spans()
    return Windows(covered, closed_until), watermarks.complete_since(events)


def journal_coverage(session: Session, task: str) -> None:
    """Appends the task's covered and closed windows to the journal, if they have changed or grown by an hour."""
    store = session.store
    labels = Checkpoint(stages.join_labels(task), store.home)
    journalled = labels.notes().get("journalled_coverage")
    current, events_since = _stored_windows(session, task)
    spans = clipped(current.covered, until=current.closed_until)
    if journalled and _differ_little(msgspec.json.decode(journalled, type=list[Span]), spans):
        return
    drain_outboxes(session)  # the journal must not speak of rows that Redis could still lose
    entry = CoveredWindows(task, store.generation(stages.task(task)), spans, events_since)
    session.output.write("journal", encode_rows([entry]))
    commit = Commit(store.home)
    labels.note(commit, {"journalled_coverage": msgspec.json.encode(spans)})
    commit.apply()


def _differ_little(old: list[Span], new: list[Span]) -> bool:
    """Tells whether two lists of spans differ only in how far the last span reaches, and by little."""
    if not old or not new:
        return old == new
    return clipped(new, until=old[-1][1]) == old and new[-1][1] - old[-1][1] < _JOURNAL_EVERY
