"""The settings of the sources that records are read from, and of the output that rows are written to."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from streamsample.config.base import Duration, Fields, Period, Section, SettingError, Share, Where
from streamsample.core.fields import is_within
from streamsample.core.rows import Channel
from streamsample.core.times import DAY, HOUR


def _check_topic(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,230}", value, re.ASCII):
        raise ValueError("should be a topic's name: letters, digits, _, - and .")
    return value


def _check_time_format(value: str) -> str:
    """Checks that `strptime` can read back a date that was written in this format."""
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(value), value)  # noqa: DTZ007
    except (ValueError, re.error):
        raise ValueError('should be a strptime format with each code once, like "%d/%m/%Y %H:%M"') from None
    return value


class TopicOrPath(Section):
    """The base class of the sections that name either a Kafka topic or a path."""

    topic: Annotated[str, AfterValidator(_check_topic)] | None = None
    path: Path | None = None

    @model_validator(mode="after")
    def _refuse_both(self) -> Self:
        if self.topic and self.path:
            raise SettingError("path", "cannot go with topic; choose one", self.path)
        return self

    def place(self) -> str | None:
        """Returns the topic or the path, whichever is set."""
        return self.topic or (str(self.path) if self.path else None)


class Outputs(TopicOrPath):
    """`[output]`: where rows are written, and how long they are kept."""

    retention: Period | None = None
    dead_retention: Period = 30 * DAY

    def kept_for(self, channel: Channel) -> int | None:
        """Returns how long a channel's rows are kept, or None if they are kept for ever."""
        if channel in ("dead", "unmatched"):
            return self.dead_retention
        return None if channel == "journal" else self.retention


class SourceSettings(TopicOrPath):
    """The settings that `[events]` and `[tasks.NAME.feedback]` share: where the records are, and how to read them."""

    id: Fields = []
    time: str | None = None
    time_format: Annotated[str, AfterValidator(_check_time_format)] | None = None
    where: Where = {}
    drop: Fields = []  # fields that are removed on reading, and never stored
    explode: str | None = None  # a list field, each element of which gives one event
    max_ahead: Duration = HOUR  # how far a record's time may be ahead of the wall clock
    max_dead: Share = 0.9  # reading stops if a larger share of the records fails

    def fields(self) -> list[str]:
        """Returns the fields that are read from each record to decode it."""
        return [field for field in (*self.id, self.time, *self.where, self.explode) if field]

    def refuse_dropping(self, needed_fields: list[str], key: str) -> None:
        """Raises a SettingError if `drop` removes any of these fields. `key` is this section's key in the config."""
        for dropped in self.drop:
            for field in needed_fields:
                if is_within(field, dropped):
                    raise SettingError(f"{key}.drop", f'removes "{field}", which is in use', dropped)

    def is_row_ordered(self) -> bool:
        """Returns whether the source is a file without times, whose row numbers serve as times."""
        return self.topic is None and self.time is None


class Events(SourceSettings):
    """`[events]`: the production model's traffic."""

    features: Fields = []
    categorical: Fields = []  # features whose numbers are codes, not amounts
