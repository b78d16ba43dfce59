"""The settings of one sample."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from streamsample.config.base import Fields, Period, Section, SettingError, Where
from streamsample.core.fields import flattened
from streamsample.core.values import number

OTHERS = "*"
DEFAULT_WINDOWS_KEPT = 1000


class Weight(NamedTuple):
    field: str
    table: dict[str, float] | None = None


def _weight(value: Any) -> Weight:
    if isinstance(value, str):
        return Weight(value)
    path = []
    while isinstance(value, dict) and len(value) == 1 and isinstance(inner := next(iter(value.values())), dict):
        path.append(next(iter(value)))
        value = inner
    if not path or not all(number(weight) >= 0 for weight in value.values()):
        raise ValueError("should be a field, or weights per value of one, like { plan = { paid = 5, free = 1 } }")
    return Weight(".".join(path), value)


def _rates(value: Any) -> dict[str, Any]:
    rates = flattened(value) if isinstance(value, dict) else {OTHERS: value}
    if not all(0 <= number(rate) <= 1 for rate in rates.values()):
        raise ValueError('should be a share from 0 to 1, or one per stratum, like { US = 0.01, "*" = 0.1 }')
    return rates


class Sample(Section):
    size: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    rate: Annotated[dict[str, float], BeforeValidator(_rates)] | None = None
    of: str | None = None
    where: Where = {}
    by: Fields = []
    max_strata: Annotated[int, Field(ge=1, le=100_000)] = 1000
    weight: Annotated[Weight, BeforeValidator(_weight)] | None = None
    half_life: Period | None = None
    every: Period | None = None
    retention: Period | None = None

    @model_validator(mode="after")
    def _options_fit(self) -> Self:
        if self.size is None and self.rate is None:
            raise SettingError("size", "is required, or else rate")
        if self.rate is not None:
            for key in ("size", "half_life", "retention"):
                if getattr(self, key):
                    raise SettingError(key, "cannot go with rate, which keeps no reservoir; choose one")
            if set(self.rate) != {OTHERS} and not self.by:
                raise SettingError("rate", "gives rates per stratum, so it needs by", self.rate)
        if self.retention and not self.every:
            raise SettingError("retention", "applies to windows, so it needs every")
        return self

    def fields(self) -> list[str]:
        return [*self.where, *self.by, *([self.weight.field] if self.weight else [])]

    def kept_for(self) -> int | None:
        return self.every and (self.retention or DEFAULT_WINDOWS_KEPT * self.every)
