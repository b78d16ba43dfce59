"""Teaches a model the rows of a labelled file, before it sees any traffic."""

import logging
import random
from collections.abc import Iterator
from pathlib import Path

from streamsample.config.pipeline import Config
from streamsample.config.sources import Events
from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.labels import LabelReader, spelling
from streamsample.core.rows import SPLIT, TEST, VALIDATION
from streamsample.core.values import Label, Record, is_blank, shown
from streamsample.errors import InputError, RecordError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_table import no_label_words, row_name
from streamsample.formats.reading import read_records
from streamsample.learning.learner import Learner
from streamsample.learning.memory import CAPACITY

log = logging.getLogger(__name__)


def warm_start(learner: Learner, config: Config, name: str) -> None:
    """The rows are events with a label, or what `export` writes. Of a large file, a random part is enough."""
    task, events, rng = config.tasks[name], config.events, random.Random(config.seed)
    path, kept = config.resolve(task.warm_start or ""), list[tuple[Record, Label]]()
    for seen, lesson in enumerate(_lessons(path, task, events)):
        if (place := seen if seen < CAPACITY else rng.randrange(seen + 1)) < CAPACITY:
            kept[place : place + 1] = [lesson]
    rng.shuffle(kept)
    records = [_event(row, events.features) for row, _ in kept]
    if not any(fields.lookup(record, field) is not None for record in records for field in events.features):
        raise InputError(f"{path}: no row has both {task.warm_label} and any of {', '.join(events.features)}")
    for record in records:
        for field in events.drop:
            fields.remove(record, field)
    learner.learn(records, [label for _, label in kept], source="warm_start")


def _lessons(path: Path, task: Task, events: Events) -> Iterator[tuple[Record, Label]]:
    """The labelled rows that are not held out. A file that lacks a feature is refused at its end."""
    read, words, unlabelled = LabelReader(task.classes), no_label_words(task.classes), 0
    # An export has no column for what the config drops.
    absent = [field for field in events.features if not any(fields.is_within(field, own) for own in events.drop)]
    for place, row in enumerate(
        read_records(path, WantedColumns([task.warm_label], events.features, events.categorical))
    ):
        absent = [field for field in absent if not any(fields.is_within(name, field) for name in _flat(row))]
        if row.get(SPLIT) in (VALIDATION, TEST) or is_blank(given := fields.lookup(row, task.warm_label)):
            continue
        if spelling(given) in words:
            unlabelled += 1
            continue
        try:
            yield row, read(given)
        except RecordError as error:
            raise InputError(f"{path}, {row_name(place)}: {task.warm_label} = {shown(given)} {error}") from None
    if absent:
        raise InputError(f"{path}: it has no column for {', '.join(map(shown, absent))}, which events.features names")
    if unlabelled:
        log.warning("%s: a word such as NA is taken for no label (%d of the rows)", path, unlabelled)


def _flat(row: Record) -> Record:
    return {key.removeprefix("event."): value for key, value in fields.flattened(row).items()}


def _event(row: Record, features: list[str]) -> Record:
    """A table spreads an object over dotted columns; each feature is put together again."""
    flat, event = _flat(row), Record()
    for field in features:
        inner = {key.removeprefix(f"{field}."): value for key, value in flat.items() if key.startswith(f"{field}.")}
        event[field] = inner or flat.get(field)
    return event
