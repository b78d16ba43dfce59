"""Query strategies. Each gives an uncertainty per event: 0 or more, and higher for an event more worth labelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamsample.core.values import Floats, Ints, Record

COMMITTEE_SIZE = 5
_TINY = 1e-300  # guards against the logarithm of 0, and division by 0


@dataclass(frozen=True, slots=True)
class Beliefs:
    """The model's predictions for a batch of events, which a strategy is given."""

    events: Sequence[Record]
    members: Floats  # by member of the committee, event and class; for a number, one prediction in place of the classes
    costs: Floats | None = None  # a row per true class, a column per predicted one

    @property
    def probabilities(self) -> Floats:
        """The mean over the members: a row per event, and a column per class."""
        mean: Floats = self.members.mean(axis=0)
        return mean

    @property
    def cost_weighted_probabilities(self) -> Floats:
        """The probabilities, each weighted by the cost of missing its class, and normalised again."""
        if self.costs is None:
            return self.probabilities
        weighted = self.probabilities * self.costs.sum(axis=1) + _TINY
        return np.asarray(weighted / weighted.sum(axis=1, keepdims=True))

    @property
    def choices(self) -> Ints:
        """The index of each event's likeliest class or, with costs, of the class with the least expected cost."""
        if self.costs is None:
            return np.asarray(self.probabilities.argmax(axis=1))
        return np.asarray((self.probabilities @ self.costs).argmin(axis=1))


def margin(beliefs: Beliefs) -> Floats:
    """Returns 1 minus the gap between the two best classes.

    With costs, the gap is the expected extra cost of the second best, relative to its expected absolute value.

    >>> margin(Beliefs([], np.array([[[0.5, 0.3, 0.2], [0.9, 0.1, 0.0]]]))).round(2).tolist()
    [0.8, 0.2]
    """
    probabilities = beliefs.probabilities
    costs = beliefs.costs
    if costs is None:
        top_two = probabilities if probabilities.shape[1] == 2 else np.sort(probabilities)[:, -2:]
        return np.asarray(1 - np.abs(top_two[:, 1] - top_two[:, 0]))
    best, second_best = np.argsort(probabilities @ costs)[:, :2].T
    regrets = probabilities * (costs.T[second_best] - costs.T[best])
    return np.asarray(1 - regrets.sum(axis=1) / (np.abs(regrets).sum(axis=1) + _TINY))


def least_confidence(beliefs: Beliefs) -> Floats:
    """Returns 1 minus the probability of the likeliest class, scaled to reach 1."""
    probabilities = beliefs.cost_weighted_probabilities
    return np.asarray((1 - probabilities.max(axis=1)) / (1 - 1 / probabilities.shape[1]))


def entropy(beliefs: Beliefs) -> Floats:
    """Returns the entropy of the probabilities, scaled to reach 1."""
    probabilities = beliefs.cost_weighted_probabilities
    return np.asarray(_entropy(probabilities) / np.log(probabilities.shape[1]))


def committee(beliefs: Beliefs) -> Floats:
    """Returns how much the members disagree: their mean Kullback-Leibler divergence from their average."""
    return np.asarray((_entropy(beliefs.probabilities) - _entropy(beliefs.members).mean(axis=0)).clip(0))


def spread(beliefs: Beliefs) -> Floats:
    """Returns the standard deviation of the members' predictions of a number."""
    return np.asarray(beliefs.members[:, :, 0].std(axis=0))


def uniform(beliefs: Beliefs) -> Floats:
    """Returns 1 for every event."""
    return np.ones(beliefs.members.shape[1])


def _entropy(probabilities: Floats) -> Floats:
    return np.asarray(-(probabilities * np.log(probabilities + _TINY)).sum(axis=-1))


class Strategy(NamedTuple):
    """A scoring function, with the settings that suit it."""

    score: Callable[[Beliefs], Floats]
    sharpness: float = 6  # An event's sampling weight is its score to this power.
    members: int = 1  # the size of the committee that it needs


STRATEGIES = {
    "margin": Strategy(margin),
    "least_confidence": Strategy(least_confidence),
    "entropy": Strategy(entropy, sharpness=10),
    "committee": Strategy(committee, sharpness=2, members=COMMITTEE_SIZE),
    "spread": Strategy(spread, sharpness=2, members=COMMITTEE_SIZE),
    "random": Strategy(uniform),
}
