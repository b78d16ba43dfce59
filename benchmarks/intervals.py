"""How often the report's 95% intervals cover the truth, with 400 labels on real data.

    python -m benchmarks.intervals FOLDER [RUNS]

Production is a scikit-learn logistic regression, fitted on a random quarter of the rows; the rest are the traffic.
The weights, prefixes and estimates are the product's own. The online model's part in the weights comes from 20 real
runs of it, which the seeds take in turn.
"""

import sys
from pathlib import Path

import numpy as np
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks import data
from streamsample import Learner
from streamsample.config.tasks import Task
from streamsample.labelling.weights import RoundWeights
from support import rounds

MODEL_RUNS = 20
LABELS = 400
# How people work: the days, the items in a round, and the answers on each day. The first day is a Saturday.
HABITS = {
    "all answered": (20, 20, lambda day: 20),
    "half answered": (20, 40, lambda day: 20),
    "weekdays only": (28, 20, lambda day: 20 if day % 7 > 1 else 0),
}


def production_traffic(folder, name):
    """Fits production's model, and returns the other rows as events, with their scores and true labels."""
    features, labels = data.load(folder, name)
    truth = np.array(labels) == max(labels)
    table = DictVectorizer(sparse=False).fit_transform(features)
    is_fitted = np.random.default_rng(0).random(len(truth)) < 0.25
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(table[is_fitted], truth[is_fitted])
    scores = model.predict_proba(table[~is_fitted])[:, 1]
    events = [{"x": features[n], "p": p} for n, p in zip(np.flatnonzero(~is_fitted), scores.tolist(), strict=True)]
    return events, scores, truth[~is_fitted]


def log_weights(goal, events, scores, truth, seed):
    """Returns the events' log weights as the daemon would give them over 20 days, learning 20 picks a day."""
    task = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "20/day", "goal": goal}})
    learner = Learner(task=task, features="x")
    round_weights = RoundWeights(task, 20, seed)
    rng = np.random.default_rng(seed)
    confidence = np.maximum(scores, 1 - scores)
    weights_by_day = []
    for day, indexes in enumerate(np.array_split(np.arange(len(events)), 20)):
        features = learner.features([events[n] for n in indexes])
        round_starts = np.full(len(indexes), day)
        weights = round_weights.log_weights(learner.score(features), confidence[indexes], round_starts, features.table)
        weights_by_day.append(weights)
        keys = np.log(rng.random(len(indexes))) - weights
        picked = indexes[np.argsort(keys)[:20]]
        learner.learn([events[n] for n in picked], truth[picked].tolist())
    return np.concatenate(weights_by_day)


def figures_of_runs(habit, weights_by_model, scores, truth, runs):
    """Returns the report's figures for each of so many draws of the rounds."""
    days, size, a_day = HABITS[habit]
    results = []
    for seed in range(runs):
        weights = weights_by_model[seed % len(weights_by_model)]
        picks = rounds.draw(np.random.default_rng([days, size, seed]), scores, weights, days, size)
        results.append(rounds.figures(rounds.work(picks, truth, a_day)))
    return results


def study(title, events, scores, truth, goals, habits, runs):
    """Prints a line for each goal and habit."""
    predictions = scores >= 0.5
    true_accuracy = np.mean(predictions == truth)
    true_precision = truth[predictions].mean()
    true_recall = predictions[truth].mean()
    print(f"{title}: accuracy {true_accuracy:.1%}, precision {true_precision:.1%}, recall {true_recall:.1%}")
    uniform_variance = true_accuracy * (1 - true_accuracy) / LABELS * (1 - LABELS / len(truth))
    for goal in goals:
        model_runs = 1 if goal == "measure" else MODEL_RUNS  # the model has no part in the weights that measure
        weights_by_model = [log_weights(goal, events, scores, truth, seed) for seed in range(model_runs)]
        for habit in habits:
            results = figures_of_runs(habit, weights_by_model, scores, truth, runs)
            accuracy = rounds.judge([figures["accuracy"] for figures in results], true_accuracy)
            precision = rounds.judge([figures["classes"][1]["precision"] for figures in results], true_precision)
            recall = rounds.judge([figures["classes"][1]["recall"] for figures in results], true_recall)
            print(
                f"  {goal:8}{habit:14} covered {accuracy.covered:.1%}, width {accuracy.relative_width:.2f}, "
                f"worth {uniform_variance / accuracy.rmse**2:.2f} of uniform labels; "
                f"precision covered {precision.covered:.1%}, recall {recall.covered:.1%}",
                flush=True,
            )


def main(folder, runs=2000):
    runs = int(runs)
    for name in ("bank_marketing", "weather"):
        events, scores, truth = production_traffic(Path(folder), name)
        study(f"{name}, in time order", events, scores, truth, ["measure", "both", "train"], HABITS, runs)
        order = np.random.default_rng(0).permutation(len(events))
        shuffled = [events[n] for n in order]
        study(f"{name}, shuffled", shuffled, scores[order], truth[order], ["measure"], ["all answered"], runs)


if __name__ == "__main__":
    main(*sys.argv[1:])
