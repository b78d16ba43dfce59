"""The kinds of value that settings take, and the one-line errors for wrong ones."""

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
from streamsample.core.values import Label, shown, text
from streamsample.errors import ConfigError, RecordError

PERIODS = {"minute": times.MINUTE, "hour": times.HOUR, "day": times.DAY, "week": 7 * times.DAY}
T = TypeVar("T")
_DURATION_PART = r"(\d+(?:\.\d+)?) ?(ms|[smhdw]) ?"
_SECRET = re.compile(
    r"://|^serve\.(?!listen )|^label_studio\.token|^(kafka|redis|registry)\b(?!\.(client|shards|se\w+|sasl_mechanism) )"
)


class SettingError(ConfigError, ValueError):
    """About one key. Without a value, the key itself is what is wrong or missing."""

    def __init__(self, key: str, problem: str, value: object = None) -> None:
        hidden = value is None or bool(_SECRET.search(f"{key} {shown(value)}"))
        super().__init__(f"{key} {problem}" if hidden else f"{key} = {shown(value)} {problem}")
        self.key, self.problem, self.value = key, problem, value


def choices(word: object, valid: Iterable[str]) -> str:
    names = list(valid)
    close = get_close_matches(str(word).casefold(), names, 1)
    return (f'did you mean "{close[0]}"? ' if close else "") + f"choices: {', '.join(names) or 'none'}"


class Section(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, protected_namespaces=())

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                value = None if isinstance(given[key], dict) else given[key]
                raise SettingError(key, f"is not a setting; {choices(key, cls.model_fields)}", value)
        return given

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise _with_full_key(error.errors()[0]) from None


def _with_full_key(error: Mapping[str, Any]) -> SettingError:
    path = [str(part) for part in error["loc"] if part != "[key]"]
    value, cause = error["input"], error.get("ctx", {}).get("error")
    if isinstance(cause, SettingError):
        path, value, problem = [*path, cause.key], cause.value, cause.problem
    elif error["type"] == "missing":
        value, problem = None, "is required"
    elif error["type"] in ("model_type", "dict_type"):
        problem = "should be a table"
    else:
        problem = str(cause or error["msg"].removeprefix("Input ").removeprefix("String "))
    return SettingError(".".join(path), problem, value)


def _duration(value: Any) -> int:
    if isinstance(value, timedelta) and value >= timedelta(0):
        return value // timedelta(microseconds=1)
    if not isinstance(value, str) or not re.fullmatch(f"({_DURATION_PART})+", spelled := value.strip()):
        raise ValueError('should be a duration such as "90s" or "1h30m"; units: ms, s, m, h, d, w')
    total = round(sum(float(count) * times.UNITS[unit] for count, unit in re.findall(_DURATION_PART, spelled)))
    if total > 3660 * times.DAY:
        raise ValueError("should be ten years at most")
    return total


class Budget(NamedTuple):
    items: int
    period: int


def _budget(value: Any) -> Budget:
    found = re.fullmatch(r"\s*([1-9][\d_]*)\s*/\s*(\w+)\s*", str(value).lower())
    if not found or found[2] not in PERIODS:
        raise ValueError(f'should be like "500/day"; periods: {", ".join(PERIODS)}')
    return Budget(int(found[1]), PERIODS[found[2]])


def _instant(value: Any) -> int:
    try:
        return times.instant(value.isoformat() if isinstance(value, date) else value)
    except RecordError as error:
        raise ValueError(f'{error}; write it like "2026-01-31T12:00:00Z"') from None


def read_argument(read: Callable[[Any], T], key: str, value: object) -> T | None:
    """A value that is given to a command or a route, read as a setting would be."""
    try:
        return None if value is None else read(value)
    except ValueError as error:
        raise SettingError(key, str(error), value) from None


def read_instant(key: str, value: object, clock: times.Clock) -> int | None:
    return clock() if value == "now" else read_argument(_instant, key, value)


def read_duration(key: str, value: object) -> int | None:
    return read_argument(lambda given: _positive(_duration(given)), key, value)


def imported(key: str, reference: str, folder: Path) -> Any:
    """What "module:name" refers to, in the folder or the environment."""
    module, _, name = reference.partition(":")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return getattr(import_module(module), name)
    except Exception as error:
        raise SettingError(key, f"cannot be imported: {type(error).__name__}: {error}", reference) from error


def _fields(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not all(name and isinstance(name, str) for name in names):
        raise ValueError("should be a field's name or a list of them")
    return list(names)


def _label(value: Any) -> Any:
    if not isinstance(value, Label):
        raise ValueError("should be a string, a number, true or false")
    return value


def _where(value: Any) -> dict[str, frozenset[str | None]]:
    if not isinstance(value, dict):
        raise ValueError('should be a table such as { env = "prod" }')
    return {
        field: frozenset(text(_label(one)) for one in (wanted if isinstance(wanted, list) else [wanted]))
        for field, wanted in flattened(value).items()  # TOML reads the bare key user.plan as a table in a table
    }


def _name(value: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,99}", value, re.ASCII):
        raise ValueError("should be a name made of letters, digits, _, - and .")
    return value


def _positive(value: int) -> int:
    if value <= 0:
        raise ValueError("should be longer than zero")
    return value


Duration = Annotated[int, BeforeValidator(_duration)]
Period = Annotated[Duration, AfterValidator(_positive)]
Instant = Annotated[int, BeforeValidator(_instant)]
Rate = Annotated[Budget, BeforeValidator(_budget)]
Fields = Annotated[list[str], BeforeValidator(_fields)]
AnyLabel = Annotated[Label, BeforeValidator(_label)]
Where = Annotated[dict[str, frozenset[str]], BeforeValidator(_where)]
Name = Annotated[str, AfterValidator(_name)]
Share = Annotated[float, Field(gt=0, le=1)]
