"""The settings of a task's feedback: the labels that arrive by themselves, and are joined to events."""

from typing import Literal

from pydantic import PrivateAttr

from streamsample.config.base import AnyLabel, Duration, Fields, Instant, Period, SettingError, Share
from streamsample.config.sources import SourceSettings

DELAY = "@delay"  # as `label`, it means the seconds from the event to its feedback


class Feedback(SourceSettings):
    """`[tasks.NAME.feedback]`: where the labels come from, and the rules of their join."""

    label: str | None = None  # a field, or DELAY. Without it, each record means the task's positive class
    on: Fields = []  # the event's fields that a label's `id` is matched with; by default, the event's id
    window: Period  # how long after its event a label is on time
    late: Duration | None = None  # how long after the window a label still counts
    grace: Duration | None = None  # how far the watermark must pass a window's end to close it
    early: Duration | None = None  # how long before its event a label may be stamped
    default: AnyLabel | None = None  # the label of an event whose window closes without one
    combine: Literal["first", "last", "max", "sum"] = "first"
    hold: Share = 1.0  # the share of events that are kept waiting for a label
    hold_by: str | None = None  # a field that raises `hold` for its event
    since: Instant | None = None  # the time from which the source has every label
    max_silence: Period | None = None  # how far a silent source's watermark may trail the wall clock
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
        """Returns the fields that are read from each feedback record."""
        fields = super().fields()
        if self.label and self.label != DELAY:
            fields.append(self.label)
        return fields

    def event_fields(self) -> list[str]:
        """Returns the fields that the join reads from each event."""
        return [*self.on, self.hold_by] if self.hold_by else list(self.on)

    def shares_source(self, events: SourceSettings) -> bool:
        """Returns whether the labels are in the same topic or file as the events."""
        return self.place() is not None and self.place() == events.place()

    def bind_to_events(self, events: SourceSettings, key: str) -> None:
        """Fills in the defaults that come from the events' settings, and checks that the two sides can be joined.

        `key` is this section's key in the config, for errors.
        """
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
            side_without_time = key if self.is_row_ordered() else "events"
            raise SettingError(f"{side_without_time}.time", "is required: a window compares the times of both sides")
        event_key = self.on or events.id or ["the row number"]
        if max(1, len(self.id)) != len(event_key):
            raise SettingError(f"{key}.id", f"should have one field for each of: {', '.join(event_key)}", self.id)
