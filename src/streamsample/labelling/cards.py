"""What an annotator is shown of an item."""

from typing import Any

from msgspec import Struct

from streamsample.config.pipeline import Config
from streamsample.core import fields
from streamsample.core.rows import QueueRow
from streamsample.core.values import Label, Record, finite_or_none, loads
from streamsample.decoding.production import production_predictions, production_scores


class Guess(Struct):
    by: str  # "production", or the version of streamsample's model
    label: Label
    confidence: float | None


def shown_fields(config: Config, item: QueueRow) -> dict[str, Any]:
    """Returns the fields to show, in order. Unless `show` names them, any that would reveal a label are left out."""
    task = config.tasks[item.task]
    queue = config.queue(item.task)
    event = _masked_event(config, item)
    if queue.show:
        return {name: fields.lookup(event, name) for name in dict.fromkeys(queue.show + queue.images)}
    images = {name: fields.lookup(event, name) for name in queue.images}
    revealing = task.production_fields()
    if task.feedback and task.feedback.shares_source(config.events):
        revealing += {*task.feedback.fields()} - {*config.events.fields(), *task.feedback.on}
    for name in revealing + queue.images:
        fields.remove(event, name)
    return images | {name: value for name, value in event.items() if value != {}}


def guesses(config: Config, item: QueueRow) -> list[Guess]:
    """Returns what production and streamsample's model predicted for the item, where they did."""
    task = config.tasks[item.task]
    events = [_masked_event(config, item)]
    predictions = []
    predicted = finite_or_none(production_predictions(task, events)[0])
    if predicted is not None:
        label = task.classes[int(predicted)] if task.classes else predicted
        confidence, _ = production_scores(task, events)
        predictions.append(Guess("production", label, finite_or_none(confidence[0])))
    if item.guess is not None:
        predictions.append(Guess(item.model_version, item.guess, item.confidence))
    return predictions


def _masked_event(config: Config, item: QueueRow) -> Record:
    event: Record = loads(item.event)
    for name in config.hidden_fields():
        fields.remove(event, name)
    return event
