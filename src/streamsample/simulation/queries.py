"""Queries, which choose the points to label from a pool's candidates."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from streamsample.core.values import Floats, Ints
from streamsample.errors import ConfigError
from streamsample.learning.strategies import Beliefs, committee, entropy, least_confidence, margin, spread
from streamsample.simulation.pool import Pool, Query

__all__ = ["argmax", "argmin", "committee", "entropy", "expected_error", "least_confidence", "margin", "spread"]

# Each of these strategies is proportional to the loss that the model expects of itself.
_EXPECTED_LOSSES = {"0/1": least_confidence, "log": entropy}
_MIN_PROBABILITY = 0.01  # A less likely class is not worth a fit.


def argmax(score: Callable[[Beliefs], Floats]) -> Query:
    """Returns a query for the candidates with the highest scores."""
    return argmin(lambda beliefs: -np.asarray(score(beliefs), np.float64))


def argmin(score: Callable[[Beliefs], Floats]) -> Query:
    """Returns a query for the candidates with the lowest scores."""

    def query(pool: Pool, candidates: Ints, count: int) -> Ints:
        order = np.argsort(score(pool.beliefs(candidates)), kind="stable")
        return candidates[order[:count]]

    return query


def expected_error(loss: Literal["0/1", "log"] = "0/1", tries: int = 25, judged_on: int = 500) -> Query:
    """Returns a query for the points whose labels would leave the least expected loss (Roy and McCallum 2001).

    Trying a point costs one fit per likely class. So only the most uncertain candidates are tried, `tries` more than
    are wanted, and the loss is estimated on `judged_on` random points of the pool.
    """
    if loss not in _EXPECTED_LOSSES:
        raise ConfigError(f'loss = "{loss}" should be "0/1" or "log"')

    def query(pool: Pool, candidates: Ints, count: int) -> Ints:
        classes = pool.learner.task.classes
        if not classes:
            raise ConfigError("expected error reduction needs classes")
        shortlist = argmax(margin)(pool, candidates, count + tries)
        evaluation_points = pool.rng.permutation(len(pool))[:judged_on]
        evaluation_set = pool.learner.features([pool.events[point] for point in evaluation_points])

        def loss_after_labelling(point: int, probabilities: Floats) -> float:
            likely_classes = np.flatnonzero(probabilities >= min(_MIN_PROBABILITY, probabilities.max()))
            losses = []
            for index in likely_classes:
                beliefs = pool.supposing(point, classes[index]).beliefs(evaluation_set)
                losses.append(_EXPECTED_LOSSES[loss](beliefs).mean())
            return float(np.average(losses, weights=probabilities[likely_classes]))

        expected_losses = list(map(loss_after_labelling, shortlist.tolist(), pool.beliefs(shortlist).probabilities))
        return shortlist[np.argsort(expected_losses)[:count]]

    return query
