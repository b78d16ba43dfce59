"""Works out from the config how each source is read: its decoder and, for a file, its columns."""

from collections.abc import Callable

from streamsample.config.pipeline import Config
from streamsample.config.servers import Registry
from streamsample.config.sources import SourceSettings
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.feedback import FeedbackDecoder
from streamsample.errors import ConfigError
from streamsample.formats.csv_rows import WantedColumns


def decoders(config: Config) -> dict[str, Decoder]:
    """Returns a decoder for the events and for each task's feedback, by the source's key in the config."""
    all_decoders = [Decoder("events", config.events, config.event_fields())]
    for task, feedback in config.feedbacks().items():
        is_among_events = feedback.shares_source(config.events)
        all_decoders.append(FeedbackDecoder(f"tasks.{task}.feedback", config.tasks[task], feedback, is_among_events))
    unframe = schema_decoder(config.registry) if config.registry else None
    for decoder in all_decoders:
        decoder.unframe = unframe if decoder.settings.topic else None
    return {decoder.name: decoder for decoder in all_decoders}


def schema_decoder(registry: Registry) -> Callable[[bytes], bytes]:
    """Returns a function that turns a record with a schema registry's prefix into JSON."""
    try:
        from streamsample.transport.kafka.registry import SchemaDecoder
    except ModuleNotFoundError:
        raise ConfigError('[registry] needs streamsample\'s extra "avro"') from None
    return SchemaDecoder(registry)


def columns(config: Config, source: SourceSettings) -> WantedColumns:
    """Returns the columns that the config names in a source's file.

    Ids, join keys, strata, filters and categories are read verbatim, since their spelling tells them apart.
    """
    required = source.fields()
    verbatim = [*source.id, *source.where]
    if source is config.events:
        required += config.event_fields()
        verbatim += config.events.categorical
        for feedback in config.feedbacks().values():
            verbatim += feedback.on
        for sample in config.samples.values():
            verbatim += [*sample.by, *sample.where]
        for task in config.tasks.values():
            verbatim += task.where
    return WantedColumns(required, optional=source.drop, verbatim=verbatim)
