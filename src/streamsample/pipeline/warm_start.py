"""Teaches a model the rows of a labelled file, before it sees any traffic."""

import random

from streamsample.config.pipeline import Config
from streamsample.errors import InputError, RecordError
from streamsample.learning.learner import Learner
from streamsample.learning.memory import CAPACITY
from streamsample.records import fields
from streamsample.records.rows import SPLIT, TEST, VALIDATION
from streamsample.records.values import Record, is_blank
from streamsample.transport.files.csv_rows import Columns
from streamsample.transport.files.tables import read_records


def start_warm(learner: Learner, config: Config, name: str) -> None:
    """The rows are events with a label, or what `export` writes. Of a large file, a random part is enough."""
    task, events, rng = config.tasks[name], config.events, random.Random(config.seed)
    path, kept = config.resolve(task.warm_start or ""), list[Record]()
    rows = read_records(path, Columns([task.warm_label], events.features, events.categorical))
    rows = (row for row in rows if row.get(SPLIT) not in (VALIDATION, TEST))
    for seen, row in enumerate(row for row in rows if not is_blank(fields.lookup(row, task.warm_label))):
        if (place := seen if seen < CAPACITY else rng.randrange(seen + 1)) < CAPACITY:
            kept[place : place + 1] = [row]
    rng.shuffle(kept)
    records = [_event(row, events.features) for row in kept]
    if not any(fields.lookup(record, field) is not None for record in records for field in events.features):
        raise InputError(f"{path}: no row has both {task.warm_label} and any of {', '.join(events.features)}")
    for record in records:
        for field in events.drop:
            fields.remove(record, field)
    try:
        learner.learn(records, fields.column(kept, task.warm_label), source="warm_start")
    except RecordError as error:
        raise InputError(f"{path}: {error}") from None


def _event(row: Record, features: list[str]) -> Record:
    """A table spreads an object over dotted columns; each feature is put together again."""
    flat = {key.removeprefix("event."): value for key, value in fields.flattened(row).items()}
    event: Record = {}
    for field in features:
        inner = {key.removeprefix(f"{field}."): value for key, value in flat.items() if key.startswith(f"{field}.")}
        event[field] = inner or flat.get(field)
    return event
