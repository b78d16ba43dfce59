"""Runs the leakage audit on known leaks, on planted ones, and on clean tables.

    python -m benchmarks.leakage FOLDER

FOLDER holds the public sets that are named here and in benchmarks/data.py.
"""

import sys
import time
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge

from benchmarks.data import SETS
from streamsample.dataset.leakage import audit_leakage
from streamsample.dataset.table import Dataset
from support.leaky_tables import blamed, generate_table, planted_leaks, train_model, with_split

CLEAN_SETS = SETS | {"student-grades": ("student-grades.csv", "noisy_letter_grade", ["letter_grade"])}
KNOWN_LEAKS = [
    ("talkingdata_clicks.csv.gz", "is_attributed", {}),
    ("talkingdata_clicks.csv.gz", "is_attributed", {"time": "click_time"}),
    ("youtube_spam.csv", "CLASS", {}),
]


def clean_case(seed, public_tables):
    """Returns a table without a leak, and the options to audit it with.

    Even seeds take rows of a public set, and odd ones generate them. Sizes, splits, labels and models vary.
    """
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([200, 500, 900]))
    if seed % 2 == 0:
        data = public_tables[seed // 2 % len(public_tables)]
        frame = data.frame[[*data.features, data.label]].sample(rows, random_state=seed)
        return Dataset.of(with_split(frame) if rng.random() < 0.5 else frame, data.label), {}
    frame = generate_table(seed, rows, rng.choice([0, 2, 4]), rng.choice([0, 1, 5]))
    forest = partial(ExtraTreesRegressor, 10, min_samples_leaf=5)
    models = [Ridge, partial(forest, random_state=0), forest]  # The last is not seeded.
    trainers = [partial(train_model, model=model, returns_features=rng.random() < 0.5) for model in models]
    train = [None, *trainers][rng.integers(4)]
    time_options = [{}, {"time": "at"}, {"time": "at", "window": "12h"}][rng.integers(3)]
    if rng.random() < 0.5:
        frame = with_split(frame, gap=12)
    return Dataset.of(frame, "y"), {"train": train, **time_options}


def audit_file(folder, file, label, ignore=(), **options):
    """Audits a whole file, prints the result on one line, and returns the table."""
    start = time.perf_counter()
    data = Dataset.read(Path(folder, file), label, ignore=ignore)
    audit = audit_leakage(data, **options)
    seconds = time.perf_counter() - start
    leaks = [f"{leak.column} ({leak.kind})" for leak in audit.leaks]
    undecided = [check.found for check in audit.checks if check.result == "cannot tell"]
    print(f"{file} {options or ''}: {audit.verdict} in {seconds:.1f} s", *leaks, *undecided, sep="; ")
    return data


def count_planted_leaks_found():
    caught = Counter()
    seeds = range(6)
    for seed in seeds:
        for name, (frame, options, leak) in planted_leaks(seed).items():
            audit = audit_leakage(Dataset.of(frame, "y"), seed=seed, **options)
            caught[name] += int(leak in blamed(audit))
    for name, count in caught.items():
        print(f"{name}: named in {count} of {len(seeds)}")


def count_false_alarms(public_tables):
    verdicts = Counter()
    for seed in range(100):
        data, options = clean_case(seed, public_tables)
        audit = audit_leakage(data, seed=seed, **options)
        verdicts[audit.verdict] += 1
        for leak in audit.leaks:
            print(f"false alarm at seed {seed}: {leak.found}")
    print(f"100 clean runs: {verdicts['leak']} false alarms, {verdicts['no leak']} no leak,", end=" ")
    print(f"{verdicts['cannot tell']} cannot tell")


def main(folder):
    for file, label, options in KNOWN_LEAKS:
        audit_file(folder, file, label, **options)
    public_tables = [audit_file(folder, file, label, ignore) for file, label, ignore in CLEAN_SETS.values()]
    count_planted_leaks_found()
    count_false_alarms(public_tables)


if __name__ == "__main__":
    main(*sys.argv[1:])
