"""`simulate`, and the pool's loop."""

import csv
import json
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

from streamsample.cli.main import main
from streamsample.simulation import Pool, oracles, queries, selectors
from streamsample.simulation.replay import Point
from streamsample.simulation.study import labels_needed


def rows(count=1500):
    points = np.random.default_rng(0).normal(size=(count, 3)).round(3)
    return [
        {"a": a, "b": b, "Kind": "big" if a + b > 1 else "small", "sum": a + b + c / 9} for a, b, c in points.tolist()
    ]


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "t.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows(1)[0]))
        writer.writeheader()
        writer.writerows(rows())

    def call(*options, label="kind", ignore="sum", code=0):
        assert main(["simulate", "t.csv", "--label", label, "--ignore", ignore, *map(str, options)]) == code
        out, err = capsys.readouterr()
        return err if code else json.loads(out) if "--json" in options else out

    return call


@pytest.mark.parametrize("mode", [[], ["--pool"]], ids=["stream", "pool"])
def test_the_default_beats_random_picks_and_the_same_seeds_give_the_same_answer(simulate, mode):
    found = simulate("--budget", 80, "--seeds", 4, "--json", *mode)
    default, random = found["strategies"].values()
    assert (default["labels"], random["labels"]) == (80, 80)
    assert default["error"] < 0.6 * random["error"]
    assert default["saves"] == default["random_labels"] - 80 > 80
    assert simulate("--budget", 80, "--seeds", 4, "--json", *mode) == found


def test_it_prints_a_table_and_draws_a_panel_per_budget_and_delay(simulate, tmp_path):
    (tmp_path / "own_strategy.py").write_text("def far(beliefs):\n    return [abs(e['a']) for e in beliefs.events]\n")
    out = simulate("--budget", 30, 40, "--delay", 0, 3, "--seeds", 2, "--strategy", "own_strategy:far", "--in-order")
    assert Counter(line.split()[0] for line in out.splitlines() if line.startswith("  ")) == {
        "strategy": 1,
        "own_strategy:far": 4,
        "random": 4,
    }
    drawn = Counter(element.tag.partition("}")[2] for element in ElementTree.parse("learning-curves.svg").iter())
    assert (drawn["g"], drawn["polyline"], drawn["polygon"]) == (4, 8, 8)


def test_a_quantity_is_judged_by_its_absolute_error_and_a_budget_may_exceed_the_file(simulate):
    found = simulate("--budget", 40, "--seeds", 1, "--json", label="sum", ignore="kind")
    assert found["metric"] == "mean absolute error"
    assert 0.08 < found["strategies"]["default"]["error"] < 0.3  # the noise alone gives 0.09
    assert simulate("--budget", 5000, "--seeds", 1, "--json", "--pool")["strategies"]["random"]["labels"] == 1125


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ([], {"label": "knid"}, 'has no column "knid"'),
        ([], {"ignore": "c"}, 'there is no column "c"'),
        (["--strategy", "entropi"], {}, 'did you mean "entropy"'),
        (["--numeric"], {}, "is not a number"),
        (["--pool", "--delay", 1], {}, "a pool has no order and no delay"),
        (["--model", "forest"], {}, '"module:name"'),
    ],
)
def test_what_cannot_be_simulated_says_why(simulate, options, given, message):
    assert message in simulate(*options, **given, code=1)


def test_labels_needed_are_read_off_the_curve():
    curve = [Point(100, 0.3), Point(400, 0.1)]
    assert [labels_needed(error, curve) for error in (0.4, 0.2, 0.05)] == [(100, False), (200, False), (400, True)]


def line(count=21, **options):
    return Pool([{"x": x} for x in np.linspace(-1, 1, count).tolist()], classes=[False, True], features="x", **options)


def test_selectors_and_their_combinations():
    pool = line(6)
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
def test_queries_home_in_on_the_border_in_batches(query):
    pool, sizes = line(), []
    pool.tell([0, 20], [False, True])
    oracle = oracles.lookup([point > 13 for point in range(21)])
    pool.run(selectors.unlabelled, query, oracle, budget=9, batch=2, callback=lambda own: sizes.append(len(own.asked)))
    assert sizes == [4, 6, 8, 10, 11]
    assert {13, 14} <= set(pool.asked)
    assert set(pool.next_batch(selectors.everything, queries.argmin(queries.margin), 3)) <= set(range(8))


def test_noisy_oracles_can_be_asked_again_and_a_run_ends_with_its_candidates():
    pool = line(2)
    pool.run(selectors.everything, queries.argmax(queries.entropy), oracles.bernoulli([0.2, 0.9]), budget=300, batch=2)
    assert pool.learner.predict(pool.events)[:, 1] == pytest.approx([0.2, 0.9], abs=0.1)
    pool.run(selectors.unlabelled, queries.argmax(queries.entropy), oracles.bernoulli([0, 1]), budget=5)
    assert len(pool.asked) == 300
    oracle = oracles.multinomial([[0.7, 0, 0.3]], "abc")
    assert Counter(oracle(0) for _ in range(1000)) == pytest.approx({"a": 700, "c": 300}, abs=60)
