"""Tells a source topic from an earlier one of the same name. core/offsets.py says what an epoch is for."""

import logging
from collections.abc import Iterable

from streamsample.core.offsets import EPOCH_SPAN
from streamsample.core.rows import encode_rows
from streamsample.errors import ServerError
from streamsample.labelling.journal import TopicEpoch
from streamsample.services.history import History
from streamsample.services.session import Session
from streamsample.store import topics, workers
from streamsample.store.checkpoints import Checkpoint, read_checkpoints
from streamsample.transport.kafka.client import Client
from streamsample.transport.kafka.source import Epoch, existing_topic

log = logging.getLogger(__name__)


def open_epoch(session: Session, history: History, topic: str, checkpoints: Iterable[Checkpoint]) -> Epoch:
    """Returns the topic's current epoch, and stores it if it is new. The journal gets it too, as Redis may be lost."""
    assert session.kafka
    stored = topics.source_epochs(session.store).get(topic)
    known = max(filter(None, [stored, history.epochs.get(topic)]), key=lambda entry: entry.number, default=None)
    current = _current_epoch(session.kafka, known or TopicEpoch(topic, None, 0), checkpoints)
    if current != history.epochs.get(topic):
        session.output.write("journal", encode_rows([current]))
    topics.save_source_epoch(session.store, current)
    return Epoch(current.topic_id, current.number * EPOCH_SPAN)


def look_up_ends(session: Session) -> None:
    """Asks Kafka where the source topics end, if no worker is running to do so. Its failure is only logged."""
    kafka = session.kafka
    if not kafka or workers.running(session.store):
        return
    epochs = topics.source_epochs(session.store)
    try:
        for name, source in session.config.sources().items():
            if known := epochs.get(source.topic or ""):
                current = _current_epoch(kafka, known, [Checkpoint(name, session.store.home)])
                start = current.number * EPOCH_SPAN
                ends = kafka.stable_ends(kafka.describe(known.id).partitions)
                topics.save_end_offsets(session.store, {partition: start + end for partition, end in ends.items()})
    except ServerError as error:
        log.warning("the lag is as a worker last saw it: %s", error)


def _current_epoch(kafka: Client, known: TopicEpoch, checkpoints: Iterable[Checkpoint]) -> TopicEpoch:
    topic_id = existing_topic(kafka, known.id).id
    if topic_id and known.topic_id:
        is_recreated = topic_id != known.topic_id
    else:
        is_recreated = _was_read_past_its_end(kafka, known, checkpoints)
    return TopicEpoch(known.id, topic_id, known.number + 1 if is_recreated else known.number)


def _was_read_past_its_end(kafka: Client, known: TopicEpoch, checkpoints: Iterable[Checkpoint]) -> bool:
    """Tells whether a checkpoint lies beyond the topic's end. Without topic ids, only that shows a recreated topic."""
    stored = read_checkpoints(checkpoints)  # before the ends, since other workers may be reading on
    ends = {partition.number: end for partition, end in kafka.ends(kafka.describe(known.id).partitions).items()}
    return any(
        (position.offset or 0) > known.number * EPOCH_SPAN + ends.get(number, 0)
        for positions in stored.values()
        for number, position in positions.items()
    )
