"""Figures agree with independent references, and 95% intervals cover the truth whatever people's habits."""

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from streamsample.config.tasks import Task
from streamsample.labelling.consensus import Opinions, agreement, dawid_skene
from streamsample.labelling.weights import RoundWeights
from streamsample.learning.learner import Learner
from streamsample.stats.curves import curve
from streamsample.stats.drift import drift
from streamsample.stats.evidence import EvidenceBuilder
from streamsample.stats.intervals import controlled_share, mean_size
from streamsample.stats.quality import quality
from support import rounds

RUNS, LEAST_COVERED = 200, 0.9  # a true 95% falls below this once in 800


def traffic(count=4000, seed=0):
    rng = np.random.default_rng(seed)
    scores = rng.beta(0.6, 1.2, count)
    return scores, rng.random(count) < scores


def weights_for(goal, scores):
    task = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "1/day", "goal": goal}})
    said = Learner(task=task).score([{"p": score} for score in scores.tolist()])
    return RoundWeights(task, 20, 0).log_weights(said, np.maximum(scores, 1 - scores), np.zeros(len(scores)))


def accuracies(goal, days, size, a_day, natural=(), **habits):
    scores, truth = traffic()
    log_weights = weights_for(goal, scores)
    draws = (rounds.draw(np.random.default_rng(n), scores, log_weights, days, size) for n in range(RUNS))
    found = [rounds.figures(rounds.work(drawn, truth, a_day, natural, **habits), natural) for drawn in draws]
    return [one["accuracy"] for one in found], np.mean((scores >= 0.5) == truth), found


@pytest.mark.parametrize(
    ("goal", "days", "size", "a_day"),
    [("train", 8, 30, lambda day: 15), ("both", 14, 12, lambda day: 12 if day % 7 > 1 else 0)],
    ids=["half answered", "weekdays only"],
)
def test_intervals_cover_the_truth_without_being_loose(goal, days, size, a_day):
    found, truth, _ = accuracies(goal, days, size, a_day)
    covered, width, spread = rounds.judge(found, truth)
    assert covered >= LEAST_COVERED
    assert width < 1.4
    assert np.mean([one["estimate"] for one in found]) == pytest.approx(truth, abs=4 * spread / RUNS**0.5)


def test_natural_labels_of_one_class_do_not_tilt_a_thinly_answered_queue():
    _, truth = traffic()
    natural = {str(number): True for number in np.flatnonzero(truth)}
    _, _, found = accuracies("measure", 7, 10, lambda day: 7 if day == 6 else 0, natural)
    shares = [one["classes"][1]["share"]["estimate"] for one in found]
    assert np.mean(shares) == pytest.approx(truth.mean(), abs=4 * np.std(shares) / RUNS**0.5)


def test_skipping_the_items_that_production_gets_wrong_widens_the_interval_to_match():
    scores, truth = traffic()
    is_hard = ((scores >= 0.5) != truth) & (np.arange(len(truth)) % 3 > 0)
    found, accuracy, _ = accuracies("measure", 4, 50, lambda day: 50, skips=is_hard.__getitem__)
    assert np.mean([one["estimate"] for one in found]) > accuracy + 0.08
    assert rounds.judge(found, accuracy)[0] >= LEAST_COVERED


@pytest.mark.parametrize(("hits", "count"), [(0, 5), (3, 40), (399, 400), (12, 12)])
def test_equal_weights_give_the_exact_binomial_interval(hits, count):
    found = controlled_share((np.arange(count) < hits) * 1.0, np.full(count, 7.0), np.zeros(count))
    exact = stats.binomtest(hits, count).proportion_ci()
    assert list(found.values()) == pytest.approx([hits / count, exact.low, exact.high])


def test_weighted_figures_equal_scikit_learns():
    rng, classes = np.random.default_rng(1), ["a", "b", "c", "never"]
    chances = np.c_[rng.dirichlet([1, 1, 1], 600).round(2), np.zeros(600)]
    labels, weights = np.array([rng.choice(3, p=row[:3] / row.sum()) for row in chances]), rng.pareto(2, 600) + 1
    columns = EvidenceBuilder(task := Task.parse({"classes": classes, "probabilities": "p"}))
    rows = columns.evidence([{"p": row} for row in chances.tolist()], [classes[n] for n in labels], weight=weights)
    found, said = quality(task, rows, False), chances.argmax(axis=1)
    assert found["accuracy"]["estimate"] == pytest.approx(metrics.accuracy_score(labels, said, sample_weight=weights))
    expected = metrics.precision_recall_fscore_support(labels, said, sample_weight=weights)
    for key, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [own[key]["estimate"] for own in found["classes"]] == pytest.approx([*values, None])

    points, given = curve(rows, False, 1, 1, 0.7), {"y_true": labels == 1, "sample_weight": weights}
    assert points["auc"]["estimate"] == pytest.approx(metrics.roc_auc_score(y_score=chances[:, 1], **given))
    precision, recall, thresholds = metrics.precision_recall_curve(y_score=chances[:, 1], **given)
    for point in points["points"]:
        at, above = list(thresholds).index(point["threshold"]), chances[:, 1] >= point["threshold"]
        assert [point["precision"]["estimate"], point["recall"]["estimate"]] == pytest.approx(
            [precision[at], recall[at]]
        )
        false_positive_rate = np.average(above[labels != 1], weights=weights[labels != 1])
        assert point["false_positive_rate"]["estimate"] == pytest.approx(false_positive_rate)
    assert points["wanted"]["recall"]["estimate"] == pytest.approx(recall[:-1][precision[:-1] >= 0.7].max())


def test_recall_allows_for_heavy_misses_that_were_never_drawn():
    scores, truth = traffic(3000)
    truth &= (scores > 0.5) | (np.arange(3000) % 10 == 0)
    held, columns, found = np.where(scores > 0.5, 1, 0.01), EvidenceBuilder(rounds.TASK), []
    everything = columns.evidence([{"p": p} for p in scores], truth.tolist(), weight=1 / held)
    for seed in range(RUNS):
        rows = everything[np.random.default_rng(seed).random(3000) < held]
        found.append(quality(rounds.TASK, rows, False)["classes"][1]["recall"])
    assert np.median([one["estimate"] for one in found]) == 1
    assert rounds.judge(found, (scores[truth] >= 0.5).mean())[0] >= LEAST_COVERED


@pytest.mark.parametrize("power", [1, 2])
def test_intervals_for_long_tailed_errors_cover(power):
    rng = np.random.default_rng(2)
    errors, odds = rng.exponential(5, 5000) ** power, rng.choice([0.01, 0.05], 5000)
    draws = (rng.random(5000) < odds for _ in range(2 * RUNS))
    covered, width, _ = rounds.judge([mean_size(errors[own], 1 / odds[own]) for own in draws], errors.mean())
    assert covered >= LEAST_COVERED
    assert width < 1.4


def fields_of(rng, count, shift=0.0):
    columns = rng.normal(shift, 1, count), rng.choice(["a", "b", "c"], count), rng.random(count) < 0.2 + shift / 2
    return [
        {"n": {"x": float(x)}, "kind": str(kind), "id": f"u{rng.integers(1e9, 9e9)}", "gappy": None if gap else 1}
        for x, kind, gap in zip(*columns, strict=True)
    ]


def test_drift_is_flagged_only_where_it_is():
    rng, is_current = np.random.default_rng(3), np.arange(600) >= 300
    found = drift(fields_of(rng, 300) + fields_of(rng, 300, shift=0.8), np.ones(600), is_current)
    assert {field["field"] for field in found if field["drifted"]} == {"n.x", "gappy"}
    calm = [drift(fields_of(rng, 600), rng.pareto(2.5, 600) + 0.3, is_current) for _ in range(60)]
    assert sum(field["drifted"] for fields in calm for field in fields) <= 2


def test_the_consensus_sees_through_a_majority_of_careless_annotators():
    rng = np.random.default_rng(4)
    truth, skill = rng.integers(3, size=500), np.array([0.95, 0.9, 0.4, 0.4, 0.35])
    items, sources = np.repeat(np.arange(500), 5), np.tile(np.arange(5), 500)
    wrong = (truth[items] + rng.integers(1, 3, 2500)) % 3
    opinions = Opinions(items, sources, np.where(rng.random(2500) < skill[sources], truth[items], wrong))
    found = dawid_skene(opinions, 3)
    assert (
        np.mean(found.probabilities.argmax(axis=1) == truth)
        > 0.9
        > 0.85
        > np.mean(opinions.counts(3).argmax(axis=1) == truth)
    )
    assert found.accuracies == pytest.approx(skill, abs=0.07)


@pytest.mark.parametrize("numeric", [False, True])
def test_alpha_follows_its_definition_pair_by_pair(numeric):
    rng = np.random.default_rng(5)
    units = [(rng.integers(4) + rng.integers(2, size=rng.integers(2, 5))).tolist() for _ in range(30)]
    values = [value for unit in units for value in unit]

    def apart(group):
        return sum((a - b) ** 2 if numeric else a != b for a in group for b in group) / (len(group) - 1)

    items = np.repeat(np.arange(30), list(map(len, units)))
    assert agreement(items, np.array(values, float), numeric)[1] == pytest.approx(
        1 - sum(map(apart, units)) / apart(values)
    )
