"""The estimators agree with independent references, and their 95% intervals cover the truth."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from streamsample.config.tasks import Task
from streamsample.stats.curves import curve
from streamsample.stats.drift import drift
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.stats.intervals import long_tailed_mean, share_with_control_variate
from streamsample.stats.quality import quality
from support import rounds
from support.rounds import MIN_COVERED, RUNS, calibrated_traffic

CLASSES = ["a", "b", "c", "never"]
MULTICLASS_TASK = Task.parse({"classes": CLASSES, "probabilities": "p"})


@pytest.fixture(scope="module")
def multiclass_rows():
    """600 rows with skewed weights and tied scores. The last class never occurs."""
    rng = np.random.default_rng(1)
    probabilities = np.c_[rng.dirichlet([1, 1, 1], 600).round(2), np.zeros(600)]
    labels = np.array([rng.choice(3, p=row[:3] / row.sum()) for row in probabilities])
    weights = rng.pareto(2, 600) + 1
    events = [{"p": row} for row in probabilities.tolist()]
    rows = EvidenceBuilder(MULTICLASS_TASK).build(events, [CLASSES[index] for index in labels], weight=weights)
    return rows, probabilities, labels, weights


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (3, 40), (399, 400), (12, 12)])
def test_equal_weights_give_the_exact_binomial_interval(hits, count):
    is_hit = np.arange(count) < hits
    share = share_with_control_variate(is_hit.astype(float), np.full(count, 7.0), np.zeros(count))
    exact = stats.binomtest(hits, count).proportion_ci()
    assert list(share.values()) == pytest.approx([hits / count, exact.low, exact.high])


def test_weighted_figures_equal_scikit_learns(multiclass_rows):
    rows, probabilities, labels, weights = multiclass_rows
    predictions = probabilities.argmax(axis=1)
    figures = quality(MULTICLASS_TASK, rows, has_model_weights=False)

    accuracy = metrics.accuracy_score(labels, predictions, sample_weight=weights)
    assert figures["accuracy"]["estimate"] == pytest.approx(accuracy)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(labels, predictions, sample_weight=weights)
    for key, expected in {"precision": precision, "recall": recall, "f1": f1}.items():
        assert [per_class[key]["estimate"] for per_class in figures["classes"]] == pytest.approx([*expected, None])


def test_weighted_curves_equal_scikit_learns(multiclass_rows):
    rows, probabilities, labels, weights = multiclass_rows
    is_positive = labels == 1
    scores = probabilities[:, 1]
    figures = curve(rows, has_model_weights=False, score_column=1, class_index=1, wanted_precision=0.7)

    auc = metrics.roc_auc_score(is_positive, scores, sample_weight=weights)
    assert figures["auc"]["estimate"] == pytest.approx(auc)
    precision, recall, thresholds = metrics.precision_recall_curve(is_positive, scores, sample_weight=weights)
    for point in figures["points"]:
        index = list(thresholds).index(point["threshold"])
        assert point["precision"]["estimate"] == pytest.approx(precision[index])
        assert point["recall"]["estimate"] == pytest.approx(recall[index])
        is_above = scores >= point["threshold"]
        false_positive_rate = np.average(is_above[~is_positive], weights=weights[~is_positive])
        assert point["false_positive_rate"]["estimate"] == pytest.approx(false_positive_rate)
    assert figures["wanted"]["recall"]["estimate"] == pytest.approx(recall[:-1][precision[:-1] >= 0.7].max())


def test_recall_allows_for_heavy_misses_that_were_never_drawn():
    scores, truth = calibrated_traffic(3000)
    truth &= (scores > 0.5) | (np.arange(3000) % 10 == 0)
    inclusion = np.where(scores > 0.5, 1, 0.01)
    all_rows = EvidenceBuilder(rounds.TASK).build([{"p": p} for p in scores], truth.tolist(), weight=1 / inclusion)
    recalls = []
    for seed in range(RUNS):
        rows = all_rows[np.random.default_rng(seed).random(3000) < inclusion]
        recalls.append(quality(rounds.TASK, rows, has_model_weights=False)["classes"][1]["recall"])
    assert np.median([recall["estimate"] for recall in recalls]) == 1
    true_recall = (scores[truth] >= 0.5).mean()
    assert rounds.judge(recalls, true_recall).covered >= MIN_COVERED


@pytest.mark.parametrize("power", [1, 2])
def test_intervals_for_long_tailed_errors_cover_the_truth(power):
    rng = np.random.default_rng(2)
    errors = rng.exponential(5, 5000) ** power
    inclusion = rng.choice([0.01, 0.05], 5000)
    means = []
    for _ in range(2 * RUNS):
        is_drawn = rng.random(5000) < inclusion
        means.append(long_tailed_mean(errors[is_drawn], 1 / inclusion[is_drawn]))
    intervals = rounds.judge(means, errors.mean())
    assert intervals.covered >= MIN_COVERED
    assert intervals.relative_width < 1.4


def random_records(rng, count, shift=0.0):
    """Returns records in which `shift` moves the mean of n.x, and how often `gappy` is missing."""
    xs = rng.normal(shift, 1, count)
    kinds = rng.choice(["a", "b", "c"], count)
    gaps = rng.random(count) < 0.2 + shift / 2
    return [
        {"n": {"x": float(x)}, "kind": str(kind), "id": f"u{rng.integers(1e9, 9e9)}", "gappy": None if gap else 1}
        for x, kind, gap in zip(xs, kinds, gaps, strict=True)
    ]


def test_drift_is_flagged_only_where_it_is():
    rng = np.random.default_rng(3)
    is_current = np.arange(600) >= 300
    fields = drift(random_records(rng, 300) + random_records(rng, 300, shift=0.8), np.ones(600), is_current)
    assert {field["field"] for field in fields if field["drifted"]} == {"n.x", "gappy"}

    false_alarms = 0
    for _ in range(60):
        fields = drift(random_records(rng, 600), rng.pareto(2.5, 600) + 0.3, is_current)
        false_alarms += sum(field["drifted"] for field in fields)
    assert false_alarms <= 2
