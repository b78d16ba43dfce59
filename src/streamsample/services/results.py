"""Reads what the pipeline has made: samples, open items and output rows. No worker needs to be running."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec

from streamsample.core import fields, times
from streamsample.core.rows import (
    WITHDRAWN,
    Channel,
    LabelledRow,
    QueueRow,
    SampleRow,
    decode_rows,
    in_time_order,
    keep_latest,
)
from streamsample.core.values import loads
from streamsample.core.watermarks import NEVER, source_watermark
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import with_consensus
from streamsample.sampling import rows as sample_rows
from streamsample.sampling.design import Design
from streamsample.services.flushing import drain_outboxes, publish_answers
from streamsample.services.queue.follower import JournalFollower
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint
from streamsample.store.queues import QueueStore

WithEvent = TypeVar("WithEvent", LabelledRow, QueueRow, SampleRow)


def open_queue(session: Session, task: str) -> QueueStore:
    """Returns a task's queue, after bringing it up to date with the journal."""
    follower = JournalFollower(session, task)
    follower.refresh()
    return follower.queue


def written(session: Session, channel: Channel) -> Iterator[bytes]:
    """Returns every row of an output channel so far, as JSON."""
    drain_outboxes(session)
    return session.output.read(channel)


def sample(
    session: Session, name: str, since: int | None = None, until: int | None = None, merge: bool = False
) -> list[SampleRow]:
    """Returns a sample's rows between two times. With `merge`, its time windows become one sample."""
    settings = session.config.sample(name)
    design = Design(name, settings, session.config.seed)
    publish_answers(session)
    if settings.rate is None:
        rows = sample_rows.read(design, StoredSample(session.store, design).parts(since, until), since, until, merge)
    else:
        all_rows = (row for row in decode_rows(written(session, "samples"), SampleRow) if row.sample == name)
        rows = current_rows(all_rows, session.store.generation(stages.sample(name)))
        rows = in_time_order(row for row in rows if times.is_between(times.from_iso(row.time), since, until))
    if settings.of:
        rows = with_consensus(session.config.tasks[settings.of], rows)
    return without_fields(session.config.events.drop, rows)


def open_items(session: Session, task: str, limit: int | None = None) -> list[QueueRow]:
    """Returns the items that wait for an answer. They are for annotators, so masked fields are left out."""
    return without_fields(session.config.hidden_fields(), open_queue(session, task).open_items(limit))


def labels_complete_until(session: Session, task: str, newest_default: int) -> int:
    """Returns the time up to which a task's natural labels have all come.

    The time of the newest defaulted event shows that too, even if Redis has been wiped.
    """
    rules = Rules(session.config.tasks[task], session.config.feedbacks()[task])
    checkpoints = [Checkpoint(stages.join_labels(task), shard) for shard in session.store.shards]
    watermark = source_watermark(checkpoints[0].read().values())
    declared = (int(checkpoint.notes().get("complete_until", NEVER)) for checkpoint in checkpoints)
    return max(watermark - rules.grace, newest_default + rules.window, *declared)


def current_rows(rows: Iterable[SampleRow], generation: int) -> list[SampleRow]:
    """Returns a fixed-rate sample from its rows in the output: the latest per id and source, since its last reset."""
    latest: dict[tuple[int, str, object], SampleRow] = {}
    for row in rows:
        keep_latest(latest, (row.generation or 0, row.id, row.source), row)
        generation = max(generation, row.generation or 0)
    return [row for row in latest.values() if row.state != WITHDRAWN and (row.generation or 0) == generation]


def without_fields(names: Sequence[str], rows: list[WithEvent]) -> list[WithEvent]:
    """Removes fields from the rows' events, in place. Rows from before a field was added to `drop` still have it."""
    if not names:
        return rows
    for row in rows:
        event = loads(row.event)
        removed = [name for name in names if fields.remove(event, name)]
        if removed:
            row.event = msgspec.Raw(msgspec.json.encode(event))
    return rows
