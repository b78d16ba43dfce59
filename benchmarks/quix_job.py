"""The reference job in Quix Streams with river. It runs in an environment of its own.

    python quix_job.py BOOTSTRAP EVENTS LABELS OUTPUT STATE_FOLDER

It is spared what it can be: it keeps no changelog, and its samples are heaps in memory, lost with the process.
"""

import heapq
import json
import random
import sys
import uuid
from collections import defaultdict

from quixstreams import Application
from river import linear_model, preprocessing

WINDOW_MS = 30_000
SIZE = 1000  # of each sample

bootstrap, events_name, labels_name, output_name, state = sys.argv[1:]
app = Application(
    bootstrap,
    consumer_group=f"quix-{uuid.uuid4().hex}",
    auto_offset_reset="earliest",
    state_dir=state,
    use_changelog_topics=False,
    loglevel="WARNING",
    producer_extra_config={"linger.ms": 100},
)
scaler = preprocessing.StandardScaler()
model = linear_model.LogisticRegression()
reservoirs = defaultdict(list)


def keep(reservoir, key, event):
    """Offers an event to a heap that holds the SIZE events with the highest keys."""
    if len(reservoir) < SIZE:
        heapq.heappush(reservoir, (key, event["id"], event))
    elif key > reservoir[0][0]:
        heapq.heapreplace(reservoir, (key, event["id"], event))


def encoded(event):
    return scaler.transform_one(event["features"]) | {event["country"]: 1}


def sample_and_score(event):
    keep(reservoirs["uniform"], random.random(), event)
    keep(reservoirs["weighted"], event["amount"] / (1 - random.random()), event)
    keep(reservoirs[event["country"]], random.random(), event)
    event["score"] = model.predict_proba_one(encoded(event))[True]


def learn(row):
    scaler.learn_one(row["event"]["features"])
    model.learn_one(encoded(row["event"]), row["label"])


def merged(label, event):
    return {"id": event["id"], "label": label["y"], "event": event}


events = app.dataframe(app.topic(events_name)).update(sample_and_score)
labels = app.dataframe(app.topic(labels_name))
matches = labels.join_interval(events, backward_ms=WINDOW_MS, grace_ms=2 * WINDOW_MS, on_merge=merged)
matches.update(learn).to_topic(app.topic(output_name))
app.run(timeout=3, collect=False)
print(json.dumps({name: len(reservoir) for name, reservoir in reservoirs.items()}))
