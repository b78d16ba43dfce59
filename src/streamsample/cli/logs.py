"""Log lines on stderr, as text or JSON, never with a secret in them."""

import json
import logging
from collections.abc import Iterable
from datetime import UTC, datetime


class Formatter(logging.Formatter):
    def __init__(self, as_json: bool, pipeline: str | None, secrets: Iterable[str]) -> None:
        super().__init__()
        self._as_json, self._pipeline = as_json, pipeline
        self._secrets = sorted(secrets, key=len, reverse=True)

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        for secret in self._secrets:  # libraries' own messages pass through here too
            message = message.replace(secret, "***")
        if not self._as_json:
            return f"streamsample: {message}"
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {"level": record.levelname.lower(), "pipeline": self._pipeline, "process": record.process}
        return json.dumps({"time": time, **fields, "logger": record.name, "message": message})


def set_up(as_json: bool = False, pipeline: str | None = None, secrets: Iterable[str] = ()) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(Formatter(as_json, pipeline, secrets))
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("streamsample").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)  # it logs each retry; what it gives up on is raised
