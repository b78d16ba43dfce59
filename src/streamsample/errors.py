"""Every error that streamsample raises on purpose. Each message is one line, written for the user."""


class StreamsampleError(Exception):
    """The root of the others."""


class ConfigError(StreamsampleError):
    """A setting is wrong, or does not fit the stored state."""


class InputError(StreamsampleError):
    """A source or file cannot be read as it stands."""


class RecordError(InputError):
    """One record cannot be used. In the pipeline it becomes a dead letter."""


class ServerError(StreamsampleError):
    """Kafka or Redis cannot be reached, started or trusted."""


class StaleCommitError(StreamsampleError):
    """The stored state moved under a commit, which therefore changed nothing."""
