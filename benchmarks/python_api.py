"""The three classes, by the size of a call, beside river's logistic regression taking one event at a time.

python -m benchmarks.python_api
"""

import json
import time

from river import linear_model

from benchmarks import job
from streamsample import Joiner, Learner, Sampler

SOURCE, CLASSES, SIZES = {"id": "id", "time": "ts"}, [False, True], (1, 100, 5000)


def micros(call, records, size):
    records, start = records[: 2000 * size], time.process_time()
    for at in range(0, len(records), size):
        call(records[at : at + size])
    return (time.process_time() - start) / len(records) * 1e6


def truths(events):
    return [event["features"]["f0"] > 0 for event in events]


def costs(events, labels, size):
    joiner = Joiner(classes=CLASSES, events=SOURCE, feedback=SOURCE | {"label": "y", "window": "1h"})
    learner, plain = Learner(classes=CLASSES, features=["features", "country"]), linear_model.LogisticRegression()
    learner.learn(events[:5000], truths(events[:5000]))
    learner.score(events[:1])
    calls = {
        "`Sampler.add`": (Sampler(size=1000, by="country", events=SOURCE).add, events),
        "`Joiner.add_events`": (joiner.add_events, events),
        "`Joiner.add_labels`": (joiner.add_labels, labels),
        "`Learner.score`": (learner.score, events),
        "`Learner.learn`, then `score`": (lambda own: (learner.learn(own, truths(own)), learner.score(own)), events),
        "river's `predict_proba_one`": (lambda own: [plain.predict_proba_one(e["features"]) for e in own], events),
    }
    return {name: micros(call, records, size) for name, (call, records) in calls.items()}


if __name__ == "__main__":
    traffic = [[json.loads(record) for _, _, record in side] for side in job.traffic(200_000)]
    columns = [costs(*traffic, size) for size in SIZES]
    print("| Records a call |", " | ".join(f"{size:,}" for size in SIZES), "|\n|---|---|---|---|")
    for name in columns[0]:
        print(f"| {name} |", " | ".join(f"{column[name]:.3g}" for column in columns), "|")
