"""Pool-based active learning on a fixed list of events. A point is an index into that list."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streamsample.core.values import Ints, Mask, Record
from streamsample.learning.learner import Learner
from streamsample.learning.strategies import Beliefs

Selector = Callable[["Pool"], Mask]  # returns which points may be queried now
Query = Callable[["Pool", Ints, int], Ints]  # given the candidates and a count, returns up to that many to label
Oracle = Callable[[int], Any]  # returns a point's label


class Pool:
    """Holds the events, the labels so far, and a `Learner` that is built from `options`.

    `asked` and `labels` list every labelled point and its label, in order, repeats included.
    """

    def __init__(self, events: Sequence[Record], *, seed: int = 0, **options: Any) -> None:
        self.events = events
        self.rng = np.random.default_rng(seed)
        self.asked: list[int] = []
        self.labels: list[Any] = []
        self._learner_options: dict[str, Any] = options | {"seed": seed}
        self.learner = Learner(**self._learner_options)
        self._features = self.learner.features(events)

    def __len__(self) -> int:
        return len(self.events)

    def tell(self, points: Iterable[int], labels: Iterable[Any]) -> None:
        """Records the labels of these points, and trains the learner on them."""
        points = list(map(int, points))
        labels = list(labels)
        self.learner.learn(self._events_at(points), labels)
        self.asked += points
        self.labels += labels

    def beliefs(self, points: Ints) -> Beliefs:
        """Returns the learner's predictions for these points."""
        whole_pool = self.learner.beliefs(self._features)
        return Beliefs(self._events_at(points.tolist()), whole_pool.members[:, points], whole_pool.costs)

    def supposing(self, point: int, label: Any) -> Learner:
        """Returns a new learner, trained on the labels so far and on this one. The pool does not change."""
        learner = Learner(**self._learner_options)
        learner.learn(self._events_at([*self.asked, point]), [*self.labels, label])
        return learner

    def next_batch(self, selector: Selector, query: Query, count: int = 1) -> Ints:
        """Returns up to `count` points to label next.

        Ties are broken at random. Until two different labels are known, the whole choice is random.
        """
        candidates = self.rng.permutation(np.flatnonzero(selector(self)))
        if not len(candidates) or len(set(self.labels)) < 2:
            return candidates[:count]
        return np.asarray(query(self, candidates, count))

    def run(
        self,
        selector: Selector,
        query: Query,
        oracle: Oracle,
        *,
        budget: int,
        batch: int = 1,
        callback: Callable[["Pool"], object] | None = None,
    ) -> None:
        """Asks the oracle for `budget` more labels, in rounds of `batch`, and calls `callback` after each round.

        It stops early if the selector offers no point.
        """
        goal = len(self.asked) + budget
        while len(self.asked) < goal:
            points = self.next_batch(selector, query, min(batch, goal - len(self.asked)))
            if not len(points):
                return
            self.tell(points, map(oracle, points.tolist()))
            if callback:
                callback(self)

    def _events_at(self, points: Iterable[int]) -> list[Record]:
        return [self.events[point] for point in points]
