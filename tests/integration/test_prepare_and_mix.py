"""The commands `prepare` and `mix`, and the multi-task example."""

import json
import runpy
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from streamsample.cli.main import main
from streamsample.dataset.mixing import schedule
from streamsample.errors import InputError
from support.step_tables import blobs, mixed_table


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("synonyms.txt").write_text("big, large\n")
    Path("templates.toml").write_text('[slots]\nn = [5, 9]\n[templates]\nrare = ["win {n} now"]\nusual = ["hello"]\n')


@pytest.fixture
def prepare(capsys):
    blobs().write("t.csv")

    def call(*specs, file="t.csv", code=0, extra_args=()):
        options = [part for spec in specs for part in ("--step", spec)]
        assert (
            main(["prepare", file, "--label", "y", "--ignore", "truth", *options, "--out", "o.csv", *extra_args])
            == code
        )
        output = capsys.readouterr()
        return output.err if code else output.out

    return call


def test_prepare_runs_built_in_and_user_steps_and_counts_their_rows(prepare):
    Path("my_steps.py").write_text(
        "from dataclasses import replace\n"
        "def cut(data, rows): return replace(data, frame=data.frame[rows:])\n"
        "def broken(data): return 1 / 0\n"
    )
    summary = json.loads(
        prepare("my_steps:cut(rows=40)", "split(shares=(75, 25))", " smote ( ratio=1 )", extra_args=["--json"])
    )
    cut, split, smote = summary["steps"]
    assert cut["before"]["classes"] == {"0": 200, "1": 40}
    assert cut["after"]["rows"] == 200
    assert split["after"]["training"] == 150
    written = pd.read_csv("o.csv")
    assert len(written) == smote["after"]["rows"]
    assert Counter(written["y"][written["split"] == "train"]) == dict.fromkeys((0, 1), split["after"]["classes"]["0"])
    assert "rows from smote, which would land on both sides" in prepare("split", file="o.csv", code=1)
    assert "my_steps:broken: ZeroDivisionError" in prepare("my_steps:broken", code=1)
    shown = [line.split() for line in prepare("undersample", "class_weights").splitlines()]
    assert ["class", "0", "200", "40", "40"] in shown
    assert ["weight", "of", "1", "40"] in shown


@pytest.mark.parametrize(
    ("specs", "problem"),
    [
        (["smoat"], 'did you mean "smote"?'),
        (["smote(neighbors=3)"], 'did you mean "neighbours"?'),
        (["smote(neighbours=0)"], "smote: neighbours = 0 should be greater than 0"),
        (["split(shares='half')"], 'split: shares = "half"'),
        (["smote(3)"], "with plain values"),
        (["smote(seed=len('a'))"], "with plain values"),
        (["smote()()"], "with plain values"),
        (["smote("], "with plain values"),
        (["absent:step"], "cannot be imported"),
        (["builtins:len"], "should return a Dataset"),
        (["oversample", "split"], "split should come before oversample"),
        (["two_phase", "noise"], "two_phase should be the last step"),
        (["self_train"], "no training row has a blank"),
        (["resample_by_error(model='sklearn.linear_model:Ridge')"], "should be a classifier"),
        (["swap_words"], "say which column holds the text"),
        (["templates(column='a')"], 'templates.toml: "rare"'),
        (["templates(column='a', file='none.toml')"], "none.toml: No such file"),
    ],
)
def test_prepare_refuses(prepare, specs, problem):
    message = prepare(*specs, code=1)
    assert problem in message
    assert message.count("\n") == 1
    assert not Path("o.csv").exists()


def test_mix_prints_a_schedule_of_each_files_training_rows(capsys):
    mixed_table().write("a.parquet")
    blobs((30, 10)).write("b.csv.gz")
    assert main(["mix", "a.parquet", "b.csv.gz", "--batch", "10", "--weights", "inverse"]) == 0
    batches = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert Counter(batch["epoch"] for batch in batches) == dict.fromkeys(range(1, 6), 16)
    assert {batch["task"]: batch["weight"] for batch in batches} == pytest.approx({"a": 0.5, "b": 1.5})
    assert {row for batch in batches if batch["task"] == "a" for row in batch["rows"]} == set(range(120))
    assert main(["mix", "b.csv.gz", "--power", "nan"]) == main(["mix", "b.csv.gz", "b.csv.gz"]) == 1
    with pytest.raises(InputError, match='"b" has no training rows'):
        next(schedule({"a": 3, "b": []}))


def test_the_multitask_example_helps_its_smallest_task(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/training/multitask.py"), run_name="__main__")
    task, _, alone, together, _ = capsys.readouterr().out.splitlines()[-1].split()
    assert task == "churn"
    assert float(together) < 0.7 * float(alone)
