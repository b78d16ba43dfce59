"""Every error that streamsample raises on purpose. Each message is one line, written for the user."""


class StreamsampleError(Exception):
    """The base class of all the others."""


class ConfigError(StreamsampleError):
    """A setting is wrong, or does not fit the stored state."""


class NoSuchError(ConfigError):
    """The config has no task, queue or sample of that name."""


class InputError(StreamsampleError):
    """A source or file cannot be read as it stands."""


class RecordError(InputError):
    """One record cannot be used. In the pipeline it becomes a dead letter."""


class ServerError(StreamsampleError):
    """A server cannot be reached, started or trusted."""


class StaleCommitError(StreamsampleError):
    """The stored state changed after a commit was prepared, so the commit was refused and wrote nothing."""


class UnavailableError(ServerError):
    """A server is down for now. Workers wait and try again."""


class FullError(UnavailableError):
    """Redis is out of memory."""


class GapError(ServerError):
    """Records were deleted before they were read."""


class ReopenError(ServerError):
    """Something that a worker checked at its start has changed, such as a topic's id. `run` restarts the worker."""


class WipedError(ServerError):
    """Redis has lost the pipeline's state."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f'Redis has lost the state of "{name}". Restore it, or rebuild it from the sources and the journal with '
            "`streamsample run --rebuild`"
        )
