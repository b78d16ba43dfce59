"""The settings of a task's labelling queue."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from streamsample.config.base import Fields, Period, Rate, Section, SettingError, Share
from streamsample.core.fields import is_within
from streamsample.core.times import DAY, MINUTE, format_duration

MAX_ROUND_ITEMS = 10_000


class Queue(Section):
    """`[tasks.NAME.queue]`: how many events are picked for annotators, and what annotators see of them."""

    budget: Rate
    round: Period | None = None  # how often items are picked
    flag_below: Share | None = None  # an event with less confidence is queued at once, outside the rounds
    flag_cap: Rate | None = None  # the most items that `flag_below` may add
    expire: Period = 7 * DAY
    goal: Literal["train", "measure", "both"] = "both"
    overlap: Annotated[int, Field(ge=1, le=100)] = 1  # annotators per item
    lease: Period = 10 * MINUTE  # how long an inactive annotator keeps an item
    instructions: str = ""
    show: Fields = []
    images: Fields = []
    mask: Fields = []

    @model_validator(mode="after")
    def _check_round_size(self) -> Self:
        if not self.round:
            return self
        items = self.round * self.budget.items / self.budget.period
        if not 1 <= items <= MAX_ROUND_ITEMS:
            problem = f"gives {items:.3g} items a round; it should give from 1 to {MAX_ROUND_ITEMS:,}"
            raise SettingError("round", problem, format_duration(self.round))
        return self

    def refuse_masking(self, needed_fields: list[str], key: str) -> None:
        """Raises a SettingError if `mask` hides any of these fields. `key` is this section's key in the config."""
        for masked in self.mask:
            for field in needed_fields:
                if is_within(field, masked):
                    raise SettingError(f"{key}.mask", f'hides "{field}", which annotators are given', masked)
