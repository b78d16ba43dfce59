"""The leakage audit finds planted leaks, and passes clean tables."""

import json
import subprocess
import sys
from functools import partial
from itertools import count

import numpy as np
import pandas as pd
import pytest

from streamsample.cli.main import main
from streamsample.dataset.leakage import Fit, audit_leakage
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError
from support.leaky_tables import blamed, generate_table, planted_leaks, with_split

FRAME = generate_table(0, rows=400)
NOISE = np.random.default_rng(1).normal(size=len(FRAME))


def score_by_x(features, labels, is_training):
    return features["x"][~is_training]


def constant_scores(features, labels, is_training):
    """Scores all rows alike, so that the audit skips the slow reruns."""
    return np.zeros((~is_training).sum())


def audit(frame, train=constant_scores, **options):
    return audit_leakage(Dataset.of(frame, "y"), train=train, **options)


def results(report):
    return {check.name: check.result for check in report.checks}


@pytest.mark.parametrize(
    ("name", "seed"),  # seed 0 has classes and only scores; seed 5 has a quantity and the prepared features
    [("imputation on all rows", 0), *((name, 5) for name in planted_leaks(5))],
)
def test_a_planted_leak_is_named(name, seed):
    frame, options, leak = planted_leaks(seed)[name]
    kind, _ = leak
    needs_reruns = kind.startswith("test_")
    if not needs_reruns:
        options["train"] = constant_scores
    assert leak in blamed(audit(frame, **options))


@pytest.mark.parametrize("classes", [0, 3])
def test_a_strong_honest_feature_passes_with_the_default_model(classes):
    frame = generate_table(2, 3000, classes, strength=5)[["x", "y"]]
    verdicts = [audit(frame, train=None, seed=seed).verdict for seed in range(5)]
    assert "leak" not in verdicts
    assert verdicts.count("no leak") >= 4  # By chance, the shuffles cannot tell in about one audit of twenty.


def test_few_rows_cannot_show_that_there_is_no_leak():
    assert results(audit(FRAME[:80], score_by_x))["shuffled scores"] == "cannot tell"
    assert results(audit(FRAME[:12], score_by_x))["reruns"] == "cannot tell"


def test_blanks_in_one_class_are_a_leak_unless_that_class_is_nearly_all_rows():
    frame = FRAME.assign(note=np.where((FRAME.y == 1) & (NOISE > 0.5), None, "seen"))
    assert blamed(audit(frame)) == {("label_in_absence", "note")}
    assert blamed(audit(FRAME.assign(y=(NOISE > 2.5).astype(int)))) == set()


def test_the_label_is_found_as_a_word_and_as_a_mean():
    text = [f"note {row} is {('fine', 'bad')[label]}" for row, label in enumerate(FRAME.y)]
    frame = FRAME.assign(text=text, rate=FRAME.groupby("shop").y.transform("mean"))
    assert blamed(audit(frame)) == {("label_in_column", "text"), ("target_encoding", "rate")}


def test_copies_are_told_from_natural_repeats():
    coarse = with_split(FRAME[["x", "y"]].assign(x=FRAME.x.round(2)))
    assert results(audit(coarse))["shared rows"] == "no leak"
    copied = pd.concat([coarse, coarse[:100].assign(split="test")])
    (leak,) = audit(copied).leaks
    assert (leak.kind, leak.column, min(leak.rows) >= 300) == ("shared_rows", None, True)
    assert audit(copied.drop(columns="split")).leaks == []


def test_windows_are_judged_only_in_the_users_split():
    assert audit(with_split(FRAME), time="at", window="3h").leaks[0].rows == [298, 299]
    assert results(audit(with_split(FRAME, gap=2), time="at", window="3h"))["windows"] == "no leak"
    assert results(audit(FRAME, time="at", window="3h"))["windows"] == "skipped"
    assert results(audit(with_split(FRAME.sample(frac=1, random_state=0)), time="at"))["windows"] == "cannot tell"


def test_an_export_brings_its_own_times():
    export = with_split(FRAME[["y"]]).assign(
        id=FRAME.index, time=FRAME["at"], label_time=FRAME["at"], state="observed", source="feedback", **{"event.x": 0}
    )
    export.loc[[7, 8], ["label_time", "source"]] = [["2027-01-01", "feedback"], ["2027-01-01", "answer"]]
    (leak,) = audit(export).leaks
    assert (leak.kind, leak.rows) == ("overlapping_windows", [7])


def test_a_timestamp_after_the_prediction_and_a_row_before_its_entity_are_named():
    epochs = (pd.to_datetime(FRAME["at"]) - pd.Timestamp(0)).dt.total_seconds()
    frame = FRAME.assign(seen=epochs - 60, edited=epochs + 60 * (FRAME.index == 5), opened=None)
    rows = frame.index[frame.shop == frame.shop[0]]
    frame.loc[rows[-1], "opened"] = frame["at"][rows[1]]
    report = audit(frame, time="at", entity="shop", first_known="opened")
    assert [(leak.column, leak.rows) for leak in report.leaks] == [("edited", [5]), ("shop", [0])]


def test_shuffles_catch_what_is_looked_up_by_row_number():
    def train(features, labels, is_training):
        return Fit(FRAME.y[features.index[~is_training]], importances={"x": 0.1, "looked_up": 0.9})

    kinds = "skill_after_shuffle", "ranks_repeat", "importances_repeat"
    assert blamed(audit(FRAME, train)) == {(kind, "looked_up") for kind in kinds}


def test_repeating_importances_alone_are_not_a_leak():
    report = audit(FRAME, lambda *args: Fit(score_by_x(*args), importances={"x": 0.9, "shop": 0.1}))
    assert (report.leaks, results(report)["shuffled importances"]) == ([], "cannot tell")


def test_a_noisy_function_is_compared_with_its_own_noise():
    seeds = count()

    def noisy(features, labels, is_training, leaks=False):
        scores = labels.where(is_training | leaks).groupby(features["shop"]).transform("mean")[~is_training].fillna(0)
        return scores + np.random.default_rng(next(seeds)).normal(0, 0.01, scores.shape)

    honest = audit(FRAME[["x", "shop", "y"]], noisy)
    assert (honest.leaks, results(honest)["flipped labels"]) == ([], "cannot tell")
    assert ("test_labels_used", "shop") in blamed(audit(FRAME[["x", "shop", "y"]], partial(noisy, leaks=True)))


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME, {"window": "1h"}, "--window needs --time"),
        (FRAME, {"entity": "user"}, 'no column "user"'),
        (FRAME.assign(split="dev"), {}, "choices: train, validation, test"),
        (FRAME.assign(split="train"), {}, "needs labelled rows in train, and in"),
        (FRAME, {"train": lambda features, labels, is_training: labels}, "should score the test rows"),
        (FRAME, {"train": lambda *args: score_by_x(*args) * np.nan}, "not a number"),
        (FRAME, {"train": lambda *args: 1 / 0}, "failed: ZeroDivisionError"),
    ],
)
def test_bad_input_is_refused(frame, options, message):
    with pytest.raises(InputError, match=message):
        audit(frame, **options)


def test_the_command_exits_with_1_only_on_a_leak(tmp_path, capsys):
    FRAME[["x", "shop", "y"]].assign(z=FRAME.y).to_csv(tmp_path / "t.csv", index=False)
    command = ["audit", "leakage", str(tmp_path / "t.csv"), "--label", "y", "--train", f"{__name__}:score_by_x"]
    assert main([*command, "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert (printed["verdict"], [leak["column"] for leak in printed["leaks"]]) == ("leak", ["z"])
    assert main(command) == 1
    assert "to do: unless it is known before each prediction" in capsys.readouterr().out
    assert main([*command, "--ignore", "z"]) == 0
    assert main([*command, "--time", "shop"]) == 2


def calls_exit(features, labels, is_training):
    sys.exit(1)


def test_every_failure_exits_with_2(tmp_path, capsys, monkeypatch):
    FRAME[["x", "y"]].to_csv(tmp_path / "t.csv", index=False)
    command = ["audit", "leakage", str(tmp_path / "t.csv"), "--label", "y"]
    assert main([*command, "--train", f"{__name__}:calls_exit"]) == 2
    assert "calls_exit called exit(1)" in capsys.readouterr().err

    monkeypatch.setattr("streamsample.dataset.leakage.audit_leakage", lambda *_: 1 / 0)
    assert main(command) == 2
    assert "a fault in streamsample" in capsys.readouterr().err

    script = "import sys; sys.modules['pandas'] = None; from streamsample.cli.main import main; sys.exit(main())"
    process = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True, check=False)
    assert (process.returncode, 'extra "dataset"' in process.stderr) == (2, True)


@pytest.mark.parametrize(("value", "spelled"), [("Total", '"Total"'), ([1], "[1]")])
def test_a_value_that_is_no_time_is_named_with_its_row(value, spelled):
    rows = [{"at": time, "y": row % 2} for row, time in enumerate(["2024-03-01", None, "2024-03-02", value])]
    with pytest.raises(InputError) as raised:
        audit_leakage(Dataset.of(rows, "y"), time="at")
    assert str(raised.value).startswith(f"row 3 (from 0): at = {spelled} is not a time")


def test_a_table_numbers_its_rows_as_a_file_of_answers_does():
    with pytest.raises(InputError, match=r'^row 1 \(from 0\): y = "c" is not one of'):
        Dataset.of([{"x": 1, "y": "a"}, {"x": 2, "y": "c"}], "y", classes=["a", "b"])
