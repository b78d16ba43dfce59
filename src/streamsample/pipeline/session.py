"""A config with its servers and output opened: what every command starts from."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial

from streamsample.config.pipeline import Config
from streamsample.store.connection import connect
from streamsample.store.private import private_folder
from streamsample.store.shards import Store
from streamsample.store.topics import output_epoch
from streamsample.transport.base import Output
from streamsample.transport.files.output import FileOutput
from streamsample.transport.topics.client import Client, open_client
from streamsample.transport.topics.output import KafkaOutput


@dataclass(frozen=True, slots=True)
class Session:
    config: Config
    store: Store
    output: Output
    kafka: Client | None


@contextmanager
def open_session(config: Config) -> Iterator[Session]:
    with connect(config) as store, ExitStack() as stack:
        kafka = stack.enter_context(closing(open_client(config.kafka))) if config.kafka else None
        yield Session(config, store, stack.enter_context(closing(_output(config, store, kafka))), kafka)


def _output(config: Config, store: Store, kafka: Client | None) -> Output:
    if kafka and config.output.topic:
        return KafkaOutput(kafka, config.output, partial(output_epoch, store))
    if config.output.path:
        return FileOutput(config.resolve(config.output.path), config.output)
    private_folder(config.state_folder)
    return FileOutput(config.state_folder / "output" / config.name, config.output)
