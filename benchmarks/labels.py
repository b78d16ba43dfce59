"""Measures the labels that the default model and strategy save, against random picks and against other libraries.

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
from skactiveml import stream as stream_strategies
from skactiveml.classifier import SklearnClassifier
from sklearn import datasets
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression

from benchmarks import data
from streamsample.formats.labelled_table import LabelledTable
from streamsample.simulation.replay import Point, Trial, replay
from streamsample.simulation.study import labels_needed

BUDGET = 400
INITIAL_LABELS = 20  # which the other libraries get before they choose any
EVENTS_PER_REFIT = 100
MAX_DENSE_COLUMNS = 300
RANDOM_SIZES = (200, 400, 566, 800, 1131, 1600, 2263, 3200, 4000)


def labelled_table(features, labels):
    return LabelledTable.of([row | {"@": label} for row, label in zip(features, labels, strict=True)], "@")


def one_hot(row):
    """Returns the row with its numbers as they are, and its categories and words one-hot."""
    numbers = {key: value for key, value in row.items() if not isinstance(value, str)}
    words = {f"{key}={word}": 1 for key, value in row.items() if isinstance(value, str) for word in tokens(value)}
    return numbers | words


def tokens(text):
    if " " not in text:
        return [text]
    return "".join(char if char.isalnum() else " " for char in text.lower()).split()


def sklearn_matrix(rows):
    """Returns the one-hot rows as a sparse matrix, with the numbers standardised."""
    vectorizer = DictVectorizer()
    raw = vectorizer.fit_transform(map(one_hot, rows)).tocsc()
    is_number = np.array(["=" not in name for name in vectorizer.feature_names_])
    numbers = raw[:, is_number].toarray()
    standardised = (numbers - numbers.mean(axis=0)) / numbers.std(axis=0)
    matrix = sparse.hstack([standardised, raw[:, ~is_number]]).tocsr()
    matrix.indices = matrix.indices.astype(np.int32)
    matrix.indptr = matrix.indptr.astype(np.int32)
    return matrix


def streamsample_error(trial, budget, strategy="default", delay=0):
    return replay(trial, strategy, budget, delay, with_curve=False)[-1].error


def sklearn_error(trial, matrix, rows):
    """Returns the held-out error of scikit-learn's logistic regression, fitted to these rows."""
    model = LogisticRegression(max_iter=500).fit(matrix[rows], trial.targets[rows])
    return 1 - model.score(matrix[trial.held_out], trial.targets[trial.held_out])


def random_errors(trial, matrix, size):
    """Returns the errors of the default model and of scikit-learn's, each with so many random labels."""
    rows = trial.stream[:size]
    learner = trial.learner()
    trial.train(learner, rows)
    return trial.error(learner), sklearn_error(trial, matrix, rows)


def run_entropy_sampler(trial):
    """Returns the number of labels that river's EntropySampler asks for, and its error."""
    records = trial.examples.rows
    targets = trial.targets
    is_binary = len(trial.examples.classes) == 2
    numeric_keys = [key for key, value in records[0].items() if not isinstance(value, str)]
    preparation = (compose.Select(*numeric_keys) | preprocessing.StandardScaler()) + compose.Discard(*numeric_keys)
    regression = linear_model.LogisticRegression()
    model = preparation | (regression if is_binary else multiclass.OneVsRestClassifier(regression))
    sampler = active.EntropySampler(model, seed=trial.seed)
    labels = 0
    for position, row in enumerate(trial.stream):
        features = one_hot(records[row])
        if position < INITIAL_LABELS or sampler.query_proba_one(features)[1]:
            sampler.learn_one(features, bool(targets[row]) if is_binary else targets[row])
            labels += 1
    return labels, np.mean([model.predict_one(one_hot(records[row])) != targets[row] for row in trial.held_out])


def run_scikit_activeml(name, trial, matrix, dense):
    """Returns the number of labels that the named strategy asks for, and the error of a logistic regression on them."""
    targets = trial.targets
    kernel = {"metric": "rbf"} if name == "StreamProbabilisticAL" else {}
    budget_share = (BUDGET - INITIAL_LABELS) / len(trial.stream)
    strategy = getattr(stream_strategies, name)(budget=budget_share, random_state=trial.seed, **kernel)
    model = SklearnClassifier(LogisticRegression(max_iter=500), classes=np.unique(targets))
    labelled = trial.stream[:INITIAL_LABELS].tolist()
    fitted_count = 0
    for rows in np.array_split(trial.stream[INITIAL_LABELS:], len(trial.stream) // EVENTS_PER_REFIT):
        if fitted_count < len(labelled):
            model = model.fit(dense[labelled], targets[labelled])
            fitted_count = len(labelled)
        picked, utilities = strategy.query(
            dense[rows], model, dense[labelled], targets[labelled], return_utilities=True
        )
        strategy.update(dense[rows], picked, {"utilities": utilities})
        labelled += rows[picked].tolist()
    return len(labelled), sklearn_error(trial, matrix, labelled)


def two_standard_errors(differences):
    return 2 * differences.std(ddof=1) / len(differences) ** 0.5


def print_against_peer(title, trials, peer_results, share=1.0):
    """Prints a peer's error beside the default's, which gets `share` times the labels that the peer asked for."""
    peer_labels, peer_errors = np.array(peer_results).T
    errors = np.array(
        [streamsample_error(trial, round(count * share)) for trial, count in zip(trials, peer_labels, strict=True)]
    )
    gaps = errors - peer_errors
    print(
        f"  {title}: {peer_errors.mean():.2%} with {peer_labels.mean():,.0f} labels; the default {errors.mean():.2%} "
        f"with {share * peer_labels.mean():,.0f} ({gaps.mean():+.2%}, give or take {two_standard_errors(gaps):.2%})",
        flush=True,
    )


def compare_with_all(name, examples, seeds):
    """Prints every comparison on one data set. Returns how many times the budget random picks need to do as well."""
    trials = [Trial(examples, seed) for seed in range(seeds)]
    matrix = sklearn_matrix(examples.rows)
    error = np.mean([streamsample_error(trial, BUDGET) for trial in trials])
    by_size = {size: np.mean([random_errors(trial, matrix, size) for trial in trials], axis=0) for size in RANDOM_SIZES}
    needed, is_lower_bound = labels_needed(error, [Point(size, errors.min()) for size, errors in by_size.items()])
    over = "over " if is_lower_bound else ""
    print(
        f"{name}: the default {error:.2%} with {BUDGET} labels. 800 random: the same model {by_size[800][0]:.2%}, "
        f"scikit-learn {by_size[800][1]:.2%}. The better of the two needs {over}{needed:,}"
    )
    print_against_peer("EntropySampler", trials, [run_entropy_sampler(trial) for trial in trials], share=0.1)

    # These strategies take only dense input, so a large vocabulary is reduced to its main components.
    if matrix.shape[1] > MAX_DENSE_COLUMNS:
        dense = TruncatedSVD(MAX_DENSE_COLUMNS, random_state=0).fit_transform(matrix)
    else:
        dense = matrix.toarray()
    for peer in ("VariableUncertainty", "Split", "StreamProbabilisticAL"):
        print_against_peer(peer, trials, [run_scikit_activeml(peer, trial, matrix, dense) for trial in trials])
    return needed / BUDGET


def compare_with_random(title, examples, seeds, delay=0, in_order=False):
    """Prints the errors of the default strategy and of random picks."""
    trials = [Trial(examples, seed, in_order) for seed in range(seeds)]
    default = np.array([streamsample_error(trial, BUDGET, "default", delay) for trial in trials])
    random = np.array([streamsample_error(trial, BUDGET, "random", delay) for trial in trials])
    noise = two_standard_errors(default - random)
    print(
        f"{title}: the default {default.mean():.4f}, random {random.mean():.4f}, give or take {noise:.4f}", flush=True
    )


def main(folder, seeds=10):
    warnings.simplefilter("ignore")
    seeds = int(seeds)
    tables = {name: labelled_table(*data.load(Path(folder), name)) for name in data.SETS}
    savings = [compare_with_all(name, examples, seeds) for name, examples in tables.items()]
    print(f"Random picks need {geometric_mean(savings):.1f} times the labels, as a geometric mean")

    # The harder cases: drift with late answers, many classes, and numbers.
    for name in ("weather", "bank_marketing"):
        compare_with_random(f"{name} in time order, two rounds late", tables[name], seeds, delay=2, in_order=True)
    digits = datasets.load_digits()
    images = [{"pixels": row} for row in digits.data.tolist()]
    compare_with_random("digits", labelled_table(images, digits.target.tolist()), seeds)
    compare_with_random("bank_marketing's age (MAE)", LabelledTable.of(tables["bank_marketing"].rows, "age"), seeds)
    inputs, values = zip(*synth.Friedman(seed=0).take(10_000), strict=True)
    vectors = [{"x": list(row.values())} for row in inputs]
    compare_with_random("Friedman's function (MAE)", labelled_table(vectors, values), seeds)


if __name__ == "__main__":
    main(*sys.argv[1:])
