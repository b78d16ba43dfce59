"""The labels that the default model and strategy save, against random picks and against peers.

    python -m benchmarks.labels FOLDER [SEEDS]

It needs the extra `bench`. Every method gets the same stream and the same held-out quarter.
"""

import sys
import warnings
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from river import active, compose, linear_model, multiclass, preprocessing
from river.datasets import synth
from scipy import sparse
from skactiveml import stream as peers
from skactiveml.classifier import SklearnClassifier
from sklearn import datasets
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks import data
from streamsample.formats.labelled_table import LabelledTable
from streamsample.simulation.replay import Point, Trial, replay
from streamsample.simulation.study import labels_needed

BUDGET, FIRST_LABELS, CHUNK = 400, 20, 100
SIZES = (200, 400, 566, 800, 1131, 1600, 2263, 3200, 4000)


def examples(features, labels):
    return LabelledTable.of([row | {"@": label} for row, label in zip(features, labels, strict=True)], "@")


def plain(row):
    """Numbers as they are; categories and words one-hot."""
    words = {f"{key}={word}": 1 for key, value in row.items() if isinstance(value, str) for word in tokens(value)}
    return {key: value for key, value in row.items() if not isinstance(value, str)} | words


def tokens(text):
    return "".join(char if char.isalnum() else " " for char in text.lower()).split() if " " in text else [text]


def matrix(rows):
    """For scikit-learn: the numbers are standardised."""
    vectorizer = DictVectorizer()
    table = vectorizer.fit_transform(map(plain, rows)).tocsc()
    is_number = np.array(["=" not in name for name in vectorizer.feature_names_])
    numbers = table[:, is_number].toarray()
    found = sparse.hstack([(numbers - numbers.mean(axis=0)) / numbers.std(axis=0), table[:, ~is_number]]).tocsr()
    found.indices, found.indptr = found.indices.astype(np.int32), found.indptr.astype(np.int32)
    return found


def ours(trial, labels, strategy="default", delay=0):
    return replay(trial, strategy, labels, delay, with_curve=False)[-1].error


def at_random(trial, table, size):
    """The errors of the same model, and of scikit-learn's logistic regression."""
    chosen, learner = trial.stream[:size], trial.learner()
    trial.teach(learner, chosen)
    model = LogisticRegression(max_iter=500).fit(table[chosen], trial.targets[chosen])
    return trial.error(learner), 1 - model.score(table[trial.held_out], trial.targets[trial.held_out])


def entropy_sampler(trial):
    """Its labels and its error."""
    rows, targets, is_binary = trial.examples.rows, trial.targets, len(trial.examples.classes) == 2
    numbers = [key for key, value in rows[0].items() if not isinstance(value, str)]
    scaled = (compose.Select(*numbers) | preprocessing.StandardScaler()) + compose.Discard(*numbers)
    regression = linear_model.LogisticRegression()
    model = scaled | (regression if is_binary else multiclass.OneVsRestClassifier(regression))
    sampler, labels = active.EntropySampler(model, seed=trial.seed), 0
    for number, at in enumerate(trial.stream):
        row = plain(rows[at])
        if number < FIRST_LABELS or sampler.query_proba_one(row)[1]:
            sampler.learn_one(row, bool(targets[at]) if is_binary else targets[at])
            labels += 1
    return labels, np.mean([model.predict_one(plain(rows[at])) != targets[at] for at in trial.held_out])


def scikit_activeml(name, trial, table, dense):
    """Its labels and its error, with a logistic regression that is refitted after every 100 events."""
    targets, asked = trial.targets, trial.stream[:FIRST_LABELS].tolist()
    kernel = {"metric": "rbf"} if name == "StreamProbabilisticAL" else {}
    strategy = getattr(peers, name)(
        budget=(BUDGET - FIRST_LABELS) / len(trial.stream), random_state=trial.seed, **kernel
    )
    model, fitted = SklearnClassifier(LogisticRegression(max_iter=500), classes=np.unique(targets)), 0
    for part in np.array_split(trial.stream[FIRST_LABELS:], len(trial.stream) // CHUNK):
        if fitted < len(asked):
            model, fitted = model.fit(dense[asked], targets[asked]), len(asked)
        picked, utilities = strategy.query(dense[part], model, dense[asked], targets[asked], return_utilities=True)
        strategy.update(dense[part], picked, {"utilities": utilities})
        asked += part[picked].tolist()
    final = LogisticRegression(max_iter=500).fit(table[asked], targets[asked])
    return len(asked), 1 - final.score(table[trial.held_out], targets[trial.held_out])


def against(title, trials, theirs, share=1.0):
    labels, errors = np.array(theirs).T
    own = np.array([ours(trial, round(count * share)) for trial, count in zip(trials, labels, strict=True)])
    gap, noise = (own - errors).mean(), 2 * (own - errors).std(ddof=1) / len(own) ** 0.5
    print(
        f"  {title}: {errors.mean():.2%} with {labels.mean():,.0f} labels; the default {own.mean():.2%} with "
        f"{share * labels.mean():,.0f} ({gap:+.2%}, give or take {noise:.2%})",
        flush=True,
    )


def compare(name, known, seeds):
    trials, table = [Trial(known, seed) for seed in range(seeds)], matrix(known.rows)
    error = np.mean([ours(trial, BUDGET) for trial in trials])
    curves = {size: np.mean([at_random(trial, table, size) for trial in trials], axis=0) for size in SIZES}
    needed, at_least = labels_needed(error, [Point(size, errors.min()) for size, errors in curves.items()])
    print(
        f"{name}: the default {error:.2%} with {BUDGET} labels. 800 random: the same model {curves[800][0]:.2%}, "
        f"scikit-learn {curves[800][1]:.2%}. The better of the two needs {'over ' * at_least}{needed:,}"
    )
    against("EntropySampler", trials, [entropy_sampler(trial) for trial in trials], 0.1)
    # These strategies take only dense input, so they choose on 300 components of a large vocabulary.
    dense = TruncatedSVD(300, random_state=0).fit_transform(table) if table.shape[1] > 300 else table.toarray()
    for peer in ("VariableUncertainty", "Split", "StreamProbabilisticAL"):
        against(peer, trials, [scikit_activeml(peer, trial, table, dense) for trial in trials])
    return needed / BUDGET


def harder(title, known, seeds, delay=0, in_order=False):
    trials = [Trial(known, seed, in_order) for seed in range(seeds)]
    default, random = (
        np.array([ours(trial, BUDGET, name, delay) for trial in trials]) for name in ("default", "random")
    )
    noise = 2 * (default - random).std(ddof=1) / seeds**0.5
    print(
        f"{title}: the default {default.mean():.4f}, random {random.mean():.4f}, give or take {noise:.4f}", flush=True
    )


def main(folder, seeds=10):
    warnings.simplefilter("ignore")
    sets, seeds = {name: examples(*data.load(Path(folder), name)) for name in data.SETS}, int(seeds)
    savings = [compare(name, known, seeds) for name, known in sets.items()]
    print(f"Random picks need {geometric_mean(savings):.1f} times the labels, as a geometric mean")
    for name in ("weather", "bank_marketing"):
        harder(f"{name} in time order, two rounds late", sets[name], seeds, 2, in_order=True)
    digits = datasets.load_digits()
    harder("digits", examples([{"pixels": row} for row in digits.data.tolist()], digits.target.tolist()), seeds)
    harder("bank_marketing's age (MAE)", LabelledTable.of(sets["bank_marketing"].rows, "age"), seeds)
    features, values = zip(*synth.Friedman(seed=0).take(10_000), strict=True)
    harder("Friedman's function (MAE)", examples([{"x": list(row.values())} for row in features], values), seeds)


if __name__ == "__main__":
    main(*sys.argv[1:])
