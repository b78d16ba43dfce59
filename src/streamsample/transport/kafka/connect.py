"""Opens the Kafka client library that the config names."""

from streamsample.config.servers import Kafka
from streamsample.core.times import Clock
from streamsample.errors import ConfigError
from streamsample.transport.kafka.client import Client


def open_client(settings: Kafka, clock: Clock) -> Client:
    """Returns the adapter for `kafka.client`. Only the library that is chosen gets imported."""
    if settings.client == "kafka-python":
        from streamsample.transport.kafka.kafka_python import KafkaPythonClient

        return KafkaPythonClient(settings, clock)
    try:
        from streamsample.transport.kafka.confluent import ConfluentClient
    except ModuleNotFoundError:
        raise ConfigError('kafka.client = "confluent" needs streamsample\'s extra "confluent"') from None
    return ConfluentClient(settings, clock)
