"""Builds a pipeline's parts from its config."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from streamsample.pipeline import lifecycle, reading
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.epochs import open_epoch
from streamsample.pipeline.feed import Feed
from streamsample.pipeline.group import ConsumerGroup
from streamsample.pipeline.guard import StateGuard
from streamsample.pipeline.history import History
from streamsample.pipeline.samples import StoredSample
from streamsample.pipeline.scoring import Scoring
from streamsample.pipeline.session import Session
from streamsample.pipeline.settling import Settler
from streamsample.pipeline.stages import Holding, Ledger, Reader, Sampling, Stage
from streamsample.pipeline.teaching import Teacher
from streamsample.pipeline.weak_labels import WeakLabelling
from streamsample.pipeline.worker import Worker
from streamsample.records.breaker import Breaker
from streamsample.records.decoder import Decoder
from streamsample.sampling.design import Design
from streamsample.store.positions import Track, update_tails
from streamsample.transport.base import Source
from streamsample.transport.files.source import FileSource, Table
from streamsample.transport.topics.source import Epoch, KafkaSource


@dataclass(frozen=True, slots=True)
class Parts:
    readers: list[Reader]
    settlers: list[Settler]
    desks: list[Desk]
    scorers: list[Scoring]


def assemble(session: Session, complete_until: int | None = None) -> Parts:
    config, store = session.config, session.store
    decoders = reading.decoders(config)
    event_stages: list[Stage] = [Ledger(store, decoders["events"], config.event_fields())]
    for name, sample in config.samples.items():
        if not sample.of:
            event_stages.append(Sampling(StoredSample(store, Design(name, sample, config.seed))))
    parts = Parts([_reader(decoders["events"], event_stages)], [], [], [])
    for name, task in config.tasks.items():
        teacher, desk = Teacher(config, name, store), None
        if task.queue:
            parts.desks.append(desk := Desk(config, name, store, session.output, teacher))
            parts.scorers.append(scoring := Scoring(config, name, desk, teacher))
            event_stages.append(scoring)
        if task.functions:
            event_stages.append(WeakLabelling(config, name, store))
        if task.feedback:
            parts.settlers.append(settler := Settler(config, name, store, teacher, desk, complete_until))
            event_stages.append(Holding({shard.events: shard for shard in settler.shards}, settler.intake.events))
            labels = Holding({shard.labels: shard for shard in settler.shards}, settler.intake.labels)
            decoder = decoders[f"tasks.{name}.feedback"]
            parts.readers.append(_reader(decoder, [Ledger(store, decoder), labels]))
    return parts


def _reader(decoder: Decoder, stages: list[Stage]) -> Reader:
    topic = decoder.reading.topic
    return Reader(topic, decoder, stages, Breaker(decoder)) if topic else Reader(decoder.name, decoder, stages)


@contextmanager
def open_worker(
    session: Session, complete_until: int | None = None, rebuild: bool = False, skip_gaps: bool = False
) -> Iterator[Worker]:
    history, recorded_at = lifecycle.prepare(session, rebuild)
    checks = [StateGuard(session.store, recorded_at).check]
    parts = assemble(session, complete_until)
    for desk in parts.desks:
        desk.follow_journal()  # before any event is scored, so that no served round is drawn again
    with ExitStack() as stack:
        feeds = []
        if readers := [reader for reader in parts.readers if not reader.decoder.reading.topic]:
            source = stack.enter_context(closing(_file_source(session, readers)))
            feeds.append(Feed(session.store, source, readers, skip_gaps))
        if readers := [reader for reader in parts.readers if reader.decoder.reading.topic]:
            assert session.kafka
            epochs = _epochs(session, history, readers)
            group = ConsumerGroup(session, history)
            checks.append(group.check)
            source = stack.enter_context(closing(KafkaSource(session.kafka, group.membership, epochs)))
            feeds.append(Feed(session.store, source, readers, skip_gaps))
        yield Worker(session, feeds, parts.settlers, parts.desks, parts.scorers, checks)


def _epochs(session: Session, history: History, readers: list[Reader]) -> dict[str, Epoch]:
    tracks: dict[str, list[Track]] = defaultdict(list)
    for reader in readers:
        tracks[reader.stream] += reader.tracks
    return {topic: open_epoch(session, history, topic, tracks[topic]) for topic in tracks}


def _file_source(session: Session, readers: list[Reader]) -> Source:
    config, tables = session.config, []
    for reader in readers:
        own = reader.decoder.reading
        path, tails = config.resolve(own.path or ""), partial(update_tails, reader.tracks)
        tables.append(Table(reader.stream, path, reader.decoder, reading.columns(config, own), tails))
    return FileSource(tables)
