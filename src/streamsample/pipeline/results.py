"""Reads what the pipeline has made: samples, open items and labelled rows."""

from collections.abc import Iterator

import msgspec

from streamsample.pipeline.desk import Desk
from streamsample.pipeline.samples import StoredSample
from streamsample.pipeline.session import Session
from streamsample.pipeline.teaching import Teacher
from streamsample.records import times
from streamsample.records.rows import (
    DEFAULTED,
    WITHDRAWN,
    Channel,
    LabelledRow,
    QueueRow,
    SampleRow,
    in_time_order,
    keep_latest,
)
from streamsample.sampling import rows as sample_rows
from streamsample.sampling.design import Design
from streamsample.store import outbox


def open_desk(session: Session, task: str) -> Desk:
    """Up to date with the journal, even if no worker is running."""
    config, store = session.config, session.store
    config.task(task)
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
        return sample_rows.read(design, StoredSample(session.store, design).parts(), since, until, merge)
    latest: dict[object, SampleRow] = {}
    for row in map(msgspec.json.Decoder(SampleRow).decode, written(session, "samples")):
        if row.sample == name:
            keep_latest(latest, (row.id, row.source), row)
    standing = (row for row in latest.values() if row.state != WITHDRAWN)
    return in_time_order(row for row in standing if times.is_between(times.from_iso(row.time), since, until))


def open_items(session: Session, task: str) -> list[QueueRow]:
    return list(open_desk(session, task).queue.open_items())


def export(session: Session, task: str, source: str | None = None) -> list[LabelledRow]:
    """One row per event, in time order. Between sources the later label stands, and a default always yields."""
    if session.config.task(task).queue:
        open_desk(session, task)
    latest: dict[tuple[str, str], LabelledRow] = {}
    for row in map(msgspec.json.Decoder(LabelledRow).decode, written(session, "labelled")):
        if row.task == task and source in (None, row.source):
            keep_latest(latest, (row.id, row.source), row)
    events: dict[str, LabelledRow] = {}
    for row in latest.values():
        if row.state != WITHDRAWN and (other := events.setdefault(row.id, row)) is not row:
            events[row.id] = max(row, other, key=lambda one: (one.state != DEFAULTED, one.label_time))
            # It would have been here by the likelier route alone.
            events[row.id].probability = max(row.probability or 0, other.probability or 0)
    return in_time_order(events.values())
