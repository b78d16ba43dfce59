"""How each of a config's sources is read."""

from collections.abc import Callable

from streamsample.config.pipeline import Config
from streamsample.config.servers import Registry
from streamsample.config.sources import SourceSettings
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.feedback import FeedbackDecoder
from streamsample.errors import ConfigError
from streamsample.formats.csv_rows import WantedColumns


def decoders(config: Config) -> dict[str, Decoder]:
    """By the source's key in the config."""
    found = [Decoder("events", config.events, config.event_fields())]
    for name, feedback in config.feedbacks().items():
        among_events = feedback.shares_source(config.events)
        found.append(FeedbackDecoder(f"tasks.{name}.feedback", config.tasks[name], feedback, among_events))
    unframe = schema_decoder(config.registry) if config.registry else None
    for decoder in found:
        decoder.unframe = unframe if decoder.settings.topic else None
    return {decoder.name: decoder for decoder in found}


def schema_decoder(registry: Registry) -> Callable[[bytes], bytes]:
    try:
        from streamsample.transport.kafka.registry import SchemaDecoder
    except ModuleNotFoundError:
        raise ConfigError('[registry] needs streamsample\'s extra "avro"') from None
    return SchemaDecoder(registry)


def columns(config: Config, reading: SourceSettings) -> WantedColumns:
    required, verbatim = reading.fields(), [*reading.id, *reading.where]
    if reading is config.events:
        required += config.event_fields()
        verbatim += config.events.categorical
        verbatim += [field for feedback in config.feedbacks().values() for field in feedback.on]
        verbatim += [field for sample in config.samples.values() for field in (*sample.by, *sample.where)]
        verbatim += [field for task in config.tasks.values() for field in task.where]
    return WantedColumns(required, reading.drop, verbatim)
