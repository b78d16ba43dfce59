"""Oracles, which give the label of a point in a pool. The random ones draw a new label each time they are asked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamsample.simulation.pool import Oracle


def lookup(labels: Sequence[Any] | Mapping[int, Any]) -> Oracle:
    """Returns an oracle that answers `labels[point]`."""
    return labels.__getitem__


def bernoulli(chances: Sequence[float], seed: int = 0) -> Oracle:
    """Returns an oracle that answers True with the probability `chances[point]`."""
    rng = np.random.default_rng(seed)
    return lambda point: bool(rng.random() < chances[point])


def multinomial(chances: Sequence[Sequence[float]], classes: Sequence[Any], seed: int = 0) -> Oracle:
    """Returns an oracle that draws a class. `chances` has a row of probabilities per point, and a column per class."""
    rng = np.random.default_rng(seed)
    return lambda point: classes[rng.choice(len(classes), p=chances[point])]
