"""Where records come from and how they are read."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from streamsample.config.base import Duration, Fields, Period, Section, SettingError, Share, Where
from streamsample.core.fields import is_within
from streamsample.core.rows import Channel
from streamsample.core.times import DAY, HOUR


def _topic(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,230}", value, re.ASCII):
        raise ValueError("should be a topic's name: letters, digits, _, - and .")
    return value


def _time_format(value: str) -> str:
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(value), value)  # noqa: DTZ007
    except (ValueError, re.error):
        raise ValueError('should be a strptime format with each code once, like "%d/%m/%Y %H:%M"') from None
    return value


class Place(Section):
    topic: Annotated[str, AfterValidator(_topic)] | None = None
    path: Path | None = None

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.topic and self.path:
            raise SettingError("path", "cannot go with topic; choose one", self.path)
        return self

    def place(self) -> str | None:
        return self.topic or (str(self.path) if self.path else None)


class Outputs(Place):
    retention: Period | None = None
    dead_retention: Period = 30 * DAY

    def kept_for(self, channel: Channel) -> int | None:
        """None is for ever."""
        if channel in ("dead", "unmatched"):
            return self.dead_retention
        return None if channel == "journal" else self.retention


class SourceSettings(Place):
    id: Fields = []
    time: str | None = None
    time_format: Annotated[str, AfterValidator(_time_format)] | None = None
    where: Where = {}
    drop: Fields = []
    explode: str | None = None
    max_ahead: Duration = HOUR
    max_dead: Share = 0.9

    def fields(self) -> list[str]:
        return [field for field in (*self.id, self.time, *self.where, self.explode) if field]

    def refuse_dropping(self, used: list[str], key: str) -> None:
        for gone in self.drop:
            if needed := next((field for field in used if is_within(field, gone)), None):
                raise SettingError(f"{key}.drop", f'removes "{needed}", which is in use', gone)

    def is_row_ordered(self) -> bool:
        return self.topic is None and self.time is None


class Events(SourceSettings):
    features: Fields = []
    categorical: Fields = []
