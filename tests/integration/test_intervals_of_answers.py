"""The report's 95% intervals cover the truth, however annotators work through the queue."""

import numpy as np
import pytest

from streamsample.config.tasks import Task
from streamsample.labelling.weights import RoundWeights
from streamsample.learning.learner import Learner
from support import rounds
from support.rounds import MIN_COVERED, RUNS, calibrated_traffic

SCORES, TRUTH = calibrated_traffic(4000)
IS_RIGHT = (SCORES >= 0.5) == TRUTH
TRUE_ACCURACY = IS_RIGHT.mean()


def log_weights_for(goal):
    task = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "1/day", "goal": goal}})
    model_scores = Learner(task=task).score([{"p": score} for score in SCORES.tolist()])
    confidence = np.maximum(SCORES, 1 - SCORES)
    return RoundWeights(task, 20, 0).log_weights(model_scores, confidence, np.zeros(len(SCORES)))


def figures_of_many_runs(goal, days, size, a_day, natural=(), **habits):
    """Returns the report's figures for each of RUNS draws of the rounds."""
    log_weights = log_weights_for(goal)
    runs = []
    for seed in range(RUNS):
        picks = rounds.draw(np.random.default_rng(seed), SCORES, log_weights, days, size)
        history = rounds.work(picks, TRUTH, a_day, natural, **habits)
        runs.append(rounds.figures(history, natural))
    return runs


@pytest.mark.parametrize(
    ("goal", "days", "size", "a_day"),
    [("train", 8, 30, lambda day: 15), ("both", 14, 12, lambda day: 12 if day % 7 > 1 else 0)],
    ids=["half answered", "weekdays only"],
)
def test_intervals_cover_the_truth_without_being_too_wide(goal, days, size, a_day):
    accuracies = [figures["accuracy"] for figures in figures_of_many_runs(goal, days, size, a_day)]
    intervals = rounds.judge(accuracies, TRUE_ACCURACY)
    assert intervals.covered >= MIN_COVERED
    assert intervals.relative_width < 1.4
    mean_estimate = np.mean([accuracy["estimate"] for accuracy in accuracies])
    assert mean_estimate == pytest.approx(TRUE_ACCURACY, abs=4 * intervals.rmse / RUNS**0.5)


def test_natural_labels_of_one_class_do_not_bias_a_thinly_answered_queue():
    natural = {str(index): True for index in np.flatnonzero(TRUTH)}
    runs = figures_of_many_runs("measure", 7, 10, lambda day: 7 if day == 6 else 0, natural)
    shares = [figures["classes"][1]["share"]["estimate"] for figures in runs]
    assert np.mean(shares) == pytest.approx(TRUTH.mean(), abs=4 * np.std(shares) / RUNS**0.5)


def test_skipping_the_items_that_production_gets_wrong_widens_the_interval_to_match():
    is_skipped = ~IS_RIGHT & (np.arange(len(TRUTH)) % 3 > 0)
    runs = figures_of_many_runs("measure", 4, 50, lambda day: 50, skips=lambda index: is_skipped[index])
    accuracies = [figures["accuracy"] for figures in runs]
    assert np.mean([accuracy["estimate"] for accuracy in accuracies]) > TRUE_ACCURACY + 0.08
    assert rounds.judge(accuracies, TRUE_ACCURACY).covered >= MIN_COVERED
