"""What every section of the config is built from: the base class, the types of settings, and one-line errors."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from streamsample.core import times
from streamsample.core.fields import flattened
from streamsample.core.values import Label, canonical_string, for_message
from streamsample.errors import ConfigError, RecordError

PERIODS = {"minute": times.MINUTE, "hour": times.HOUR, "day": times.DAY, "week": 7 * times.DAY}
T = TypeVar("T")
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|[smhdw]) ?"
# Matches "KEY VALUE" wherever the value could be a secret, even under a misspelled key.
_MAY_BE_SECRET = re.compile(
    r"://"  # a URL may hold a password
    r"|^serve\.(?!listen )"
    r"|^label_studio\.token"
    r"|^(kafka|redis|registry)\b(?!\.(client|shards|se\w+|sasl_mechanism) )"
)


class SettingError(ConfigError, ValueError):
    """A mistake in one setting. The message is "KEY = VALUE PROBLEM".

    The value is left out if it could be a secret, or if it is None because the key itself is wrong or missing.
    """

    def __init__(self, key: str, problem: str, value: object = None) -> None:
        if value is None or _MAY_BE_SECRET.search(f"{key} {for_message(value)}"):
            super().__init__(f"{key} {problem}")
        else:
            super().__init__(f"{key} = {for_message(value)} {problem}")
        self.key = key
        self.problem = problem
        self.value = value


def suggest_choices(word: object, valid: Iterable[str]) -> str:
    """Returns the end of an error message: the valid names, after the closest to `word` if any is close."""
    names = list(valid)
    listing = f"choices: {', '.join(names) or 'none'}"
    closest = get_close_matches(str(word).casefold(), names, 1)
    return f'did you mean "{closest[0]}"? {listing}' if closest else listing


class Section(BaseModel):
    """The base class of every table in the config. It refuses unknown keys."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        for key, value in table.items():
            if key not in cls.model_fields:
                problem = f"is not a setting; {suggest_choices(key, cls.model_fields)}"
                raise SettingError(key, problem, None if isinstance(value, dict) else value)
        return table

    @classmethod
    def parse(cls, table: Mapping[str, Any]) -> Self:
        """Validates a table of settings. Raises a SettingError for its first mistake."""
        try:
            return cls.model_validate(table)
        except ValidationError as error:
            raise _as_setting_error(error.errors()[0]) from None


def _as_setting_error(error: Mapping[str, Any]) -> SettingError:
    """Rewords one of pydantic's errors, and gives it the setting's full dotted key."""
    path = [str(part) for part in error["loc"] if part != "[key]"]
    key = ".".join(path)
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        return SettingError(".".join([*path, cause.key]), cause.problem, cause.value)
    if error["type"] == "missing":
        return SettingError(key, "is required")
    if error["type"] in ("model_type", "dict_type"):
        return SettingError(key, "should be a table", error["input"])
    problem = str(cause or error["msg"].removeprefix("Input ").removeprefix("String "))
    return SettingError(key, problem, error["input"])


# The types of settings. Each parser raises a ValueError that completes the sentence "KEY = VALUE ...".


class Budget(NamedTuple):
    """A number of items per period, such as "500/day"."""

    items: int
    period: int  # microseconds


def _parse_duration(value: Any) -> int:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value // timedelta(microseconds=1)
    if not isinstance(value, str) or not re.fullmatch(f"({_DURATION_PART})+", value.strip()):
        raise ValueError('should be a duration such as "90s" or "1h30m"; units: ms, s, m, h, d, w')
    total = round(sum(float(count) * times.UNITS[unit] for count, unit in re.findall(_DURATION_PART, value)))
    if total > 3660 * times.DAY:
        raise ValueError("should be ten years at most")
    return total


def _parse_budget(value: Any) -> Budget:
    match = re.fullmatch(r"\s*(?P<items>[1-9][\d_]*)\s*/\s*(?P<period>\w+)\s*", str(value).lower())
    if not match or match["period"] not in PERIODS:
        raise ValueError(f'should be like "500/day"; periods: {", ".join(PERIODS)}')
    return Budget(int(match["items"]), PERIODS[match["period"]])


def _parse_instant(value: Any) -> int:
    try:
        return times.parse_time(value.isoformat() if isinstance(value, date) else value)
    except RecordError as error:
        raise ValueError(f'{error}; write it like "2026-01-31T12:00:00Z"') from None


def _parse_fields(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(name and isinstance(name, str) for name in names):
        raise ValueError("should be a field's name or a list of them")
    return list(names)


def _parse_where(value: Any) -> dict[str, frozenset[str | None]]:
    if not isinstance(value, dict):
        raise ValueError('should be a table such as { env = "prod" }')
    where = {}
    for field, allowed in flattened(value).items():  # TOML reads the bare key user.plan as a table in a table
        options = allowed if isinstance(allowed, list) else [allowed]
        where[field] = frozenset(canonical_string(_check_label(option)) for option in options)
    return where


def _check_label(value: Any) -> Any:
    if not isinstance(value, Label):
        raise ValueError("should be a string, a number, true or false")
    return value


def _check_name(value: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", value, re.ASCII):
        raise ValueError("should be a name made of letters, digits, _, - and .")
    return value


def _check_positive(duration: int) -> int:
    if duration <= 0:
        raise ValueError("should be longer than zero")
    return duration


Duration = Annotated[int, BeforeValidator(_parse_duration)]  # "1h30m", held as microseconds
Period = Annotated[Duration, AfterValidator(_check_positive)]  # a duration that cannot be zero
Instant = Annotated[int, BeforeValidator(_parse_instant)]  # a date or time, held as microseconds since the epoch
Rate = Annotated[Budget, BeforeValidator(_parse_budget)]  # "500/day"
Fields = Annotated[list[str], BeforeValidator(_parse_fields)]  # one field's name, or a list of them
AnyLabel = Annotated[Label, BeforeValidator(_check_label)]
Where = Annotated[dict[str, frozenset[str]], BeforeValidator(_parse_where)]  # a filter: each field's allowed values
Name = Annotated[str, AfterValidator(_check_name)]  # safe within Redis keys and file names
Share = Annotated[float, Field(gt=0, le=1)]


# The arguments of commands and HTTP routes are read like settings, and give the same errors.


def read_argument(read: Callable[[Any], T], key: str, value: object) -> T | None:
    """Returns `read(value)`, or None if there is no value. A ValueError becomes a SettingError that names `key`."""
    try:
        return None if value is None else read(value)
    except ValueError as error:
        raise SettingError(key, str(error), value) from None


def read_instant(key: str, value: object, clock: times.Clock) -> int | None:
    """Reads an optional argument that is a time, or the word "now"."""
    return clock() if value == "now" else read_argument(_parse_instant, key, value)


def read_duration(key: str, value: object) -> int | None:
    """Reads an optional argument that is a duration longer than zero."""
    return read_argument(lambda duration: _check_positive(_parse_duration(duration)), key, value)


def import_object(key: str, reference: str, folder: Path) -> Any:
    """Imports the object that the setting `key` names as "module:name". The module may be installed or in `folder`."""
    module, _, name = reference.partition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise SettingError(key, f"cannot be imported: {type(error).__name__}: {error}", reference) from error
