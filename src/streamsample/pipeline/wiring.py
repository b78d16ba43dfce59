"""Builds a pipeline's parts from its config."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from streamsample.config.pipeline import Config
from streamsample.pipeline import compatibility
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.feed import Feed, Reader
from streamsample.pipeline.samples import StoredSample
from streamsample.pipeline.scoring import Scoring
from streamsample.pipeline.session import Session
from streamsample.pipeline.settling import Settler
from streamsample.pipeline.stages import Holding, Ledger, Sampling, Stage
from streamsample.pipeline.teaching import Teacher
from streamsample.pipeline.worker import Worker
from streamsample.records.breaker import Breaker
from streamsample.records.decoder import Decoder
from streamsample.records.feedback import FeedbackDecoder
from streamsample.sampling.design import Design
from streamsample.store.positions import update_tails
from streamsample.transport.base import Source
from streamsample.transport.file_source import FileSource, Table


@dataclass(frozen=True, slots=True)
class Parts:
    readers: list[Reader]
    settlers: list[Settler]
    desks: list[Desk]


def assemble(session: Session, complete_until: int | None = None) -> Parts:
    config, store = session.config, session.store
    event_stages: list[Stage] = [Ledger(store, "events", config.event_fields())]
    for name, sample in config.samples.items():
        if not sample.of:
            event_stages.append(Sampling(StoredSample(store, Design(name, sample, config.seed))))
    parts = Parts([_reader(Decoder("events", config.events, config.event_fields()), event_stages)], [], [])
    for name, task in config.tasks.items():
        teacher, desk = Teacher(config, name, store), None
        if task.queue:
            parts.desks.append(desk := Desk(config, name, store, session.output, teacher))
            event_stages.append(Scoring(config, name, desk, teacher))
        if task.feedback:
            parts.settlers.append(settler := Settler(config, name, store, teacher, desk, complete_until))
            event_stages.append(Holding({shard.events: shard for shard in settler.shards}, settler.intake.events))
            labels = Holding({shard.labels: shard for shard in settler.shards}, settler.intake.labels)
            source = f"tasks.{name}.feedback"
            decoder = FeedbackDecoder(source, task, task.feedback, task.feedback.shares_source(config.events))
            parts.readers.append(_reader(decoder, [Ledger(store, source), labels]))
    return parts


def _reader(decoder: Decoder, stages: list[Stage]) -> Reader:
    topic = decoder.reading.topic
    return Reader(topic, decoder, stages, Breaker(decoder)) if topic else Reader(decoder.name, decoder, stages)


@contextmanager
def open_worker(session: Session, complete_until: int | None = None) -> Iterator[Worker]:
    config, store = session.config, session.store
    compatibility.record(config, store)
    parts = assemble(session, complete_until)
    with ExitStack() as stack:
        feeds = []
        for has_topic, open_source in ((False, _file_source), (True, _kafka_source)):
            if readers := [reader for reader in parts.readers if bool(reader.decoder.reading.topic) == has_topic]:
                feeds.append(Feed(store, stack.enter_context(closing(open_source(config, readers))), readers))
        yield Worker(config, store, session.output, feeds, parts.settlers, parts.desks)


def _kafka_source(config: Config, readers: list[Reader]) -> Source:
    from streamsample.transport.kafka_python import KafkaSource

    assert config.kafka
    return KafkaSource(config.kafka, f"streamsample.{config.name}", {reader.stream for reader in readers})


def _file_source(config: Config, readers: list[Reader]) -> Source:
    keys = [field for feedback in config.feedbacks().values() for field in feedback.on]
    tables = []
    for reader in readers:
        reading = reader.decoder.reading
        assert reading.path
        is_events = reading is config.events
        fields = reading.fields() + (config.event_fields() if is_events else [])
        verbatim = reading.id + (keys if is_events else [])
        tails = partial(update_tails, reader.tracks)
        tables.append(
            Table(
                reader.stream,
                config.resolve(reading.path),
                reader.decoder,
                fields,
                reading.drop,
                verbatim,
                tails,
            )
        )
    return FileSource(tables)
