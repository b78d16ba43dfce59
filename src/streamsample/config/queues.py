"""The settings of a task's labelling queue."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamsample.config.base import Fields, Period, Rate, Section, SettingError, Share
from streamsample.core.fields import is_within
from streamsample.core.times import DAY, MINUTE, span

MAX_ROUND_ITEMS = 10_000


class Queue(Section):
    budget: Rate
    round: Period | None = None
    flag_below: Share | None = None
    flag_cap: Rate | None = None
    expire: Period = 7 * DAY
    goal: Literal["train", "measure", "both"] = "both"
    overlap: Annotated[int, Field(ge=1, le=100)] = 1
    lease: Period = 10 * MINUTE
    instructions: str = ""
    show: Fields = []
    images: Fields = []
    mask: Fields = []

    @model_validator(mode="after")
    def _round_fits_budget(self) -> Self:
        if self.round and not 1 <= (items := self.round * self.budget.items / self.budget.period) <= MAX_ROUND_ITEMS:
            problem = f"gives {items:.3g} items a round; it should give from 1 to {MAX_ROUND_ITEMS:,}"
            raise SettingError("round", problem, span(self.round))
        return self

    def refuse_masking(self, used: list[str], key: str) -> None:
        for masked in self.mask:
            if needed := next((field for field in used if is_within(field, masked)), None):
                raise SettingError(f"{key}.mask", f'hides "{needed}", which annotators are given', masked)
