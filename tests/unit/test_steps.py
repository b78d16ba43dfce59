"""The steps that add labels, balance classes and augment rows."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from imblearn.over_sampling import SMOTE
from scipy.spatial.distance import cdist
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.semi_supervised import SelfTrainingClassifier
from sklearn.utils.class_weight import compute_sample_weight

from streamsample.dataset import steps
from streamsample.dataset.estimators import feature_matrix
from streamsample.dataset.table import Dataset
from streamsample.errors import InputError
from support.step_tables import blobs, mixed_table

# The steps that add labels, balance or augment.
ROW_STEPS = sorted(set(steps.STEPS) - {"split", "drop_suspects", "label_by_functions"})


def rows_from(data, step):
    return data.frame[data.frame["source"] == step]


def class_sizes(data):
    return Counter(steps.training_rows(data)[data.label])


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("synonyms.txt").write_text("big, large\nsmall note, memo\n")
    Path("templates.toml").write_text('[slots]\nn = [5, 9]\n[templates]\nrare = ["win {n} now"]\nusual = ["hello"]\n')


@pytest.mark.parametrize("name", ROW_STEPS)
def test_a_step_keeps_to_the_training_split_and_marks_what_it_makes(name):
    data = mixed_table()
    step = steps.STEPS[name]
    before = data.frame.copy()
    after = step(data)
    pd.testing.assert_frame_equal(data.frame, before)
    assert after.frame.index.tolist() == list(range(len(after)))

    def row_reprs(frame):
        return [repr(row) for row in frame[before.columns].to_dict("records")]  # This tells 3 from 3.0.

    assert row_reprs(after.frame[~after.is_training]) == row_reprs(before[~data.is_training])
    assert row_reprs(after.frame) != row_reprs(before)
    if name != "class_weights":
        is_new = ~np.isin(row_reprs(after.frame), row_reprs(before))
        assert (after.frame.reindex(columns=["source"])["source"][is_new] == name).all()
        assert after.is_training[is_new].all()

    alone = step(data.with_frame(before[data.is_training]))  # The held-out rows had no influence.
    assert row_reprs(alone.frame) == row_reprs(after.frame[after.is_training])


@pytest.mark.parametrize("name", ["smote", "mixup", "noise", "perturb"])
def test_new_rows_hold_raw_values_like_the_originals(name):
    data = mixed_table()
    originals = steps.training_rows(data)
    new = rows_from(steps.STEPS[name](data), name)
    assert {type(age) for age in new["age"].tolist()} == {int}
    assert originals["age"].min() <= new["age"].min() <= new["age"].max() <= originals["age"].max()
    for column in ("zip", "member", "city", "when", "kind"):
        assert set(new[column].dropna()) <= set(originals[column].dropna())
    assert {len(vector) for vector in new["vector"].dropna()} == {2}
    assert 0 < new["x"].isna().mean() < 0.3
    assert new["x"].dropna().isin(originals["x"]).mean() < 0.3


def test_self_training_is_scikit_learns():
    data = blobs(blank=0.8)
    reference = SelfTrainingClassifier(LogisticRegression(max_iter=1000), threshold=0.9)
    reference.fit(feature_matrix(data, data.frame), np.nan_to_num(data.targets, nan=-1).astype(int))
    after = steps.self_train(data, balanced=False)
    assert reference.n_iter_ > 1
    assert np.nan_to_num(after.targets, nan=-1).tolist() == reference.transduction_.tolist()
    assert (rows_from(after, "self_train").index == np.flatnonzero(reference.labeled_iter_ > 0)).all()


def test_self_training_does_not_let_the_largest_class_take_over_the_rest():
    data = blobs((540, 60), apart=1.5, blank=0.9)
    plain = rows_from(steps.self_train(data, balanced=False), "self_train")
    balanced = rows_from(steps.self_train(data, balanced=True), "self_train")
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
    new = rows_from(steps.perturb(data, size=0.5), "perturb")
    nearest = cdist(new[["a", "b"]], data.frame[["a", "b"]], "seuclidean", V=data.frame[["a", "b"]].var()).argmin(1)
    assert 100 < len(new) < len(data) - 20
    assert np.mean(data.targets[nearest] == new["y"]) > 0.98


def test_random_resampling_reaches_the_ratio():
    data = blobs((200, 40, 1))
    assert class_sizes(steps.undersample(data, ratio=0.02)) == {0: 50, 1: 40, 2: 1}
    grown = steps.oversample(data, ratio=0.5)
    assert class_sizes(grown) == {0: 200, 1: 100, 2: 100}
    assert len(grown.frame.drop_duplicates(["a", "b", "y"])) == len(data)


def test_smote_is_spread_like_imbalanced_learns():
    data = blobs((3000, 12))
    scaled = feature_matrix(data, data.frame)
    theirs = SMOTE(k_neighbors=2, random_state=0).fit_resample(scaled, data.targets)[0][len(data) :]
    new = rows_from(steps.smote(data, neighbours=2), "smote")[["a", "b"]].to_numpy()
    raw = data.frame[["a", "b"]].to_numpy()
    ours = np.column_stack(
        [np.polyval(np.polyfit(raw[:, column], scaled[:, column], 1), new[:, column]) for column in (0, 1)]
    )
    apart = cdist(ours, theirs)
    assert len(ours) == len(theirs)
    assert max(apart.min(0).max(), apart.min(1).max()) < 0.15  # the same segments, from end to end
    assert class_sizes(steps.smote(blobs((9, 2)))) == {0: 9, 1: 9}
    assert len(steps.smote(blobs((9, 9)))) == 18


def test_tomek_links_are_mutual_neighbours_of_different_classes():
    data = blobs(apart=1)
    matrix = feature_matrix(data, data.frame)
    labels = data.targets
    nearest = cdist(matrix, matrix).argsort(1)[:, 1]
    is_link = (nearest[nearest] == np.arange(len(data))) & (labels[nearest] != labels)
    assert is_link.any()
    assert steps.tomek_links(data, both=True).frame["a"].tolist() == data.frame["a"][~is_link].tolist()
    assert steps.tomek_links(data).frame["a"].tolist() == data.frame["a"][~is_link | (labels == 1)].tolist()


def test_phase_one_is_balanced_and_phase_two_is_the_original_rows():
    data = blobs()
    frame = steps.two_phase(data, first="smote").frame
    assert Counter(frame["y"][frame["training_phase"] == 1]) == {0: 200, 1: 200}
    assert frame["a"][frame["training_phase"] == 2].tolist() == data.frame["a"].tolist()


def test_resampling_by_error_is_not_fooled_by_a_model_that_memorises_nor_by_copies():
    data = blobs((100, 100, 100), apart=(0, 0.5, 20))
    model = ExtraTreesClassifier(5)
    for table in (data, steps.noise(data, size=1e-6, copies=3)):
        after = class_sizes(steps.resample_by_error(table, strength=1, model=model))
        assert after[2] < 0.05 * min(after[0], after[1])
        assert after.total() == pytest.approx(len(table), abs=2)
    assert len(class_sizes(steps.resample_by_error(blobs((30, 2, 1))))) == 3


def test_class_weights_give_each_class_or_bin_the_same_total():
    data = blobs((200, 40, 3))
    assert steps.class_weights(data).frame["sample_weight"].tolist() == pytest.approx(
        compute_sample_weight("balanced", data.targets)
    )
    before = steps.training_rows(mixed_table("price"))
    after = steps.training_rows(steps.class_weights(mixed_table("price"), bins=3))
    bins = pd.cut(before["price"].astype(float), 3)
    assert after["sample_weight"].groupby(bins).sum().tolist() == pytest.approx([before["sample_weight"].sum() / 3] * 3)
    assert (after["sample_weight"] / before["sample_weight"]).astype(float).groupby(bins).std().max() < 1e-9


def test_noise_has_the_size_asked_for():
    data = blobs((1000, 1000))
    shifts = rows_from(steps.noise(data, size=0.05), "noise")[["a", "b"]].to_numpy() - data.frame[["a", "b"]].to_numpy()
    assert shifts.std(0) == pytest.approx(0.05 * data.frame[["a", "b"]].std().to_numpy(), rel=0.05)


def test_mixup_has_the_loss_of_soft_labels_and_blends_quantities():
    new = rows_from(
        steps.mixup(Dataset.of([{"x": row % 2 + 0.5, "y": row % 2} for row in range(60)], "y"), alpha=2), "mixup"
    )
    soft = new["x"].to_numpy() - 0.5
    weights = new["sample_weight"].to_numpy()
    predicted = 0.2 + 0.5 * soft
    expected = np.average(-soft * np.log(predicted) - (1 - soft) * np.log(1 - predicted), weights=weights)
    assert len(new) > 70
    assert weights.sum() == pytest.approx(60)
    assert log_loss(new["y"].astype(int), predicted, sample_weight=weights) == pytest.approx(expected)
    line = rows_from(steps.mixup(Dataset.of([{"x": row + 0.5, "y": 2 * row + 1} for row in range(30)], "y")), "mixup")
    assert line["y"].tolist() == pytest.approx((2 * line["x"]).tolist())


def test_word_swaps_and_templates():
    texts = ["Big news, BIG!", "a small note", "bigger", None]
    data = Dataset.of([{"t": text, "y": ["rare", "usual"][row % 2]} for row, text in enumerate(texts)], "y")
    assert rows_from(steps.swap_words(data, column="t", share=1), "swap_words")["t"].tolist() == [
        "Large news, LARGE!",
        "a memo",
    ]
    new = rows_from(steps.templates(data, column="t"), "templates")
    assert sorted(new[["t", "y"]].to_numpy().tolist()) == [
        ["hello", "usual"],
        ["win 5 now", "rare"],
        ["win 9 now", "rare"],
    ]


def test_a_step_refuses_a_table_that_it_cannot_work_on():
    words = Dataset.of([{"t": "abc"[row % 3], "y": row < 3} for row in range(9)], "y")
    for step, data, problem in [
        *((step, mixed_table("price"), "needs classes") for step in (steps.smote, steps.self_train, steps.tomek_links)),
        *((step, words, "no feature holds numbers") for step in (steps.smote, steps.mixup, steps.perturb)),
        (steps.smote, blobs((9, 1)), "the class 1 has one training row"),
        (steps.oversample, words.with_frame(words.frame[:3]), "one class only"),
        (steps.noise, words.with_frame(words.frame.assign(split="test")), "no row has both"),
        (steps.class_weights, words.with_frame(words.frame.assign(sample_weight=-1)), "not a positive number"),
    ]:
        with pytest.raises(InputError, match=problem):
            step(data)
