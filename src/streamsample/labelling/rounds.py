"""Spreads a labelling budget over rounds: spans of event time, each of which picks its share of items."""

from dataclasses import dataclass

import numpy as np

from streamsample.config.base import Budget
from streamsample.config.queues import MAX_ROUND_ITEMS, Queue
from streamsample.core.times import HOUR
from streamsample.core.values import Ints

USUAL_ROUND_ITEMS = 20
_MIN_STEPS_BACK = 20  # in time, for a batch to count as unordered; an ordered batch has one for each partition


@dataclass(frozen=True, slots=True)
class Schedule:
    """The times and sizes of a queue's rounds. A round is known by its start, which is a multiple of its length."""

    budget: Budget
    flag_cap: Budget
    length: int
    by_arrival: bool = False  # for a file without times, whose events go into rounds by the wall clock

    @classmethod
    def of(cls, queue: Queue, row_ordered: bool = False) -> "Schedule":
        budget = queue.budget
        # A file without times is read all at once, so it spends a whole period's budget in one round.
        items = min(budget.items, MAX_ROUND_ITEMS) if row_ordered else USUAL_ROUND_ITEMS
        length = queue.round or _divide_rounding_up(items * budget.period, budget.items)
        return cls(budget, queue.flag_cap or budget, length, by_arrival=row_ordered)

    @property
    def capacity(self) -> int:
        """The most items that any round picks."""
        return _divide_rounding_up(self.length * self.budget.items, self.budget.period)

    def end(self, start: int) -> int:
        """Returns the next multiple of the length. Just after the length has changed, a start may not be one."""
        return start - start % self.length + self.length

    def size(self, start: int) -> int:
        """Returns how many items a round picks."""
        return max(1, self._share(self.budget, start))

    def flag_limit(self, start: int) -> int:
        """Returns how many low-confidence events may be flagged during a round."""
        return self._share(self.flag_cap, start)

    def _share(self, rate: Budget, start: int) -> int:
        """Returns a round's share of a rate. Fractions of an item carry over, so the rounds add up exactly."""
        return self.end(start) * rate.items // rate.period - start * rate.items // rate.period

    def starts(self, times: Ints, open_from: int) -> Ints:
        """Returns the start of each event's round. An event whose round has closed joins the first open one."""
        return (times - times % self.length).clip(min=open_from)

    def late_before(self, open_from: int) -> int:
        """Returns the time before which events are later than a slow partition would explain."""
        return open_from - max(self.length, HOUR)

    def unordered_since(self, times: Ints) -> int | None:
        """Returns the time from which more events may come, if a batch is in no time order, as a nightly job's is."""
        steps_back = int((np.diff(times) < -self.length).sum())
        if steps_back < max(_MIN_STEPS_BACK, len(times) // 10):
            return None
        lower_quartile, upper_quartile = np.quantile(times, [0.25, 0.75]).tolist()
        return int(lower_quartile - (upper_quartile - lower_quartile))


def _divide_rounding_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)
