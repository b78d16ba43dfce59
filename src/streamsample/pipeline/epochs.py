"""Tells a source topic from an earlier one of the same name. records/offsets.py says what an epoch is for."""

import logging
from collections.abc import Iterable

from streamsample.errors import ServerError
from streamsample.labelling.journal import TopicEpoch
from streamsample.pipeline.history import History
from streamsample.pipeline.session import Session
from streamsample.records.offsets import EPOCH_SPAN
from streamsample.records.rows import lines
from streamsample.store import topics, workers
from streamsample.store.positions import Track, read_tracks
from streamsample.transport.topics.client import Client
from streamsample.transport.topics.source import Epoch, existing_topic

log = logging.getLogger(__name__)


def open_epoch(session: Session, history: History, topic: str, tracks: Iterable[Track]) -> Epoch:
    """The topic's current epoch, which is stored if it is new. The journal has it too, so that ids outlive Redis."""
    assert session.kafka
    stored = topics.source_epochs(session.store).get(topic)
    known = max(filter(None, [stored, history.epochs.get(topic)]), key=lambda entry: entry.number, default=None)
    current = _current_epoch(session.kafka, known or TopicEpoch(topic, None, 0), tracks)
    if current != history.epochs.get(topic):
        session.output.write("journal", lines([current]))
    topics.keep_source_epoch(session.store, current)
    return Epoch(current.topic_id, current.number * EPOCH_SPAN)


def look_up_ends(session: Session) -> None:
    """Asks Kafka where the source topics end, if no worker is running to do so. Its failure is only logged."""
    kafka = session.kafka
    if not kafka or workers.running(session.store):
        return
    epochs = topics.source_epochs(session.store)
    try:
        for name, reading in session.config.readings().items():
            if known := epochs.get(reading.topic or ""):
                start = _current_epoch(kafka, known, [Track(name, session.store.home)]).number * EPOCH_SPAN
                ends = kafka.stable_ends(kafka.describe(known.id).partitions)
                topics.keep_ends(session.store, {partition: start + end for partition, end in ends.items()})
    except ServerError as error:
        log.warning("the lag is as a worker last saw it: %s", error)


def _current_epoch(kafka: Client, known: TopicEpoch, tracks: Iterable[Track]) -> TopicEpoch:
    topic_id = existing_topic(kafka, known.id).id
    is_new = topic_id != known.topic_id if topic_id and known.topic_id else _was_read_past_its_end(kafka, known, tracks)
    return TopicEpoch(known.id, topic_id, known.number + is_new)


def _was_read_past_its_end(kafka: Client, known: TopicEpoch, tracks: Iterable[Track]) -> bool:
    """The only sign of a new topic where no id was stored, or the broker gives none."""
    stored = read_tracks(tracks)  # before the ends, since other workers may be reading on
    ends = {partition.number: end for partition, end in kafka.ends(kafka.describe(known.id).partitions).items()}
    return any(
        (position.offset or 0) > known.number * EPOCH_SPAN + ends.get(number, 0)
        for positions in stored.values()
        for number, position in positions.items()
    )
