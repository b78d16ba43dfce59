"""Trains a task's model on a labelled file, before it sees any traffic."""

import logging
import random
from collections.abc import Iterable, Iterator
from pathlib import Path

from streamsample.config.pipeline import Config
from streamsample.config.sources import Events
from streamsample.config.tasks import Task
from streamsample.core import fields
from streamsample.core.rows import SPLIT, TEST, VALIDATION
from streamsample.core.values import Label, Record, for_message
from streamsample.errors import InputError
from streamsample.formats.csv_rows import WantedColumns
from streamsample.formats.labelled_rows import LabelColumn
from streamsample.formats.reading import read_records, row_name
from streamsample.learning.learner import Learner
from streamsample.learning.memory import CAPACITY

log = logging.getLogger(__name__)

Example = tuple[Record, Label]


def warm_start(learner: Learner, config: Config, task_name: str) -> None:
    """Trains the learner on the task's `warm_start` file, whose rows are labelled events or what `export` writes.

    Of a file with more rows than the learner keeps, a uniform sample is used.
    """
    task = config.tasks[task_name]
    features = config.events.features
    path = config.resolve(task.warm_start or "")
    examples = _shuffled_sample(_read_examples(path, task, config.events), CAPACITY, random.Random(config.seed))
    events = [_as_event(row, features) for row, _ in examples]
    if not any(fields.lookup(event, field) is not None for event in events for field in features):
        raise InputError(f"{path}: no row has both {task.warm_label} and any of {', '.join(features)}")
    for event in events:
        for field in config.events.drop:
            fields.remove(event, field)
    learner.learn(events, [label for _, label in examples], source="warm_start")


def _shuffled_sample(examples: Iterable[Example], size: int, rng: random.Random) -> list[Example]:
    """Returns up to `size` of the examples in random order, by reservoir sampling (Algorithm R)."""
    reservoir: list[Example] = []
    for index, example in enumerate(examples):
        if index < size:
            reservoir.append(example)
            continue
        slot = rng.randrange(index + 1)
        if slot < size:
            reservoir[slot] = example
    rng.shuffle(reservoir)
    return reservoir


def _read_examples(path: Path, task: Task, events: Events) -> Iterator[Example]:
    """Yields the labelled rows that are not held out. Raises at the file's end if a feature was in no row."""
    # An export has no column for a feature that the config drops.
    unseen_features = [
        field for field in events.features if not any(fields.is_within(field, dropped) for dropped in events.drop)
    ]
    na_count = 0
    records = read_records(path, WantedColumns([task.warm_label], events.features, events.categorical))
    for row in LabelColumn(task.warm_label, task.classes).read(records):
        unseen_features = [field for field in unseen_features if not _has_field(row.record, field)]
        if row.record.get(SPLIT) in (VALIDATION, TEST):
            continue
        if row.error:
            raise InputError(f"{path}, {row_name(row.number)}: {row.error}")
        if row.is_na:
            na_count += 1
        if row.label is not None:
            yield row.record, row.label
    if unseen_features:
        names = ", ".join(map(for_message, unseen_features))
        raise InputError(f"{path}: it has no column for {names}, which events.features names")
    if na_count:
        log.warning("%s: a word such as NA is taken for no label (%d of the rows)", path, na_count)


def _has_field(row: Record, field: str) -> bool:
    return any(fields.is_within(name, field) for name in _flat_event(row))


def _flat_event(row: Record) -> Record:
    """Returns the row with dotted names, and without the `event.` that an export puts before the event's fields."""
    return {name.removeprefix("event."): value for name, value in fields.flattened(row).items()}


def _as_event(row: Record, features: list[str]) -> Record:
    """Returns the row's features as an event has them. An object that was spread over columns is put together again."""
    columns = _flat_event(row)
    event: Record = {}
    for field in features:
        prefix = f"{field}."
        members = {name.removeprefix(prefix): value for name, value in columns.items() if name.startswith(prefix)}
        event[field] = members or columns.get(field)
    return event
