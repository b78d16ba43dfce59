"""Pool-based active learning: selectors, queries and oracles. Also reading a learning curve."""

from collections import Counter

import numpy as np
import pytest

from streamsample.simulation import Pool, oracles, queries, selectors
from streamsample.simulation.replay import Point
from streamsample.simulation.study import labels_needed


def test_labels_needed_are_read_off_the_curve():
    curve = [Point(100, 0.3), Point(400, 0.1)]
    assert [labels_needed(error, curve) for error in (0.4, 0.2, 0.05)] == [(100, False), (200, False), (400, True)]


def pool_on_a_line(count=21, **options):
    events = [{"x": x} for x in np.linspace(-1, 1, count).tolist()]
    return Pool(events, classes=[False, True], features="x", **options)


def test_selectors_and_their_combinations():
    pool = pool_on_a_line(6)
    walk = selectors.graph_walk([[1], [0, 2], [1, 3], [2, 4], [3, 5], [4]])

    def points(selector):
        return np.flatnonzero(selector(pool)).tolist()

    assert points(walk) == points(selectors.everything) == [0, 1, 2, 3, 4, 5]
    pool.tell([1, 2], [False, False])
    assert points(selectors.complement(selectors.unlabelled)) == [1, 2]
    assert points(selectors.intersection(walk, selectors.unlabelled)) == [3]
    assert points(selectors.union(walk, selectors.all_but(range(5)))) == [1, 3, 5]
    subsets = [points(selectors.random_subset(2)) for _ in range(30)]
    assert ({len(subset) for subset in subsets}, {*np.ravel(subsets)}) == ({2}, {0, 3, 4, 5})


@pytest.mark.parametrize(
    "query", [queries.argmax(queries.margin), queries.expected_error("0/1", 4), queries.expected_error("log", 4)]
)
def test_queries_find_the_decision_boundary_in_batches(query):
    pool = pool_on_a_line()
    sizes = []
    pool.tell([0, 20], [False, True])
    oracle = oracles.lookup([point > 13 for point in range(21)])
    pool.run(selectors.unlabelled, query, oracle, budget=9, batch=2, callback=lambda _: sizes.append(len(pool.asked)))
    assert sizes == [4, 6, 8, 10, 11]
    assert {13, 14} <= set(pool.asked)
    assert set(pool.next_batch(selectors.everything, queries.argmin(queries.margin), 3)) <= set(range(8))


def test_noisy_oracles_can_be_asked_again_and_a_run_ends_with_its_candidates():
    pool = pool_on_a_line(2)
    pool.run(selectors.everything, queries.argmax(queries.entropy), oracles.bernoulli([0.2, 0.9]), budget=300, batch=2)
    assert pool.learner.predict(pool.events)[:, 1] == pytest.approx([0.2, 0.9], abs=0.1)
    pool.run(selectors.unlabelled, queries.argmax(queries.entropy), oracles.bernoulli([0, 1]), budget=5)
    assert len(pool.asked) == 300
    oracle = oracles.multinomial([[0.7, 0, 0.3]], "abc")
    assert Counter(oracle(0) for _ in range(1000)) == pytest.approx({"a": 700, "c": 300}, abs=60)
