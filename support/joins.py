"""Helpers for tests of joins: a task named "t" with feedback, its records, and probes of its index."""

import numpy as np

from streamsample.joining.index import make_entries
from support.project import T0
from support.scripted import NO_BROKER

SOURCE = {"id": "id", "time": "ts"}
FEEDBACK = {"id": "id", "time": "ts", "window": "1h", "default": False}
BINARY = {"classes": [False, True]}
_FIRST_PROBE_ADDRESS = 10**12  # above the address of any record


def record(event_id, seconds, **fields):
    """Returns an event or a label, stamped this many seconds after T0."""
    return {"id": event_id, "ts": T0 + seconds, **fields}


def join_on_files(project, events, labels, task=BINARY, **feedback_options):
    """Writes both sides to files, and configures the task. An option of None removes that setting."""
    project.append("events.jsonl", events)
    project.append("labels.jsonl", labels)
    options = FEEDBACK | {"path": "labels.jsonl"} | feedback_options
    feedback = {name: value for name, value in options.items() if value is not None}
    return project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": task | {"feedback": feedback}})


def join_on_topics(project, **feedback_options):
    """Configures the task on the topics "events" and "labels", for a ScriptedWorker to read."""
    task = BINARY | {"feedback": FEEDBACK | {"topic": "labels"} | feedback_options}
    return project.configure(kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": task})


def join_status(project):
    """Returns what `status` says of the join, which includes the record counts of "events" and "labels"."""
    return project.status()["tasks"]["t"]["join"]


def index_entries(keys, addresses, needed_until=0):
    """Returns index entries from plain lists. `needed_until` is one time for all, or a list."""
    needed_until = np.broadcast_to(needed_until, len(keys))
    return make_entries(np.array(keys, np.uint64), np.array(addresses, np.int64), needed_until)


def addresses_under(index, keys):
    """Returns the addresses that an index has under these keys."""
    probes = index_entries(keys, [_FIRST_PROBE_ADDRESS + n for n in range(len(keys))])
    return {address for address in index.candidates(probes, probes).tolist() if address < _FIRST_PROBE_ADDRESS}
