"""Writes log lines to stderr, as text or JSON, with secrets removed."""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime


class Formatter(logging.Formatter):
    """Formats a record as text or JSON, and replaces each secret with ***, also in libraries' messages."""

    def __init__(self, as_json: bool, pipeline: str | None, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._pipeline = pipeline
        self._secrets = sorted(secrets, key=len, reverse=True)  # The longest go first, as one may contain another.

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for secret in self._secrets:
            message = message.replace(secret, "***")
        if not self._as_json:
            return f"streamsample: {message}"
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pipeline": self._pipeline,
            "process": record.process,
            "logger": record.name,
            "message": message,
        }
        return json.dumps(fields)


def set_up(as_json: bool = False, pipeline: str | None = None, secrets: Iterable[str] = ()) -> None:
    """Sends all of the process's logging through `Formatter`, in place of any earlier set-up."""
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json, pipeline, secrets))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("streamsample").setLevel(logging.INFO)
    # kafka-python is silenced because it logs every retry. It raises the errors that it gives up on.
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
