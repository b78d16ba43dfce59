"""Times are whole microseconds since the epoch, in UTC."""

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

Clock = Callable[[], int]  # gives the wall time

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1000}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_MICROSECOND = timedelta(microseconds=1)
_YEAR_1900, _YEAR_5000 = -2_208_988_800 * SECOND, 95_617_584_000 * SECOND
_DECIMAL = re.compile(r"\d{9,19}(\.\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})\b")


def system_clock() -> int:
    """The wall time. Only entry points name it; everything else is given a `Clock`."""
    return time.time_ns() // 1000


def micros(moment: datetime) -> int:
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _MICROSECOND


def iso(moment: int) -> str:
    """Always with six decimals, so that the text sorts as the time does."""
    digits = str(moment % MINUTE + 100 * SECOND)  # the leading 1 keeps the zeros
    return f"{_iso_minute(moment // MINUTE)}:{digits[1:3]}.{digits[3:]}Z"


@lru_cache(maxsize=4096)
def _iso_minute(minute: int) -> str:
    return (_NAIVE_EPOCH + timedelta(minutes=minute)).isoformat(timespec="minutes")


def from_iso(spelled: str) -> int:
    return micros(datetime.fromisoformat(spelled))


def from_iso_column(spelled: list[str]) -> Ints:
    """Reads what `iso` wrote, many times at once."""
    return np.array([time[:-1] for time in spelled], "datetime64[us]").astype(np.int64)


def is_between(moment: int, since: int | None, until: int | None) -> bool:
    return (since is None or since <= moment) and (until is None or moment < until)


def span(duration: int) -> str:
    """A duration in its largest unit, to one decimal."""
    name = next((name for name in ("d", "h", "m", "s") if duration >= UNITS[name]), "ms")
    return f"{round(duration / UNITS[name], 1):g}{name}"


def instant(value: Any, time_format: str | None = None, day_first: bool | None = None) -> int:
    """Read an epoch number in any unit, or a written date. The error completes "field = value ..."."""
    if time_format:
        try:
            moment = micros(datetime.strptime(str(value).strip(), time_format))  # noqa: DTZ007
        except ValueError:
            raise RecordError(f'does not fit time_format "{time_format}"') from None
    elif isinstance(value, str):
        moment = _from_text(value.strip(), day_first)
    elif type(value) is int and 1900_00_00 < value < 2200_00_00:
        moment = _from_text(str(value), None)
    elif type(value) in (int, float):
        moment = _from_epoch(value)
    else:
        raise RecordError("is not a time")
    # The epoch's first day is what an unset time looks like.
    if not _YEAR_1900 <= moment < _YEAR_5000 or -DAY < moment < DAY:
        raise RecordError("is not a plausible time")
    return moment


def _from_epoch(value: float | Decimal) -> int:
    """From 1973 on, the units cannot be mistaken for each other."""
    if not 1e8 <= value < 1e20:
        raise RecordError("is not a plausible time")
    return round(value * scale) if (scale := _scale(value)) else int(value // 1000)


def _scale(epoch: float | Decimal) -> int:
    """Microseconds per unit of an epoch number; 0 for nanoseconds."""
    return SECOND if epoch < 1e11 else 1000 if epoch < 1e14 else 1 if epoch < 1e17 else 0


def unit(epoch: float) -> str:
    """How a time with this value as a number is read."""
    names = {SECOND: "seconds", 1000: "milliseconds", 1: "microseconds", 0: "nanoseconds"}
    return f"epoch {names[_scale(epoch)]}" if epoch >= 1e8 else "a date, in UTC unless it has a zone"


def epoch_column(values: list[Any]) -> Ints | None:
    """What `instant` gives for each value, at once, if all are epoch numbers in one unit."""
    types = set(map(type, values))
    if types != {int} and types != {float} and types != {int, float}:
        return None
    low, high = min(values), max(values)
    scale = _scale(low)
    if low < 1e8 or scale != _scale(high) or high * scale >= 2**52 or high >= 2**63:
        return None
    if scale:
        return np.rint(np.array(values, np.float64) * scale).astype(np.int64)
    return np.array(values, np.int64) // 1000 if types == {int} else None


def _from_text(spelled: str, day_first: bool | None) -> int:
    if spelled[4:5] != "-" and _DECIMAL.fullmatch(spelled):
        return _from_epoch(Decimal(spelled))
    try:
        return from_iso(spelled)
    except ValueError:
        return _from_words(spelled, day_first)


def _from_words(spelled: str, day_first: bool | None) -> int:
    from dateutil import parser

    year_last = _YEAR_LAST.match(spelled)
    if year_last and year_last[2] == ".":
        day_first = True
    if year_last and day_first is None:
        raise RecordError('could have the day or the month first; set time_format, such as "%d/%m/%Y %H:%M"')
    if len(spelled) > 64 or re.search(r"(GMT|UTC)[-+]0*[1-9]", spelled):  # dateutil flips that sign
        raise RecordError("is not a time that can be read without time_format")
    try:
        with warnings.catch_warnings(action="error"):  # such as a zone's abbreviation being ignored
            # Two defaults that differ show whether any part of the date was filled in.
            first, second = (
                parser.parse(spelled, default=default, dayfirst=bool(year_last and day_first))
                for default in (_NAIVE_EPOCH, _NAIVE_EPOCH + timedelta(days=400))
            )
            if first == second:
                return micros(first)
    except (ValueError, ArithmeticError, Warning):
        pass
    raise RecordError("is not a time")


def find_day_order(values: Iterable[Any]) -> bool | None:
    """Whether dates such as 03/04/2024 put the day first, by the first among them that shows it."""
    others = 0
    for value in values:
        if isinstance(value, str) and (date := _YEAR_LAST.match(value.strip())):
            if (int(date[1]) > 12) != (int(date[3]) > 12):
                return int(date[1]) > 12
        elif value and (others := others + 1) > 100:
            break
    return None
