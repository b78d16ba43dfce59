"""How unsure a model is. A strategy gives one score per event: 0 or more, and higher to be asked sooner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints, Record

COMMITTEE_SIZE = 5


@dataclass(frozen=True, slots=True)
class Beliefs:
    events: Sequence[Record]
    members: Floats  # by member of the committee, event and class; for a number, one prediction in place of the classes
    costs: Floats | None = None  # a row per true class, a column per predicted one

    @property
    def probabilities(self) -> Floats:
        mean: Floats = self.members.mean(axis=0)
        return mean

    @property
    def stakes(self) -> Floats:
        """The probabilities, each weighed by what it costs to miss its class."""
        if self.costs is None:
            return self.probabilities
        weighed = self.probabilities * self.costs.sum(axis=1) + 1e-300
        return np.asarray(weighed / weighed.sum(axis=1, keepdims=True))

    @property
    def choices(self) -> Ints:
        """The likeliest class or, with costs, the cheapest to predict."""
        return np.asarray(
            (self.probabilities if self.costs is None else -self.probabilities @ self.costs).argmax(axis=1)
        )


def margin(beliefs: Beliefs) -> Floats:
    """1 less the gap between the two best classes.

    >>> margin(Beliefs([], np.array([[[0.5, 0.3, 0.2], [0.9, 0.1, 0.0]]]))).round(2).tolist()
    [0.8, 0.2]
    """
    probabilities, costs = beliefs.probabilities, beliefs.costs
    if costs is None:
        second, best = (probabilities if probabilities.shape[1] == 2 else np.sort(probabilities)[:, -2:]).T
        return np.asarray(1 - np.abs(best - second))
    best, second = np.argsort(probabilities @ costs)[:, :2].T
    regrets = probabilities * (costs.T[second] - costs.T[best])
    return np.asarray(1 - regrets.sum(axis=1) / (np.abs(regrets).sum(axis=1) + 1e-300))


def least_confidence(beliefs: Beliefs) -> Floats:
    stakes = beliefs.stakes
    return np.asarray((1 - stakes.max(axis=1)) / (1 - 1 / stakes.shape[1]))


def entropy(beliefs: Beliefs) -> Floats:
    stakes = beliefs.stakes
    return np.asarray(_entropy(stakes) / np.log(stakes.shape[1]))


def committee(beliefs: Beliefs) -> Floats:
    """How much the members disagree: their mean divergence from their average."""
    return np.asarray((_entropy(beliefs.probabilities) - _entropy(beliefs.members).mean(axis=0)).clip(0))


def spread(beliefs: Beliefs) -> Floats:
    """For a number: the standard deviation of the members' predictions."""
    return np.asarray(beliefs.members[:, :, 0].std(axis=0))


def _entropy(probabilities: Floats) -> Floats:
    return np.asarray(-(probabilities * np.log(probabilities + 1e-300)).sum(axis=-1))


class Strategy(NamedTuple):
    score: Callable[[Beliefs], Floats]
    sharpness: float = 6  # an event's weight is its score to this power
    members: int = 1


STRATEGIES = {
    "margin": Strategy(margin),
    "least_confidence": Strategy(least_confidence),
    "entropy": Strategy(entropy, 10),
    "committee": Strategy(committee, 2, COMMITTEE_SIZE),
    "spread": Strategy(spread, 2, COMMITTEE_SIZE),
    "random": Strategy(lambda beliefs: np.ones(beliefs.members.shape[1])),
}
