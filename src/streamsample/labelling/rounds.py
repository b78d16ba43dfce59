"""How a budget is spread over rounds."""

from dataclasses import dataclass

import numpy as np

from streamsample.config.base import Budget
from streamsample.config.queues import MAX_ROUND_ITEMS, Queue
from streamsample.core.times import HOUR
from streamsample.core.values import Ints

USUAL_ROUND_ITEMS = 20
_LEAST_STEPS_BACK = 20  # an ordered batch has one for each partition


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
        """An event whose round has closed joins the first open one."""
        return (times - times % self.length).clip(min=open_from)

    def late_before(self, open_from: int) -> int:
        """Events from before this time are late by more than a slow partition explains."""
        return open_from - max(self.length, HOUR)

    def unordered_since(self, times: Ints) -> int | None:
        """If a batch is in no order of time, as a nightly job's is: the time from which more events may yet come."""
        steps_back = int((np.diff(times) < -self.length).sum())
        if steps_back < max(_LEAST_STEPS_BACK, len(times) // 10):
            return None
        low, high = np.quantile(times, [0.25, 0.75]).tolist()
        return int(low - (high - low))
