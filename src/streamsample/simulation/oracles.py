"""Oracles give a point's label. The random ones answer afresh each time that they are asked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamsample.simulation.pool import Oracle


def lookup(labels: Sequence[Any] | Mapping[int, Any]) -> Oracle:
    return labels.__getitem__


def bernoulli(chances: Sequence[float], seed: int = 0) -> Oracle:
    """True, with each point's chance."""
    rng = np.random.default_rng(seed)
    return lambda point: bool(rng.random() < chances[point])


def multinomial(chances: Sequence[Sequence[float]], classes: Sequence[Any], seed: int = 0) -> Oracle:
    """A row of `chances` per point, and a column per class."""
    rng = np.random.default_rng(seed)
    return lambda point: classes[rng.choice(len(classes), p=chances[point])]
