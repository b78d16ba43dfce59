"""How a budget is spread over rounds."""

from dataclasses import dataclass

from streamsample.config.base import Budget
from streamsample.config.queues import MAX_ROUND_ITEMS, Queue
from streamsample.records.times import HOUR
from streamsample.records.values import Ints

USUAL_ROUND_ITEMS = 20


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
