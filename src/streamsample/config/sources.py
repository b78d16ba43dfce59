"""Where records come from and how they are read."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, model_validator

from streamsample.config.base import Duration, Fields, Section, SettingError, Share, Where
from streamsample.records.times import HOUR


def _topic(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,230}", value, re.ASCII):
        raise ValueError("should be a topic's name: letters, digits, _, - and .")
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


class Reading(Place):
    id: Fields = []
    time: str | None = None
    time_format: str | None = None
    where: Where = {}
    drop: Fields = []
    explode: str | None = None
    max_ahead: Duration = HOUR
    max_dead: Share = 0.9

    def fields(self) -> list[str]:
        return [field for field in (*self.id, self.time, *self.where, self.explode) if field]

    def is_row_ordered(self) -> bool:
        return self.topic is None and self.time is None


class Events(Reading):
    features: Fields = []
    categorical: Fields = []
