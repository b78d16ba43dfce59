"""Builds a pipeline's parts from its config."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import Decoder
from streamsample.sampling.design import Design
from streamsample.services import lifecycle, sources
from streamsample.services.consumer_group import ConsumerGroup
from streamsample.services.epochs import open_epoch
from streamsample.services.history import History
from streamsample.services.publishing import LabelPublisher
from streamsample.services.queue.manager import QueueManager
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store.checkpoints import Checkpoint, update_tails
from streamsample.transport.base import Source
from streamsample.transport.files.source import FileSource, InputFile
from streamsample.transport.kafka.source import Epoch, KafkaSource
from streamsample.worker.consumer import Consumer
from streamsample.worker.labelling_functions import LabellingFunctionStage
from streamsample.worker.loop import Worker
from streamsample.worker.matcher import Matcher
from streamsample.worker.scoring import ScoringStage
from streamsample.worker.stages import CountingStage, JoinBufferStage, SamplingStage, SourceReader, Stage
from streamsample.worker.state_guard import StateGuard


@dataclass(frozen=True, slots=True)
class Parts:
    readers: list[SourceReader]
    matchers: list[Matcher]
    queue_managers: list[QueueManager]
    scorers: list[ScoringStage]


def assemble(session: Session, complete_until: int | None = None) -> Parts:
    config, store = session.config, session.store
    decoders = sources.decoders(config)
    event_stages: list[Stage] = [CountingStage(store, decoders["events"], config.event_fields())]
    for name, sample in config.samples.items():
        if not sample.of:
            event_stages.append(SamplingStage(StoredSample(store, Design(name, sample, config.seed))))
    parts = Parts([_reader(decoders["events"], event_stages)], [], [], [])
    for name, task in config.tasks.items():
        publisher, queue_manager = LabelPublisher(config, name, store), None
        if task.queue:
            parts.queue_managers.append(queue_manager := QueueManager(config, name, store, session.output, publisher))
            parts.scorers.append(scoring := ScoringStage(config, name, queue_manager, publisher))
            event_stages.append(scoring)
        if task.functions:
            event_stages.append(LabellingFunctionStage(config, name, store))
        if task.feedback:
            parts.matchers.append(matcher := Matcher(config, name, store, publisher, queue_manager, complete_until))
            event_stages.append(
                JoinBufferStage({shard.events: shard for shard in matcher.shards}, matcher.packer.events)
            )
            labels = JoinBufferStage({shard.labels: shard for shard in matcher.shards}, matcher.packer.labels)
            decoder = decoders[f"tasks.{name}.feedback"]
            parts.readers.append(_reader(decoder, [CountingStage(store, decoder), labels]))
    return parts


def _reader(decoder: Decoder, stages: list[Stage]) -> SourceReader:
    topic = decoder.settings.topic
    return (
        SourceReader(topic, decoder, stages, CircuitBreaker(decoder))
        if topic
        else SourceReader(decoder.name, decoder, stages)
    )


@contextmanager
def open_worker(
    session: Session, complete_until: int | None = None, rebuild: bool = False, skip_gaps: bool = False
) -> Iterator[Worker]:
    history, recorded_at = lifecycle.prepare(session, rebuild)
    checks = [StateGuard(session.store, recorded_at).check]
    parts = assemble(session, complete_until)
    for queue_manager in parts.queue_managers:
        queue_manager.follow_journal()  # before any event is scored, so that no served round is drawn again
    with ExitStack() as stack:
        consumers = []
        if readers := [reader for reader in parts.readers if not reader.decoder.settings.topic]:
            source = stack.enter_context(closing(_file_source(session, readers)))
            consumers.append(Consumer(session.store, source, readers, skip_gaps))
        if readers := [reader for reader in parts.readers if reader.decoder.settings.topic]:
            assert session.kafka
            epochs = _epochs(session, history, readers)
            group = ConsumerGroup(session, history)
            checks.append(group.check)
            source = stack.enter_context(closing(KafkaSource(session.kafka, group.membership, epochs)))
            consumers.append(Consumer(session.store, source, readers, skip_gaps))
        yield Worker(session, consumers, parts.matchers, parts.queue_managers, parts.scorers, checks)


def _epochs(session: Session, history: History, readers: list[SourceReader]) -> dict[str, Epoch]:
    checkpoints: dict[str, list[Checkpoint]] = defaultdict(list)
    for reader in readers:
        checkpoints[reader.stream] += reader.checkpoints
    return {topic: open_epoch(session, history, topic, checkpoints[topic]) for topic in checkpoints}


def _file_source(session: Session, readers: list[SourceReader]) -> Source:
    config, tables = session.config, []
    for reader in readers:
        own = reader.decoder.settings
        path, tails = config.resolve(own.path or ""), partial(update_tails, reader.checkpoints)
        tables.append(InputFile(reader.stream, path, reader.decoder, sources.columns(config, own), tails))
    return FileSource(tables, session.clock)
