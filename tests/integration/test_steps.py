"""The steps that add labels, balance and augment, `prepare`, and the mixing of tasks."""

import json
import runpy
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from scipy.spatial.distance import cdist
from scipy.stats import chisquare
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils.class_weight import compute_sample_weight

from streamsample.cli.main import main
from streamsample.dataset import steps
from streamsample.dataset.mixing import UncertaintyWeights, schedule
from streamsample.dataset.more_labels import encoded
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError

OWN = sorted(set(steps.STEPS) - {"split", "drop_suspects", "label_by_functions"})


def mixed(label="kind"):
    """Every kind of column, with gaps, weights, blank labels and a held-out quarter."""
    random, rows = np.random.default_rng(0), []
    for at in range(160):
        is_rare = at % 5 == 0
        x = random.normal(3 * is_rare)
        rows.append(
            {
                "x": None if at % 11 == 1 else x,
                "age": int(random.integers(18, 25)),
                "zip": [10, 20, 90][at % 3],
                "member": at % 2 == 0,
                "city": [None, "Oslo", "Rome"][at % 3],
                "text": None if at % 13 == 2 else f"a {'big prize' if is_rare else 'small note'} for number {at}",
                "vector": None if at % 17 == 3 else random.normal(x, 1, 2).tolist(),
                "when": f"2026-01-{1 + at % 28:02}T00:00:00Z",
                label: None if at % 7 == 6 else x * x if label == "price" else "rare" if is_rare else "usual",
                "split": "train" if at < 120 else ["validation", "test"][at % 2],
                "sample_weight": 1 + at % 3,
            }
        )
    return Dataset.of(rows, label, categorical=["zip"])


def blobs(sizes=(200, 40), apart=2.5, blank=0.0):
    random, labels = np.random.default_rng(1), np.repeat(range(len(sizes)), sizes)
    frame = pd.DataFrame(random.normal(size=(len(labels), 2)), columns=["a", "b"])
    frame["a"] += np.array(apart)[labels] if np.ndim(apart) else apart * labels
    given = [None if random.random() < blank else one for one in labels.tolist()]
    return Dataset.of(frame.assign(y=pd.Series(given, dtype=object), truth=labels), "y", ignore=["truth"])


def made(data, step):
    return data.frame[data.frame["source"] == step]


def sizes(data):
    return Counter(steps.training_rows(data)[data.label])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("synonyms.txt").write_text("big, large\nsmall note, memo\n")
    Path("templates.toml").write_text('[slots]\nn = [5, 9]\n[templates]\nrare = ["win {n} now"]\nusual = ["hello"]\n')


@pytest.mark.parametrize("name", OWN)
def test_a_step_keeps_to_the_training_split_and_marks_what_it_makes(name):
    data, step = mixed(), steps.STEPS[name]
    before, after = data.frame.copy(), step(data)
    pd.testing.assert_frame_equal(data.frame, before)
    assert after.frame.index.tolist() == list(range(len(after)))

    def spelled(frame):
        return [repr(row) for row in frame[before.columns].to_dict("records")]  # so that 3 is not 3.0

    assert spelled(after.frame[~after.is_training]) == spelled(before[~data.is_training])
    assert spelled(after.frame) != spelled(before)
    if name != "class_weights":
        is_new = ~np.isin(spelled(after.frame), spelled(before))
        assert (after.frame.reindex(columns=["source"])["source"][is_new] == name).all()
        assert after.is_training[is_new].all()

    alone = step(data.with_frame(before[data.is_training]))  # the held-out rows informed nothing
    assert spelled(alone.frame) == spelled(after.frame[after.is_training])


@pytest.mark.parametrize("name", ["smote", "mixup", "noise", "perturb"])
def test_made_rows_are_raw_rows(name):
    data = mixed()
    given, new = steps.training_rows(data), made(steps.STEPS[name](data), name)
    assert {type(age) for age in new["age"].tolist()} == {int}
    assert given["age"].min() <= new["age"].min() <= new["age"].max() <= given["age"].max()
    for column in ("zip", "member", "city", "when", "kind"):
        assert set(new[column].dropna()) <= set(given[column].dropna())
    assert {len(vector) for vector in new["vector"].dropna()} == {2}
    assert 0 < new["x"].isna().mean() < 0.3
    assert new["x"].dropna().isin(given["x"]).mean() < 0.3


def test_self_training_is_scikit_learns():
    data = blobs(blank=0.8)
    reference = SelfTrainingClassifier(LogisticRegression(max_iter=1000), threshold=0.9)
    reference.fit(encoded(data, data.frame), np.nan_to_num(data.targets, nan=-1).astype(int))
    after = steps.self_train(data, balanced=False)
    assert reference.n_iter_ > 1
    assert np.nan_to_num(after.targets, nan=-1).tolist() == reference.transduction_.tolist()
    assert (made(after, "self_train").index == np.flatnonzero(reference.labeled_iter_ > 0)).all()


def test_self_training_does_not_let_the_largest_class_swallow_the_rest():
    data = blobs((540, 60), apart=1.5, blank=0.9)
    plain, balanced = (made(steps.self_train(data, balanced=own), "self_train") for own in (False, True))
    assert plain["y"].mean() < 0.03 < balanced["y"].mean() < 0.3
    assert (balanced["y"] != balanced["truth"]).mean() < 0.15


def test_neighbours_label_only_what_is_near_and_agreed():
    known = [(x, "low") for x in (0, 1, 2, 3)] + [(x, "high") for x in (4, 5, 6, 7)]
    data = Dataset.of([{"x": x, "y": y} for x, y in [*known, (0.5, None), (3.6, None), (6.2, None), (40, None)]], "y")
    assert steps.label_by_neighbours(data).frame["y"][8:].tolist() == ["low", None, "high", None]
    assert steps.label_by_neighbours(data, agreement=0.6).frame["y"][9] == "high"
    amounts = [{"x": x, "y": 10 * x, "sample_weight": 3 if x == 2 else 1} for x in range(6)] + [{"x": 1.4}]
    assert steps.label_by_neighbours(Dataset.of(amounts, "y", numeric=True), neighbours=2).targets[-1] == 17.5


def test_a_perturbation_that_crosses_into_another_class_is_left_out():
    data = blobs(apart=1)
    new = made(steps.perturb(data, size=0.5), "perturb")
    nearest = cdist(new[["a", "b"]], data.frame[["a", "b"]], "seuclidean", V=data.frame[["a", "b"]].var()).argmin(1)
    assert 100 < len(new) < len(data) - 20
    assert np.mean(data.targets[nearest] == new["y"]) > 0.98


def test_random_resampling():
    data = blobs((200, 40, 1))
    assert sizes(steps.undersample(data, ratio=0.02)) == {0: 50, 1: 40, 2: 1}
    grown = steps.oversample(data, ratio=0.5)
    assert sizes(grown) == {0: 200, 1: 100, 2: 100}
    assert len(grown.frame.drop_duplicates(["a", "b", "y"])) == len(data)


def test_smote_is_spread_like_imbalanced_learns():
    data = blobs((3000, 12))
    scaled = encoded(data, data.frame)
    theirs = SMOTE(k_neighbors=2, random_state=0).fit_resample(scaled, data.targets)[0][len(data) :]
    new = made(steps.smote(data, neighbours=2), "smote")[["a", "b"]].to_numpy()
    raw = data.frame[["a", "b"]].to_numpy()
    ours = np.column_stack([np.polyval(np.polyfit(raw[:, at], scaled[:, at], 1), new[:, at]) for at in (0, 1)])
    apart = cdist(ours, theirs)
    assert len(ours) == len(theirs)
    assert max(apart.min(0).max(), apart.min(1).max()) < 0.15  # the same segments, from end to end
    assert sizes(steps.smote(blobs((9, 2)))) == {0: 9, 1: 9}
    assert len(steps.smote(blobs((9, 9)))) == 18


def test_tomek_links_are_mutual_neighbours_of_different_classes():
    data = blobs(apart=1)
    matrix, labels = encoded(data, data.frame), data.targets
    nearest = cdist(matrix, matrix).argsort(1)[:, 1]
    is_link = (nearest[nearest] == np.arange(len(data))) & (labels[nearest] != labels)
    assert is_link.any()
    assert steps.tomek_links(data, both=True).frame["a"].tolist() == data.frame["a"][~is_link].tolist()
    assert steps.tomek_links(data).frame["a"].tolist() == data.frame["a"][~is_link | (labels == 1)].tolist()


def test_two_phases():
    frame = steps.two_phase(data := blobs(), first="smote").frame
    assert Counter(frame["y"][frame["training_phase"] == 1]) == {0: 200, 1: 200}
    assert frame["a"][frame["training_phase"] == 2].tolist() == data.frame["a"].tolist()


def test_resampling_by_error_is_not_fooled_by_a_model_that_memorises_nor_by_copies():
    data, model = blobs((100, 100, 100), apart=(0, 0.5, 20)), ExtraTreesClassifier(5)
    for given in (data, steps.noise(data, size=1e-6, copies=3)):
        after = sizes(steps.resample_by_error(given, strength=1, model=model))
        assert after[2] < 0.05 * min(after[0], after[1])
        assert after.total() == pytest.approx(len(given), abs=2)
    assert len(sizes(steps.resample_by_error(blobs((30, 2, 1))))) == 3


def test_class_weights():
    data = blobs((200, 40, 3))
    assert steps.class_weights(data).frame["sample_weight"].tolist() == pytest.approx(
        compute_sample_weight("balanced", data.targets)
    )
    before, after = (
        steps.training_rows(mixed("price")),
        steps.training_rows(steps.class_weights(mixed("price"), bins=3)),
    )
    bins = pd.cut(before["price"].astype(float), 3)
    assert after["sample_weight"].groupby(bins).sum().tolist() == pytest.approx([before["sample_weight"].sum() / 3] * 3)
    assert (after["sample_weight"] / before["sample_weight"]).astype(float).groupby(bins).std().max() < 1e-9


def test_noise_has_the_size_asked_for():
    data = blobs((1000, 1000))
    shifts = made(steps.noise(data, size=0.05), "noise")[["a", "b"]].to_numpy() - data.frame[["a", "b"]].to_numpy()
    assert shifts.std(0) == pytest.approx(0.05 * data.frame[["a", "b"]].std().to_numpy(), rel=0.05)


def test_mixup_has_the_loss_of_soft_labels_and_blends_quantities():
    new = made(steps.mixup(Dataset.of([{"x": at % 2 + 0.5, "y": at % 2} for at in range(60)], "y"), alpha=2), "mixup")
    soft, weights = new["x"].to_numpy() - 0.5, new["sample_weight"].to_numpy()
    said = 0.2 + 0.5 * soft
    wanted = np.average(-soft * np.log(said) - (1 - soft) * np.log(1 - said), weights=weights)
    assert len(new) > 70
    assert weights.sum() == pytest.approx(60)
    assert log_loss(new["y"].astype(int), said, sample_weight=weights) == pytest.approx(wanted)
    line = made(steps.mixup(Dataset.of([{"x": at + 0.5, "y": 2 * at + 1} for at in range(30)], "y")), "mixup")
    assert line["y"].tolist() == pytest.approx((2 * line["x"]).tolist())


def test_word_swaps_and_templates():
    texts = ["Big news, BIG!", "a small note", "bigger", None]
    data = Dataset.of([{"t": text, "y": ["rare", "usual"][at % 2]} for at, text in enumerate(texts)], "y")
    assert made(steps.swap_words(data, column="t", share=1), "swap_words")["t"].tolist() == [
        "Large news, LARGE!",
        "a memo",
    ]
    new = made(steps.templates(data, column="t"), "templates")
    assert sorted(new[["t", "y"]].to_numpy().tolist()) == [
        ["hello", "usual"],
        ["win 5 now", "rare"],
        ["win 9 now", "rare"],
    ]


@pytest.fixture
def prepare(capsys):
    blobs().write("t.csv")

    def call(*specs, file="t.csv", code=0, more=()):
        options = [part for spec in specs for part in ("--step", spec)]
        assert main(["prepare", file, "--label", "y", "--ignore", "truth", *options, "--out", "o.csv", *more]) == code
        return capsys.readouterr()[bool(code)]

    return call


def test_prepare(prepare):
    Path("my_steps.py").write_text(
        "from dataclasses import replace\n"
        "def cut(data, rows): return replace(data, frame=data.frame[rows:])\n"
        "def broken(data): return 1 / 0\n"
    )
    said = json.loads(prepare("my_steps:cut(rows=40)", "split(shares=(75, 25))", " smote ( ratio=1 )", more=["--json"]))
    cut, split, smote = said["steps"]
    assert (cut["before"]["classes"], cut["after"]["rows"], split["after"]["training"]) == (
        {"0": 200, "1": 40},
        200,
        150,
    )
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
    said = prepare(*specs, code=1)
    assert problem in said
    assert said.count("\n") == 1
    assert not Path("o.csv").exists()


def test_tables_that_a_step_cannot_serve():
    words = Dataset.of([{"t": "abc"[at % 3], "y": at < 3} for at in range(9)], "y")
    for step, data, problem in [
        *((own, mixed("price"), "needs classes") for own in (steps.smote, steps.self_train, steps.tomek_links)),
        *((own, words, "no feature holds numbers") for own in (steps.smote, steps.mixup, steps.perturb)),
        (steps.smote, blobs((9, 1)), "the class 1 has one training row"),
        (steps.oversample, words.with_frame(words.frame[:3]), "one class only"),
        (steps.noise, words.with_frame(words.frame.assign(split="test")), "no row has both"),
        (steps.class_weights, words.with_frame(words.frame.assign(sample_weight=-1)), "not a positive number"),
    ]:
        with pytest.raises(InputError, match=problem):
            step(data)


@pytest.mark.parametrize(("power", "powers"), [(None, [1, 0.6, 0.2]), (0, [0, 0, 0])])
def test_tasks_are_drawn_by_size_to_a_power(power, powers):
    tasks = {"a": 6000, "b": 900, "c": 100}
    batches = list(schedule(tasks, epochs=3, batch=2, power=power))
    for epoch, own in enumerate(powers, 1):
        drawn, odds = Counter(one.task for one in batches if one.epoch == epoch), np.array([*tasks.values()]) ** own
        assert chisquare([drawn[task] for task in tasks], 3500 * odds / odds.sum()).pvalue > 0.001
    rows = [row for one in batches if one.task == "c" for row in one.rows]
    assert sorted(rows[:100]) == sorted(rows[100:200]) == list(range(100))
    assert rows[:100] != rows[100:200]


def test_mix(capsys):
    mixed().write("a.parquet")
    blobs((30, 10)).write("b.csv.gz")
    assert main(["mix", "a.parquet", "b.csv.gz", "--batch", "10", "--weights", "inverse"]) == 0
    batches = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert Counter(one["epoch"] for one in batches) == dict.fromkeys(range(1, 6), 16)
    assert {one["task"]: one["weight"] for one in batches} == pytest.approx({"a": 0.5, "b": 1.5})
    assert {row for one in batches if one["task"] == "a" for row in one["rows"]} == set(range(120))
    assert main(["mix", "b.csv.gz", "--power", "nan"]) == main(["mix", "b.csv.gz", "b.csv.gz"]) == 1
    with pytest.raises(InputError, match='"b" has no training rows'):
        next(schedule({"a": 3, "b": []}))


def test_learned_weights_are_the_inverse_of_each_tasks_variance():
    weights, random = UncertaintyWeights(), np.random.default_rng(0)
    for _ in range(1000):
        for task, spread in {"exact": 0, "fine": 0.5, "noisy": 30}.items():
            weights.update(task, np.mean(random.normal(0, spread, 200) ** 2) / 2)
    assert [weights[task] for task in ("exact", "fine", "noisy")] == pytest.approx([100, 4, 1 / 900], rel=0.05)


def test_the_multitask_example_helps_its_smallest_task(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples/training/multitask.py"), run_name="__main__")
    task, _, alone, together, _ = capsys.readouterr().out.splitlines()[-1].split()
    assert task == "churn"
    assert float(together) < 0.7 * float(alone)
