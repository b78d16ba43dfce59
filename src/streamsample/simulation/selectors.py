"""Selectors say which points of a pool may be asked, as one boolean per point."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamsample.core.values import Mask
from streamsample.simulation.pool import Pool, Selector


def everything(pool: Pool) -> Mask:
    """A point may be asked again, which is of use with a noisy oracle."""
    return np.ones(len(pool), np.bool_)


def unlabelled(pool: Pool) -> Mask:
    return ~_only(pool, pool.asked)


def random_subset(count: int, of: Selector = unlabelled) -> Selector:
    """Drawn afresh for each round."""
    return lambda pool: _only(pool, pool.rng.permutation(np.flatnonzero(of(pool)))[:count])


def all_but(test_set: Iterable[int]) -> Selector:
    points = list(test_set)
    return lambda pool: ~_only(pool, points)


def graph_walk(neighbours: Sequence[Iterable[int]] | Mapping[int, Iterable[int]]) -> Selector:
    """The neighbours of the point that was asked last. The walk may start anywhere."""
    return lambda pool: _only(pool, neighbours[pool.asked[-1]]) if pool.asked else everything(pool)


def complement(selector: Selector) -> Selector:
    return lambda pool: ~selector(pool)


def intersection(*selectors: Selector) -> Selector:
    return lambda pool: np.logical_and.reduce([selector(pool) for selector in selectors])


def union(*selectors: Selector) -> Selector:
    return lambda pool: np.logical_or.reduce([selector(pool) for selector in selectors])


def _only(pool: Pool, points: Iterable[int]) -> Mask:
    mask = np.zeros(len(pool), np.bool_)
    mask[list(points)] = True
    return mask
