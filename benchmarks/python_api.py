"""The three classes, by the size of a call, beside river's logistic regression taking one event at a time.

python -m benchmarks.python_api
"""

import json
import time

from river import linear_model

from benchmarks import job
from streamsample import Joiner, Learner, Sampler

SOURCE = {"id": "id", "time": "ts"}
CLASSES = [False, True]
CALL_SIZES = (1, 100, 5000)
MAX_CALLS = 2000


def micros_per_record(call, records, size):
    """Returns the CPU microseconds per record of calls that take `size` records each."""
    records = records[: MAX_CALLS * size]
    started = time.process_time()
    for start in range(0, len(records), size):
        call(records[start : start + size])
    return (time.process_time() - started) / len(records) * 1e6


def true_labels(events):
    return [event["features"]["f0"] > 0 for event in events]


def costs(events, labels, size):
    """Returns the microseconds per record of each kind of call."""
    sampler = Sampler(size=1000, by="country", events=SOURCE)
    joiner = Joiner(classes=CLASSES, events=SOURCE, feedback=SOURCE | {"label": "y", "window": "1h"})
    learner = Learner(classes=CLASSES, features=["features", "country"])
    learner.learn(events[:5000], true_labels(events[:5000]))
    learner.score(events[:1])  # so that the first fit is not timed
    river_model = linear_model.LogisticRegression()

    def learn_then_score(batch):
        learner.learn(batch, true_labels(batch))
        learner.score(batch)

    def predict_with_river(batch):
        return [river_model.predict_proba_one(event["features"]) for event in batch]

    calls = {
        "`Sampler.add`": (sampler.add, events),
        "`Joiner.add_events`": (joiner.add_events, events),
        "`Joiner.add_labels`": (joiner.add_labels, labels),
        "`Learner.score`": (learner.score, events),
        "`Learner.learn`, then `score`": (learn_then_score, events),
        "river's `predict_proba_one`": (predict_with_river, events),
    }
    return {name: micros_per_record(call, records, size) for name, (call, records) in calls.items()}


def main(count=200_000):
    raw_events, raw_labels = job.traffic(count)
    events = [json.loads(record) for _, _, record in raw_events]
    labels = [json.loads(record) for _, _, record in raw_labels]
    columns = [costs(events, labels, size) for size in CALL_SIZES]
    print("| Records a call |", " | ".join(f"{size:,}" for size in CALL_SIZES), "|\n|---|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.3g}" for column in columns), "|")


if __name__ == "__main__":
    main()
