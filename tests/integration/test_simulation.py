"""The `simulate` command."""

import csv
import json
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

from streamsample.cli.main import main


def rows(count=1500):
    points = np.random.default_rng(0).normal(size=(count, 3)).round(3)
    return [
        {"a": a, "b": b, "Kind": "big" if a + b > 1 else "small", "sum": a + b + c / 9} for a, b, c in points.tolist()
    ]


@pytest.fixture
def simulate(tmp_path, capsys, monkeypatch):
    """Runs the command on a made-up file. It returns the error message, the parsed JSON or the printed text."""
    monkeypatch.chdir(tmp_path)
    with (tmp_path / "t.csv").open("w") as file:
        writer = csv.DictWriter(file, list(rows(1)[0]))
        writer.writeheader()
        writer.writerows(rows())

    def call(*options, label="kind", ignore="sum", code=0):
        assert main(["simulate", "t.csv", "--label", label, "--ignore", ignore, *map(str, options)]) == code
        out, err = capsys.readouterr()
        if code:
            return err
        return json.loads(out) if "--json" in options else out

    return call


@pytest.mark.parametrize("mode", [[], ["--pool"]], ids=["stream", "pool"])
def test_the_default_beats_random_picks_and_the_same_seeds_give_the_same_answer(simulate, mode):
    results = simulate("--budget", 80, "--seeds", 4, "--json", *mode)
    default, random = results["strategies"].values()
    assert (default["labels"], random["labels"]) == (80, 80)
    assert default["error"] < 0.6 * random["error"]
    assert default["saves"] == default["random_labels"] - 80 > 80
    assert simulate("--budget", 80, "--seeds", 4, "--json", *mode) == results


def test_it_prints_a_table_and_draws_a_panel_per_budget_and_delay(simulate, tmp_path):
    (tmp_path / "my_strategy.py").write_text("def far(beliefs):\n    return [abs(e['a']) for e in beliefs.events]\n")
    out = simulate("--budget", 30, 40, "--delay", 0, 3, "--seeds", 2, "--strategy", "my_strategy:far", "--in-order")
    assert Counter(line.split()[0] for line in out.splitlines() if line.startswith("  ")) == {
        "strategy": 1,
        "my_strategy:far": 4,
        "random": 4,
    }
    drawn = Counter(element.tag.partition("}")[2] for element in ElementTree.parse("learning-curves.svg").iter())
    assert (drawn["g"], drawn["polyline"], drawn["polygon"]) == (4, 8, 8)


def test_a_quantity_is_evaluated_by_its_absolute_error_and_a_budget_may_exceed_the_file(simulate):
    results = simulate("--budget", 40, "--seeds", 1, "--json", label="sum", ignore="kind")
    assert results["metric"] == "mean absolute error"
    assert 0.08 < results["strategies"]["default"]["error"] < 0.3  # the noise alone gives 0.09
    assert simulate("--budget", 5000, "--seeds", 1, "--json", "--pool")["strategies"]["random"]["labels"] == 1125


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ([], {"label": "knid"}, 'has no column "knid"'),
        ([], {"ignore": "c"}, 'there is no column "c"'),
        (["--strategy", "entropi"], {}, 'did you mean "entropy"'),
        (["--numeric"], {}, "is not a number"),
        (["--pool", "--delay", 1], {}, "a pool has no order and no delay"),
        (["--model", "forest"], {}, '"module:name"'),
        (["--model", "river.linear_model:LinearRegression"], {}, "a task with classes needs a classifier"),
    ],
)
def test_what_cannot_be_simulated_says_why(simulate, options, arguments, message):
    assert message in simulate(*options, **arguments, code=1)
