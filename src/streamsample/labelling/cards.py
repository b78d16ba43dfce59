"""What an annotator is shown of an item."""

from typing import Any

from msgspec import Struct

from streamsample.config.pipeline import Config
from streamsample.core import fields
from streamsample.core.rows import QueueRow
from streamsample.core.values import Label, Record, finite, loads
from streamsample.decoding.production import production_predictions, production_scores


class Guess(Struct):
    by: str  # "production", or the version of streamsample's model
    label: Label
    confidence: float | None


def shown_fields(config: Config, item: QueueRow) -> dict[str, Any]:
    """By name, in order. Unless `show` names them, the fields that give a guess or the label away are left out."""
    task, queue, event = config.tasks[item.task], config.queue(item.task), _masked(config, item)
    if queue.show:
        return {name: fields.lookup(event, name) for name in dict.fromkeys(queue.show + queue.images)}
    images = {name: fields.lookup(event, name) for name in queue.images}
    telling = task.production_fields()
    if task.feedback and task.feedback.shares_source(config.events):
        telling += {*task.feedback.fields()} - {*config.events.fields(), *task.feedback.on}
    for name in telling + queue.images:
        fields.remove(event, name)
    return images | {name: value for name, value in event.items() if value != {}}


def guesses(config: Config, item: QueueRow) -> list[Guess]:
    task, events = config.tasks[item.task], [_masked(config, item)]
    found = []
    if (predicted := finite(production_predictions(task, events)[0])) is not None:
        label = task.classes[int(predicted)] if task.classes else predicted
        found.append(Guess("production", label, finite(production_scores(task, events)[0][0])))
    if item.guess is not None:
        found.append(Guess(item.model_version, item.guess, item.confidence))
    return found


def _masked(config: Config, item: QueueRow) -> Record:
    event: Record = loads(item.event)
    for name in config.hidden_fields():
        fields.remove(event, name)
    return event
