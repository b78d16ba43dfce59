"""How a budget is spread over rounds, and how a round weighs its events."""

import math
from dataclasses import dataclass

import numpy as np

from streamsample.config.base import Budget
from streamsample.config.tasks import MAX_ROUND_ITEMS, Queue, Task
from streamsample.records.times import HOUR
from streamsample.records.values import Floats, Ints

USUAL_ROUND_ITEMS = 20
UNIFORM_SHARE = 0.1  # of the weight, so that confident mistakes still get seen
SHARPNESS = 4
_DOUBT = 0.005  # added to the variance that production claims; without it, an overconfident model ruins the measure
_MEAN_MEMORY = 5000  # events


@dataclass(frozen=True, slots=True)
class Schedule:
    """Rounds are known by their start, a multiple of their length."""

    budget: Budget
    flag_cap: Budget
    length: int
    by_arrival: bool = False  # a file without times has only the wall clock to spend its budget by

    @classmethod
    def of(cls, queue: Queue, row_ordered: bool = False) -> "Schedule":
        budget = queue.budget
        # A file without times has no nights to cover: it spends a period's budget in one round.
        items = min(budget.items, MAX_ROUND_ITEMS) if row_ordered else USUAL_ROUND_ITEMS
        return cls(
            budget, queue.flag_cap or budget, queue.round or -(-items * budget.period // budget.items), row_ordered
        )

    @property
    def capacity(self) -> int:
        return -(-self.length * self.budget.items // self.budget.period)

    def end(self, start: int) -> int:
        """A start is off the grid only just after the budget or the length has been changed."""
        return start - start % self.length + self.length

    def size(self, start: int) -> int:
        return max(1, self._share(self.budget, start))

    def flag_limit(self, start: int) -> int:
        return self._share(self.flag_cap, start)

    def _share(self, rate: Budget, start: int) -> int:
        """Fractions of an item carry over, so the rounds add up to the rate exactly."""
        return self.end(start) * rate.items // rate.period - start * rate.items // rate.period

    def starts(self, times: Ints, open_from: int) -> Ints:
        """An event that just missed its round joins the first open one."""
        return (times - times % self.length).clip(min=open_from)

    def earliest_welcome(self, open_from: int) -> int:
        return open_from - max(self.length, HOUR)


class Weigher:
    """Weights with a mean near 1, so that events scored by different models compete fairly.

    To train, an event weighs its uncertainty to a high power. To measure, it weighs the standard deviation of
    production's being right, by production's own confidence, which is the allocation that Neyman showed to be best.
    """

    def __init__(self, measuring_share: float) -> None:
        self._measuring_share = measuring_share
        self._for_training, self._for_measuring = _Relative(), _Relative()

    @classmethod
    def of(cls, task: Task) -> "Weigher":
        """Without production's predictions there is nothing to measure, so "both" only trains."""
        both = 0.5 if task.production_fields() else 0.0
        return cls({"train": 0.0, "measure": 1.0, "both": both}[task.queue.goal if task.queue else "both"])

    def log_weights(self, uncertainty: Floats, production_confidence: Floats) -> Floats:
        training = self._for_training(uncertainty**SHARPNESS)
        measuring = self._for_measuring(np.sqrt(production_confidence * (1 - production_confidence) + _DOUBT))
        mixed = (1 - self._measuring_share) * training + self._measuring_share * measuring
        return np.log(UNIFORM_SHARE + (1 - UNIFORM_SHARE) * mixed)


class _Relative:
    """Values over their recent mean; 1 where that says nothing."""

    def __init__(self) -> None:
        self._total = self._count = 0.0

    def __call__(self, values: Floats) -> Floats:
        known = values[~np.isnan(values)]
        fading = math.exp(-len(known) / _MEAN_MEMORY)
        self._total, self._count = fading * self._total + known.sum(), fading * self._count + len(known)
        return np.nan_to_num(values / self._total * self._count, nan=1.0) if self._total else np.ones(len(values))
