"""The settings of a task's natural labels."""

from typing import Literal

from pydantic import PrivateAttr

from streamsample.config.base import AnyLabel, Duration, Fields, Instant, Period, SettingError, Share
from streamsample.config.sources import SourceSettings

DELAY = "@delay"


class Feedback(SourceSettings):
    label: str | None = None
    on: Fields = []
    window: Period
    late: Duration | None = None
    grace: Duration | None = None
    early: Duration | None = None
    default: AnyLabel | None = None
    combine: Literal["first", "last", "max", "sum"] = "first"
    hold: Share = 1.0
    hold_by: str | None = None
    since: Instant | None = None
    max_silence: Period | None = None
    _events: SourceSettings = PrivateAttr(default_factory=SourceSettings)

    @property
    def is_on_event_id(self) -> bool:
        """Whether a label names one event, rather than a key that many may share."""
        return not self.on or self.on == self._events.id

    @property
    def is_in_events(self) -> bool:
        """Whether the labels are read from the events' own records."""
        return self.shares_source(self._events) and self.where == self._events.where

    def fields(self) -> list[str]:
        return [*super().fields(), *([self.label] if self.label and self.label != DELAY else [])]

    def event_fields(self) -> list[str]:
        return [*self.on, *([self.hold_by] if self.hold_by else [])]

    def shares_source(self, events: SourceSettings) -> bool:
        return self.place() is not None and self.place() == events.place()

    def fit(self, events: SourceSettings, key: str) -> None:
        """Take over what the events' settings imply, and check that the two sides can be joined."""
        self._events = events
        if self.shares_source(events):
            self.id = self.id or self.on or events.id
            self.time = self.time or events.time
            self.time_format = self.time_format or events.time_format
        elif not self.id:
            raise SettingError(f"{key}.id", "is required: the field that names a label's event")
        self.refuse_dropping(self.fields(), key)
        self.drop = list(dict.fromkeys(self.drop + events.drop))
        if self.is_row_ordered() != events.is_row_ordered():
            lacking = key if self.is_row_ordered() else "events"
            raise SettingError(f"{lacking}.time", "is required: a window compares the times of both sides")
        if max(1, len(self.id)) != len(matched := self.on or events.id or ["the row number"]):
            raise SettingError(f"{key}.id", f"should have one field for each of: {', '.join(matched)}", self.id)
