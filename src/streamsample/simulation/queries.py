"""Query strategies choose, of a pool's candidates, those to ask."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from streamsample.core.values import Floats, Ints
from streamsample.errors import ConfigError
from streamsample.learning.strategies import Beliefs, committee, entropy, least_confidence, margin, spread
from streamsample.simulation.pool import Pool, Query

__all__ = ["argmax", "argmin", "committee", "entropy", "expected_error", "least_confidence", "margin", "spread"]
_LOSSES = {"0/1": least_confidence, "log": entropy}  # each in proportion to the loss that the model itself expects
_UNLIKELY = 0.01


def argmax(score: Callable[[Beliefs], Floats]) -> Query:
    return argmin(lambda beliefs: -np.asarray(score(beliefs), np.float64))


def argmin(score: Callable[[Beliefs], Floats]) -> Query:
    return lambda pool, candidates, count: candidates[
        np.argsort(score(pool.beliefs(candidates)), kind="stable")[:count]
    ]


def expected_error(loss: Literal["0/1", "log"] = "0/1", tries: int = 25, judged_on: int = 500) -> Query:
    """Expected error reduction (Roy and McCallum 2001): the points whose answers would leave the least expected loss.

    Each try costs a fit per likely class. So only `tries` more candidates than are wanted are tried, the most
    uncertain, and the loss is taken on `judged_on` random points of the pool.
    """
    if loss not in _LOSSES:
        raise ConfigError(f'loss = "{loss}" should be "0/1" or "log"')

    def query(pool: Pool, candidates: Ints, count: int) -> Ints:
        if not (classes := pool.learner.task.classes):
            raise ConfigError("expected error reduction needs classes")
        tried = argmax(margin)(pool, candidates, count + tries)
        judges = pool.learner.features([pool.events[at] for at in pool.rng.permutation(len(pool))[:judged_on]])

        def expected_loss(point: int, chances: Floats) -> float:
            likely = np.flatnonzero(chances >= min(_UNLIKELY, chances.max()))
            left = [_LOSSES[loss](pool.supposing(point, classes[at]).beliefs(judges)).mean() for at in likely]
            return float(np.average(left, weights=chances[likely]))

        losses = list(map(expected_loss, tried.tolist(), pool.beliefs(tried).probabilities))
        return tried[np.argsort(losses)[:count]]

    return query
