"""A config with its servers and output opened: what every command starts from."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from streamsample.config.pipeline import Config
from streamsample.core.times import Clock
from streamsample.store.connection import connect
from streamsample.store.private import private_folder
from streamsample.store.shards import Store
from streamsample.store.topics import output_epoch
from streamsample.transport.base import Output
from streamsample.transport.files.output import FileOutput
from streamsample.transport.kafka.client import Client
from streamsample.transport.kafka.connect import open_client
from streamsample.transport.kafka.output import KafkaOutput


@dataclass(frozen=True, slots=True)
class Session:
    config: Config
    store: Store
    output: Output
    kafka: Client | None
    clock: Clock


@contextmanager
def open_session(config: Config, clock: Clock) -> Iterator[Session]:
    with connect(config, clock) as store, ExitStack() as stack:
        kafka = stack.enter_context(closing(open_client(config.kafka, clock))) if config.kafka else None
        output = stack.enter_context(closing(_open_output(config, store, kafka)))
        yield Session(config, store, output, kafka, clock)


def _open_output(config: Config, store: Store, kafka: Client | None) -> Output:
    if kafka and config.output.topic:
        return KafkaOutput(kafka, config.output, partial(output_epoch, store))
    if config.output.path:
        return FileOutput(config.resolve(config.output.path), config.output, store.clock)
    private_folder(config.state_folder)
    return FileOutput(config.state_folder / "output" / config.name, config.output, store.clock)
