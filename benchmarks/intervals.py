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
# Days, items a round, and answers on each day. The first day is a Saturday.
HABITS = {
    "all answered": (20, 20, lambda day: 20),
    "half answered": (20, 40, lambda day: 20),
    "weekdays only": (28, 20, lambda day: 20 if day % 7 > 1 else 0),
}


def production(folder, name):
    features, labels = data.load(folder, name)
    truth = np.array(labels) == max(labels)
    table, is_fitted = (
        DictVectorizer(sparse=False).fit_transform(features),
        np.random.default_rng(0).random(len(truth)) < 0.25,
    )
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(table[is_fitted], truth[is_fitted])
    scores = model.predict_proba(table[~is_fitted])[:, 1]
    events = [{"x": features[n], "p": p} for n, p in zip(np.flatnonzero(~is_fitted), scores.tolist(), strict=True)]
    return events, scores, truth[~is_fitted]


def log_weights(goal, events, scores, truth, seed):
    """As the daemon would give them, learning 20 of each day's picks."""
    task = Task.parse({"classes": [False, True], "score": "p", "queue": {"budget": "20/day", "goal": goal}})
    learner, weigher, rng, parts = (
        Learner(task=task, features="x"),
        RoundWeights(task, 20, seed),
        np.random.default_rng(seed),
        [],
    )
    for own in np.array_split(np.arange(len(events)), 20):
        said = learner.score(features := learner.features([events[n] for n in own]))
        parts.append(
            weigher.log_weights(
                said, np.maximum(scores[own], 1 - scores[own]), np.full(len(own), len(parts)), features.table
            )
        )
        picked = own[np.argsort(np.log(rng.random(len(own))) - parts[-1])[:20]]
        learner.learn([events[n] for n in picked], truth[picked].tolist())
    return np.concatenate(parts)


def study(name, order, events, scores, truth, runs):
    said = scores >= 0.5
    accuracy, precision, recall = np.mean(said == truth), truth[said].mean(), said[truth].mean()
    print(f"{name}, {order}: accuracy {accuracy:.1%}, precision {precision:.1%}, recall {recall:.1%}")
    for goal in ("measure", "both", "train") if order == "in time order" else ("measure",):
        weights = [
            log_weights(goal, events, scores, truth, seed) for seed in range(1 if goal == "measure" else MODEL_RUNS)
        ]
        for habit, (days, size, a_day) in list(HABITS.items())[: 3 if order == "in time order" else 1]:
            found = []
            for seed in range(runs):
                drawn = rounds.draw(
                    np.random.default_rng([days, size, seed]), scores, weights[seed % len(weights)], days, size
                )
                found.append(rounds.figures(rounds.work(drawn, truth, a_day)))
            covered, width, spread = rounds.judge([one["accuracy"] for one in found], accuracy)
            others = [
                rounds.judge([one["classes"][1][key] for one in found], true)[0]
                for key, true in (("precision", precision), ("recall", recall))
            ]
            uniform = accuracy * (1 - accuracy) / 400 * (1 - 400 / len(truth))  # the variance of 400 uniform picks
            print(
                f"  {goal:8}{habit:14} covered {covered:.1%}, width {width:.2f}, worth {uniform / spread**2:.2f} of "
                f"uniform labels; precision covered {others[0]:.1%}, recall {others[1]:.1%}",
                flush=True,
            )


def main(folder, runs=2000):
    for name in ("bank_marketing", "weather"):
        events, scores, truth = production(Path(folder), name)
        study(name, "in time order", events, scores, truth, int(runs))
        mixed = np.random.default_rng(0).permutation(len(events))
        study(name, "shuffled", [events[n] for n in mixed], scores[mixed], truth[mixed], int(runs))


if __name__ == "__main__":
    main(*sys.argv[1:])
