"""Reads what the pipeline has made: samples and open items."""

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
    decoded,
    in_time_order,
    keep_latest,
)
from streamsample.core.values import loads
from streamsample.core.watermarks import NEVER, source_watermark
from streamsample.joining.rules import Rules
from streamsample.labelling.votes import reconsidered
from streamsample.sampling import rows as sample_rows
from streamsample.sampling.design import Design
from streamsample.services.publishing import LabelPublisher
from streamsample.services.queue.manager import QueueManager
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store import outbox, stages
from streamsample.store.checkpoints import Checkpoint

WithEvent = TypeVar("WithEvent", LabelledRow, QueueRow, SampleRow)


def open_queue(session: Session, task: str) -> QueueManager:
    """Up to date with the journal, even if no worker is running."""
    config, store = session.config, session.store
    config.queue(task)
    queue_manager = QueueManager(config, task, store, session.output, LabelPublisher(config, task, store))
    queue_manager.follow_journal()
    queue_manager.queue.expire(session.clock())
    return queue_manager


def flush(session: Session) -> None:
    """Write out the rows that a stopped worker, or this command, has left in the outbox."""
    for shard in session.store.shards:
        outbox.drain_all(shard, session.output.write)


def written(session: Session, channel: Channel) -> Iterator[bytes]:
    flush(session)
    return session.output.read(channel)


def sample(
    session: Session, name: str, since: int | None = None, until: int | None = None, merge: bool = False
) -> list[SampleRow]:
    design = Design(name, session.config.sample(name), session.config.seed)
    if design.settings.rate is None:
        rows = sample_rows.read(design, StoredSample(session.store, design).parts(since, until), since, until, merge)
    else:
        own = (row for row in decoded(written(session, "samples"), SampleRow) if row.sample == name)
        rows = standing(own, session.store.generation(stages.sample(name)))
        rows = in_time_order(row for row in rows if times.is_between(times.from_iso(row.time), since, until))
    if design.settings.of:
        rows = reconsidered(session.config.tasks[design.settings.of], rows)
    return without(session.config.events.drop, rows)


def open_items(session: Session, task: str, limit: int | None = None) -> list[QueueRow]:
    """They are on their way to annotators, so masked fields are left out."""
    return without(session.config.hidden_fields(), open_queue(session, task).queue.open_items(limit))


def labels_complete_until(session: Session, task: str, newest_default: int) -> int:
    """The time up to which a task's natural labels have all come. A default shows it even if Redis has been wiped."""
    rules = Rules(session.config.tasks[task], session.config.feedbacks()[task])
    checkpoints = [Checkpoint(stages.join_labels(task), shard) for shard in session.store.shards]
    declared = (int(checkpoint.notes().get("complete_until", NEVER)) for checkpoint in checkpoints)
    return max(source_watermark(checkpoints[0].read().values()) - rules.grace, newest_default + rules.window, *declared)


def standing(rows: Iterable[SampleRow], generation: int) -> list[SampleRow]:
    """Of a fixed-rate sample: the latest row per id and source, since its last reset."""
    latest: dict[tuple[int, str, object], SampleRow] = {}
    for row in rows:
        keep_latest(latest, (row.generation or 0, row.id, row.source), row)
    current = max([generation, *(key[0] for key in latest)])
    return [row for (own, *_), row in latest.items() if row.state != WITHDRAWN and own == current]


def without(hidden: Sequence[str], rows: list[WithEvent]) -> list[WithEvent]:
    """Removes fields from the rows' events. Rows from before a field was added to `drop` still have it."""
    for row in rows if hidden else ():
        event = loads(row.event)
        if sum(fields.remove(event, field) for field in hidden):
            row.event = msgspec.Raw(msgspec.json.encode(event))
    return rows
