"""Reads what the pipeline has made: samples, open items and labelled rows."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from streamsample.labelling.journal import JournalEntry, Pick
from streamsample.labelling.votes import reconsidered
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.samples import StoredSample
from streamsample.pipeline.session import Session
from streamsample.pipeline.teaching import Teacher
from streamsample.records import fields, times
from streamsample.records.parsing import loads
from streamsample.records.rows import (
    ANSWER,
    DEFAULTED,
    WITHDRAWN,
    Channel,
    LabelledRow,
    QueueRow,
    Row,
    SampleRow,
    decoded,
    in_time_order,
    keep_latest,
)
from streamsample.sampling import rows as sample_rows
from streamsample.sampling.design import Design
from streamsample.store import outbox

WithEvent = TypeVar("WithEvent", LabelledRow, QueueRow, SampleRow)


def open_desk(session: Session, task: str) -> Desk:
    """Up to date with the journal, even if no worker is running."""
    config, store = session.config, session.store
    config.queue(task)
    desk = Desk(config, task, store, session.output, Teacher(config, task, store))
    desk.follow_journal()
    desk.queue.expire(times.now())
    return desk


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
        rows = standing(own, session.store.generation(f"sample:{name}"))
        rows = in_time_order(row for row in rows if times.is_between(times.from_iso(row.time), since, until))
    if design.settings.of:
        rows = reconsidered(session.config.tasks[design.settings.of], rows)
    return without(session.config.events.drop, rows)


def open_items(session: Session, task: str, limit: int | None = None) -> list[QueueRow]:
    """They are on their way to annotators, so masked fields are left out."""
    return without(session.config.hidden_fields(), open_desk(session, task).queue.open_items(limit))


def export(session: Session, task: str, source: str | None = None) -> list[LabelledRow]:
    """One row per event, in time order. Between sources the later label stands, and a default always yields.

    The source "queue" is the rounds' picks, whether a person or a natural label answered them.
    """
    if session.config.task(task).queue:
        open_desk(session, task)
    own = (row for row in decoded(written(session, "labelled"), LabelledRow) if row.task == task)
    events: dict[str, LabelledRow] = {}
    for row in reconsidered(session.config.tasks[task], standing(own, session.store.generation(f"task:{task}"))):
        if source in (None, "queue", row.source) and (other := events.setdefault(row.id, row)) is not row:
            events[row.id] = max(row, other, key=lambda one: (one.state != DEFAULTED, one.label_time))
            # It would have been here by the likelier route alone.
            events[row.id].probability = max(row.probability or 0, other.probability or 0)
    if source == "queue":
        entries = decoded(session.output.read("journal"), JournalEntry)
        picks = {e.id: e.item.probability for e in entries if isinstance(e, Pick) and e.item.task == task}
        answered = (row for row in events.values() if row.id in picks and row.state != DEFAULTED)
        events = {row.id: replace(row, probability=picks[row.id]) for row in answered}
    return without(session.config.events.drop, in_time_order(events.values()))


def standing(rows: Iterable[Row], generation: int) -> list[Row]:
    """The latest row per id and source. People's answers outlive a reset; other rows do not."""
    latest: dict[tuple[int, str, object], Row] = {}
    for row in rows:
        keep_latest(latest, (row.generation or 0, row.id, row.source), row)
    current = max([generation, *(key[0] for key in latest)])
    return [
        row
        for (own, *_), row in latest.items()
        if row.state != WITHDRAWN and (own == current or (isinstance(row, LabelledRow) and row.source == ANSWER))
    ]


def without(hidden: Sequence[str], rows: list[WithEvent]) -> list[WithEvent]:
    """Removes fields from the rows' events. Rows from before a field was added to `drop` still have it."""
    for row in rows if hidden else ():
        event = loads(row.event)
        if sum(fields.remove(event, field) for field in hidden):
            row.event = msgspec.Raw(msgspec.json.encode(event))
    return rows
