"""Active learning on a fixed pool of events. Points are places in the pool, from 0."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from streamsample.core.values import Ints, Mask, Record
from streamsample.learning.learner import Learner
from streamsample.learning.strategies import Beliefs

Selector = Callable[["Pool"], Mask]  # which points may be asked now
Query = Callable[["Pool", Ints, int], Ints]  # of these candidates, up to so many to ask
Oracle = Callable[[int], Any]  # a point's label


class Pool:
    """`options` are a Learner's. `asked` and `labels` hold every answer so far, in order, repeats included."""

    def __init__(self, events: Sequence[Record], *, seed: int = 0, **options: Any) -> None:
        self.events, self.rng = events, np.random.default_rng(seed)
        self.asked: list[int] = []
        self.labels: list[Any] = []
        self._options: dict[str, Any] = options | {"seed": seed}
        self.learner = Learner(**self._options)
        self._features = self.learner.features(events)

    def __len__(self) -> int:
        return len(self.events)

    def tell(self, points: Iterable[int], labels: Iterable[Any]) -> None:
        points, labels = list(map(int, points)), list(labels)
        self.learner.learn([self.events[point] for point in points], labels)
        self.asked += points
        self.labels += labels

    def beliefs(self, points: Ints) -> Beliefs:
        whole = self.learner.beliefs(self._features)
        return Beliefs([self.events[point] for point in points.tolist()], whole.members[:, points], whole.costs)

    def supposing(self, point: int, label: Any) -> Learner:
        """A learner that has one more answer."""
        learner = Learner(**self._options)
        learner.learn([self.events[at] for at in (*self.asked, point)], [*self.labels, label])
        return learner

    def next_batch(self, selector: Selector, query: Query, count: int = 1) -> Ints:
        """Ties fall at random, and so does everything until two different labels are known."""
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
        """Asks for `budget` more labels, or until the selector offers none. `callback` follows each round."""
        last = len(self.asked) + budget
        while (left := last - len(self.asked)) > 0 and len(
            points := self.next_batch(selector, query, min(batch, left))
        ):
            self.tell(points, map(oracle, points.tolist()))
            if callback:
                callback(self)
