"""Selectors, which say which points of a pool may be queried. Each returns one boolean per point."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamsample.core.values import Mask
from streamsample.simulation.pool import Pool, Selector


def everything(pool: Pool) -> Mask:
    """Selects every point, even those already labelled, which is useful with a noisy oracle."""
    return np.ones(len(pool), np.bool_)


def unlabelled(pool: Pool) -> Mask:
    """Selects the points that have no label yet."""
    return ~_mask_of(pool, pool.asked)


def random_subset(count: int, of: Selector = unlabelled) -> Selector:
    """Selects up to `count` of another selector's points, drawn anew in each round."""

    def select(pool: Pool) -> Mask:
        shuffled = pool.rng.permutation(np.flatnonzero(of(pool)))
        return _mask_of(pool, shuffled[:count])

    return select


def all_but(test_set: Iterable[int]) -> Selector:
    """Selects every point outside the test set."""
    excluded = list(test_set)
    return lambda pool: ~_mask_of(pool, excluded)


def graph_walk(neighbours: Sequence[Iterable[int]] | Mapping[int, Iterable[int]]) -> Selector:
    """Selects the neighbours of the point that was queried last. The walk may start anywhere."""

    def select(pool: Pool) -> Mask:
        if not pool.asked:
            return everything(pool)
        return _mask_of(pool, neighbours[pool.asked[-1]])

    return select


def complement(selector: Selector) -> Selector:
    """Selects the points that the selector does not."""
    return lambda pool: ~selector(pool)


def intersection(*selectors: Selector) -> Selector:
    """Selects the points that all the selectors do."""
    return lambda pool: np.logical_and.reduce([selector(pool) for selector in selectors])


def union(*selectors: Selector) -> Selector:
    """Selects the points that any of the selectors does."""
    return lambda pool: np.logical_or.reduce([selector(pool) for selector in selectors])


def _mask_of(pool: Pool, points: Iterable[int]) -> Mask:
    mask = np.zeros(len(pool), np.bool_)
    mask[list(points)] = True
    return mask
