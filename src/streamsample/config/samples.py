"""The settings of one sample."""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from streamsample.config.base import Fields, Period, Section, SettingError, Where
from streamsample.core.fields import flattened
from streamsample.core.values import to_float

OTHERS = "*"  # in a table of rates or weights, the key for every value that is not listed
DEFAULT_WINDOWS_KEPT = 1000


class Weight(NamedTuple):
    """Where an event's weight comes from: the field's own value or, with a table, the table's entry for that value."""

    field: str
    table: dict[str, float] | None = None


def _parse_weight(value: Any) -> Weight:
    if isinstance(value, str):
        return Weight(value)
    # TOML reads { user.plan = { paid = 5 } } as nested tables. Walk down them to the table of weights.
    path = []
    while isinstance(value, dict) and len(value) == 1:
        [(key, child)] = value.items()
        if not isinstance(child, dict):
            break
        path.append(key)
        value = child
    if not path or not all(to_float(weight) >= 0 for weight in value.values()):
        raise ValueError("should be a field, or weights per value of one, like { plan = { paid = 5, free = 1 } }")
    return Weight(".".join(path), value)


def _parse_rates(value: Any) -> dict[str, Any]:
    rates = flattened(value) if isinstance(value, dict) else {OTHERS: value}
    if not all(0 <= to_float(rate) <= 1 for rate in rates.values()):
        raise ValueError('should be a share from 0 to 1, or one per stratum, like { US = 0.01, "*" = 0.1 }')
    return rates


class Sample(Section):
    """`[samples.NAME]`: either reservoirs of a fixed `size`, or a fixed `rate` of the stream."""

    size: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    rate: Annotated[dict[str, float], BeforeValidator(_parse_rates)] | None = None
    of: str | None = None  # a task whose labelled rows are sampled instead of the events
    where: Where = {}
    by: Fields = []  # the fields whose values make a stratum
    max_strata: Annotated[int, Field(ge=1, le=100_000)] = 1000
    weight: Annotated[Weight, BeforeValidator(_parse_weight)] | None = None
    half_life: Period | None = None
    every: Period | None = None  # the length of a tumbling window, each with its own reservoirs
    retention: Period | None = None

    @model_validator(mode="after")
    def _check_options(self) -> Self:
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
        """Returns the fields that the sample reads."""
        fields = [*self.where, *self.by]
        if self.weight:
            fields.append(self.weight.field)
        return fields

    def kept_for(self) -> int | None:
        """Returns how long a window is kept, in event time, or None if the sample has no windows."""
        if self.every is None:
            return None
        return self.retention or DEFAULT_WINDOWS_KEPT * self.every
