"""Reads and writes times. Within streamsample, times and durations are whole microseconds, and times are Unix, UTC."""

import re
import time
import warnings
from collections.abc import Callable, Iterable
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from streamsample.core.values import Ints
from streamsample.errors import RecordError

Clock = Callable[[], int]  # a function that returns the wall time

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_YEAR_1900 = -2_208_988_800 * SECOND
_YEAR_5000 = 95_617_584_000 * SECOND
_MIN_EPOCH_NUMBER = 1e8  # 1973, in seconds. From then on, a number's size shows its unit
_EPOCH_DIGITS = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_LAST_DATE = re.compile(r"(?P<first>\d\d?)(?P<separator>[-/.])(?P<second>\d\d?)(?P=separator)(\d\d|\d{4})\b")
_ZONE_WITH_OFFSET = re.compile(r"(GMT|UTC)[-+]0*[1-9]")  # dateutil reads "GMT+2" with the opposite sign


def system_clock() -> int:
    """Returns the wall time. Only entry points use it; everything else is given a `Clock`."""
    return time.time_ns() // 1000


def micros(moment: datetime) -> int:
    """Converts a datetime to microseconds since the epoch. One without a zone is taken as UTC."""
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND


def iso(moment: int) -> str:
    """Formats a time as ISO 8601 in UTC. It always has six decimals, so that the strings sort as the times do."""
    digits = str(moment % MINUTE + 100 * SECOND)  # the leading 1 pads the seconds with zeros, and is cut off below
    return f"{_iso_minute(moment // MINUTE)}:{digits[1:3]}.{digits[3:]}Z"


@lru_cache(maxsize=4096)
def _iso_minute(minute: int) -> str:
    return (_NAIVE_EPOCH + timedelta(minutes=minute)).isoformat(timespec="minutes")


def from_iso(string: str) -> int:
    """Parses an ISO 8601 time. One without a zone is taken as UTC."""
    return micros(datetime.fromisoformat(string))


def from_iso_column(strings: list[str]) -> Ints:
    """Parses many times at once. They must be as `iso` writes them, with a final Z."""
    return np.array([string[:-1] for string in strings], "datetime64[us]").astype(np.int64)


def is_between(moment: int, since: int | None, until: int | None) -> bool:
    """Returns whether `since <= moment < until`. A bound of None is no bound."""
    return (since is None or since <= moment) and (until is None or moment < until)


def format_duration(duration: int) -> str:
    """Formats a duration for people, in the largest unit that fits and to one decimal: 90 minutes give "1.5h"."""
    name = next((name for name in ("d", "h", "m", "s") if duration >= UNITS[name]), "ms")
    return f"{round(duration / UNITS[name], 1):g}{name}"


def parse_time(value: Any, time_format: str | None = None, day_first: bool | None = None) -> int:
    """Parses a record's time: a written date, or an epoch number in any unit from seconds to nanoseconds.

    Args:
        value: The value of the time field.
        time_format: A `strptime` format that the value must fit.
        day_first: How to read a date such as 03/04/2024. With None, such a date is refused.

    Raises:
        RecordError: Its message completes the sentence "field = value ...".
    """
    if time_format:
        try:
            moment = micros(datetime.strptime(str(value).strip(), time_format))  # noqa: DTZ007
        except ValueError:
            raise RecordError(f'does not fit time_format "{time_format}"') from None
    elif isinstance(value, str):
        moment = _from_string(value.strip(), day_first)
    elif type(value) is int and 1900_00_00 < value < 2200_00_00:  # a date as YYYYMMDD
        moment = _from_string(str(value), None)
    elif type(value) in (int, float):
        moment = _from_epoch_number(value)
    else:
        raise RecordError("is not a time")
    # A time within a day of the epoch is what an unset time looks like.
    if not _YEAR_1900 <= moment < _YEAR_5000 or -DAY < moment < DAY:
        raise RecordError("is not a plausible time")
    return moment


def _from_epoch_number(value: float | Decimal) -> int:
    if not _MIN_EPOCH_NUMBER <= value < 1e20:
        raise RecordError("is not a plausible time")
    scale = _micros_per_unit(value)
    return round(value * scale) if scale else int(value // 1000)


def _micros_per_unit(epoch_number: float | Decimal) -> int:
    """Tells an epoch number's unit from its size. Returns 0 for nanoseconds, which are divided and not multiplied."""
    if epoch_number < 1e11:
        return SECOND
    if epoch_number < 1e14:
        return 1000
    if epoch_number < 1e17:
        return 1
    return 0


def describe_format(epoch_number: float) -> str:
    """Says how a time with this numeric value is read, such as "epoch seconds". NaN stands for a written date."""
    if epoch_number >= _MIN_EPOCH_NUMBER:
        names = {SECOND: "seconds", 1000: "milliseconds", 1: "microseconds", 0: "nanoseconds"}
        return f"epoch {names[_micros_per_unit(epoch_number)]}"
    return "a date, in UTC unless it has a zone"


def epoch_column(values: list[Any]) -> Ints | None:
    """Parses a whole column of epoch numbers at once, with the same results as parsing each.

    Returns None unless all are numbers in the same unit, and small enough to be converted exactly.
    """
    types = set(map(type, values))
    if not types or not types <= {int, float}:
        return None
    lowest = min(values)
    highest = max(values)
    scale = _micros_per_unit(lowest)
    if lowest < _MIN_EPOCH_NUMBER or scale != _micros_per_unit(highest):
        return None
    if highest * scale >= 2**52 or highest >= 2**63:
        return None
    if scale:
        return np.rint(np.array(values, np.float64) * scale).astype(np.int64)
    return np.array(values, np.int64) // 1000 if types == {int} else None


def _from_string(string: str, day_first: bool | None) -> int:
    if string[4:5] != "-" and _EPOCH_DIGITS.fullmatch(string):  # the first test spares ISO dates the second
        return _from_epoch_number(Decimal(string))
    try:
        return from_iso(string)
    except ValueError:
        return _from_free_form(string, day_first)


def _from_free_form(string: str, day_first: bool | None) -> int:
    """Parses a date such as "5 Mar 2024 12:00" with dateutil, and refuses whatever dateutil would have to guess."""
    from dateutil import parser

    year_last = _YEAR_LAST_DATE.match(string)
    if year_last and year_last["separator"] == ".":
        day_first = True
    if year_last and day_first is None:
        raise RecordError('could have the day or the month first; set time_format, such as "%d/%m/%Y %H:%M"')
    if len(string) > 64 or _ZONE_WITH_OFFSET.search(string):
        raise RecordError("is not a time that can be read without time_format")
    dayfirst = bool(year_last and day_first)
    try:
        with warnings.catch_warnings(action="error"):  # dateutil only warns when it ignores a zone's abbreviation
            # dateutil fills in missing parts from a default. If two defaults give one result, nothing was missing.
            parsed = parser.parse(string, default=_NAIVE_EPOCH, dayfirst=dayfirst)
            if parsed == parser.parse(string, default=_NAIVE_EPOCH + timedelta(days=400), dayfirst=dayfirst):
                return micros(parsed)
    except (ValueError, ArithmeticError, Warning):
        pass
    raise RecordError("is not a time")


def find_day_order(values: Iterable[Any]) -> bool | None:
    """Returns whether dates such as 03/04/2024 put the day first, or None if no value shows it.

    The first date with one part over 12 decides. The search ends after 100 values that are not such dates.
    """
    other_values = 0
    for value in values:
        date = _YEAR_LAST_DATE.match(value.strip()) if isinstance(value, str) else None
        if date:
            first_is_day = int(date["first"]) > 12
            second_is_day = int(date["second"]) > 12
            if first_is_day != second_is_day:
                return first_is_day
        elif value:
            other_values += 1
            if other_values > 100:
                break
    return None
