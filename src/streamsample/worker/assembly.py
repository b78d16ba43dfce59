"""Builds a worker and its stages from the config."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial

from streamsample.decoding.circuit_breaker import CircuitBreaker
from streamsample.decoding.decoder import Decoder
from streamsample.sampling.design import Design
from streamsample.services import lifecycle, sources
from streamsample.services.consumer_group import ConsumerGroup
from streamsample.services.epochs import open_epoch
from streamsample.services.history import History
from streamsample.services.publishing import LabelPublisher
from streamsample.services.samples import StoredSample
from streamsample.services.session import Session
from streamsample.store import stages
from streamsample.store.checkpoints import Checkpoint, update_tails
from streamsample.transport.base import Source
from streamsample.transport.files.source import FileSource, InputFile
from streamsample.transport.kafka.source import Epoch, KafkaSource
from streamsample.worker.consumer import Consumer
from streamsample.worker.labelling_functions import LabellingFunctionStage
from streamsample.worker.loop import Worker
from streamsample.worker.matcher import Matcher
from streamsample.worker.queue_manager import QueueManager
from streamsample.worker.scoring import ScoringStage
from streamsample.worker.stages import CountingStage, JoinBufferStage, SamplingStage, SourceReader, Stage
from streamsample.worker.state_guard import StateGuard


@dataclass(frozen=True, slots=True)
class Parts:
    """All of a worker but its sources."""

    readers: list[SourceReader] = field(default_factory=list)  # that of the events first
    matchers: list[Matcher] = field(default_factory=list)
    queue_managers: list[QueueManager] = field(default_factory=list)
    scorers: list[ScoringStage] = field(default_factory=list)


def assemble(session: Session, complete_until: int | None = None) -> Parts:
    config = session.config
    store = session.store
    decoders = sources.decoders(config)
    parts = Parts()
    event_stages: list[Stage] = [CountingStage(store, decoders[stages.EVENTS], config.event_fields())]
    for name, sample in config.samples.items():
        if not sample.of:
            event_stages.append(SamplingStage(StoredSample(store, Design(name, sample, config.seed))))
    for name, task in config.tasks.items():
        publisher = LabelPublisher(config, name, store)
        queue_manager = QueueManager(session, name, publisher) if task.queue else None
        if queue_manager:
            scorer = ScoringStage(session, queue_manager)
            parts.queue_managers.append(queue_manager)
            parts.scorers.append(scorer)
            event_stages.append(scorer)
        if task.functions:
            event_stages.append(LabellingFunctionStage(config, name, store))
        if task.feedback:
            matcher = Matcher(config, name, store, publisher, queue_manager, complete_until)
            parts.matchers.append(matcher)
            event_buffer = JoinBufferStage({shard.events: shard for shard in matcher.shards}, matcher.packer.events)
            label_buffer = JoinBufferStage({shard.labels: shard for shard in matcher.shards}, matcher.packer.labels)
            event_stages.append(event_buffer)
            decoder = decoders[stages.feedback(name)]
            parts.readers.append(_reader(decoder, [CountingStage(store, decoder), label_buffer]))
    parts.readers.insert(0, _reader(decoders[stages.EVENTS], event_stages))
    return parts


@contextmanager
def open_worker(
    session: Session, complete_until: int | None = None, rebuild: bool = False, skip_gaps: bool = False
) -> Iterator[Worker]:
    """Checks the stored state, and yields a worker with one consumer for the files and one for the topics."""
    history, recorded_at = lifecycle.prepare(session, rebuild)
    checks = [StateGuard(session.store, recorded_at).check]
    parts = assemble(session, complete_until)
    for queue_manager in parts.queue_managers:
        queue_manager.refresh_and_publish()  # before any event is scored, so that no served round is drawn again
    file_readers = [reader for reader in parts.readers if not reader.decoder.settings.topic]
    topic_readers = [reader for reader in parts.readers if reader.decoder.settings.topic]
    with ExitStack() as stack:
        consumers = []
        if file_readers:
            source = stack.enter_context(closing(_file_source(session, file_readers)))
            consumers.append(Consumer(session.store, source, file_readers, skip_gaps))
        if topic_readers:
            assert session.kafka
            epochs = _epochs(session, history, topic_readers)
            group = ConsumerGroup(session, history)
            checks.append(group.check)
            source = stack.enter_context(closing(KafkaSource(session.kafka, group.membership, epochs)))
            consumers.append(Consumer(session.store, source, topic_readers, skip_gaps))
        yield Worker(session, consumers, parts.matchers, parts.queue_managers, parts.scorers, checks)


def _reader(decoder: Decoder, reader_stages: list[Stage]) -> SourceReader:
    if topic := decoder.settings.topic:
        return SourceReader(topic, decoder, reader_stages, CircuitBreaker(decoder))
    return SourceReader(decoder.name, decoder, reader_stages)


def _epochs(session: Session, history: History, readers: list[SourceReader]) -> dict[str, Epoch]:
    checkpoints: dict[str, list[Checkpoint]] = defaultdict(list)
    for reader in readers:
        checkpoints[reader.stream] += reader.checkpoints
    return {topic: open_epoch(session, history, topic, checkpoints[topic]) for topic in checkpoints}


def _file_source(session: Session, readers: list[SourceReader]) -> Source:
    files = []
    for reader in readers:
        settings = reader.decoder.settings
        path = session.config.resolve(settings.path or "")
        columns = sources.columns(session.config, settings)
        files.append(InputFile(reader.stream, path, reader.decoder, columns, partial(update_tails, reader.checkpoints)))
    return FileSource(files, session.clock)
