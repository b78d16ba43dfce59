"""A config with its store and output opened: what every command starts from."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from streamsample.config.pipeline import Config
from streamsample.pipeline import compatibility
from streamsample.store.private import private_folder
from streamsample.store.shards import Store, connect
from streamsample.transport.base import Output
from streamsample.transport.file_output import FileOutput


@dataclass(frozen=True, slots=True)
class Session:
    config: Config
    store: Store
    output: Output


@contextmanager
def open_session(config: Config) -> Iterator[Session]:
    with connect(config) as store, closing(_output(config)) as output:
        compatibility.check(config, store)
        yield Session(config, store, output)


def _output(config: Config) -> Output:
    if config.output.topic:
        from streamsample.transport.kafka_output import KafkaOutput

        assert config.kafka
        return KafkaOutput(config.kafka, config.output.topic)
    if config.output.path:
        return FileOutput(config.resolve(config.output.path))
    private_folder(config.state_folder)
    return FileOutput(config.state_folder / "output" / config.name)
