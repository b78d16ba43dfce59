"""Reads the time of each event, and works out how far each record may advance the watermark."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from streamsample.config.sources import SourceSettings
from streamsample.core import fields, times
from streamsample.core.values import Ints, for_message, is_blank
from streamsample.decoding.outcomes import DecodingState
from streamsample.decoding.parsing import parse_or_empty
from streamsample.errors import RecordError

NO_TIME = np.iinfo(np.int64).min


class EventTimeReader:
    """Applies one source's `time`, `time_format` and `max_ahead`."""

    def __init__(self, settings: SourceSettings) -> None:
        self._settings = settings
        self._day_first: bool | None = None

    def detect_day_order(self, rows: Iterable[bytes]) -> None:
        """Learns from a file's rows whether its dates put the day first, unless that is already known."""
        field = self._settings.time
        if field and self._day_first is None and not self._settings.time_format:
            self._day_first = times.find_day_order(fields.lookup(parse_or_empty(row), field) for row in rows)

    def event_times(self, state: DecodingState) -> tuple[Ints, dict[int, str]]:
        """Returns each event's time, and by event index the reason for each time that is NO_TIME.

        Without a time field, a topic's records have their Kafka timestamps, and a file's rows are a second apart.
        """
        field = self._settings.time
        raw = state.raw
        if field is None:
            record_times = raw.arrivals if raw.rows is None else raw.rows * times.SECOND
            return record_times[state.record_of_event], {}

        values = fields.column(state.events, field)
        event_times, problems = self._parse(values)
        read_at = raw.read_at[state.record_of_event]
        for event in np.flatnonzero(event_times > read_at + self._settings.max_ahead).tolist():
            ahead = times.format_duration(int(event_times[event] - read_at[event]))
            problems[event] = f"is {ahead} ahead of the record's arrival, more than max_ahead allows"
            event_times[event] = NO_TIME

        reasons = {}
        for event, problem in problems.items():
            if is_blank(values[event]):
                reasons[event] = f'the time field "{field}" is missing or empty'
            else:
                reasons[event] = f"{field} = {for_message(values[event])} {problem}"
        return event_times, reasons

    def watermark_times(self, state: DecodingState, event_times: Ints) -> Ints:
        """Returns the time to which each record advances the watermark, or NO_TIME if it does not.

        That is the time of its newest event, even a filtered one. It is capped at the record's arrival, so that a
        producer with a fast clock closes no window.
        """
        raw = state.raw
        record_times = np.full(len(raw.values), NO_TIME)
        np.maximum.at(record_times, state.record_of_event, event_times)
        record_times[list(state.dead_reasons)] = NO_TIME

        # The producer sets Kafka's timestamps. If most are well before the records' own times, they do not show the
        # arrival, and the time of reading takes their place.
        is_ahead = (record_times > raw.arrivals + self._settings.max_ahead)[record_times != NO_TIME]
        are_most_ahead = 2 * is_ahead.sum() > len(is_ahead)
        return record_times.clip(max=raw.read_at if are_most_ahead else raw.arrivals)

    def _parse(self, values: list[Any]) -> tuple[Ints, dict[int, str]]:
        """Returns the time of each value, and by index what is wrong with those that have none."""
        time_format = self._settings.time_format
        if not time_format:
            epoch_times = times.epoch_column(values)
            if epoch_times is not None:
                return epoch_times, {}
        event_times = []
        problems = {}
        for event, value in enumerate(values):
            event_time = NO_TIME
            if value is None:
                problems[event] = "is missing"
            else:
                try:
                    event_time = times.parse_time(value, time_format, self._day_first)
                except RecordError as error:
                    problems[event] = str(error)
            event_times.append(event_time)
        return np.array(event_times, np.int64), problems
