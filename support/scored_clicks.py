"""A click task on files, whose events carry production's score and the truth, for tests of the report."""

import json
import random
from statistics import fmean

from streamsample.services.report import sections
from streamsample.services.report.reader import ReportReader
from streamsample.stats.breakdown import ReportOptions
from support.project import T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts"}
FEEDBACK = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h", "default": False, "since": T0}


def traffic(count, start=0, step=60):
    """Returns events `step` seconds apart, each with a calibrated score `p` and the truth `y`."""
    events = []
    for n in range(start, start + count):
        rng = random.Random(n)
        p = rng.betavariate(0.6, 1.2)
        events.append({"id": n, "ts": T0 + n * step, "p": p, "y": rng.random() < p, "model": "v1" if n % 3 else "v2"})
    return events


def clicks(events):
    """Returns the labels of the positive events. One in ten comes after the window."""
    labels = []
    for event in events:
        if event["y"]:
            delay = 5400 if event["id"] % 10 == 0 else 600
            labels.append({"id": event["id"], "ts": event["ts"] + delay})
    return labels


def accuracy(events):
    return fmean((event["p"] >= 0.5) == event["y"] for event in events)


def scored(project, events, **task):
    """Appends the events and their clicks to the project's files, and configures the task "t"."""
    project.append("events.jsonl", events)
    project.append("labels.jsonl", clicks(events))
    return project.configure(events=SOURCE, tasks={"t": {"classes": [False, True], "score": "p", **task}})


def report(project, *options):
    return json.loads(project.ok("report", "t", "--json", *options).out)


def true_answers(items, **more_fields):
    return [{"id": item["id"], "label": item["event"]["y"], **more_fields} for item in items]


def assert_following_equals_reading_afresh(project):
    """Checks that a reader that has followed the output in two steps reports what a new one does."""
    task = {"feedback": FEEDBACK, "queue": {"budget": "10/hour"}}
    scored(project, traffic(300), **task).run()
    with project.session() as session:
        reader = ReportReader(session, "t")
        before = sections.report(reader, ReportOptions())
        scored(project, traffic(300, start=300), **task).run()
        project.answer("t", true_answers(project.rows("queue", "t")))
        after = sections.report(reader, ReportOptions())
    assert after == report(project)
    assert after != before
    assert after["answers"]["labels"] == 100  # a third of them natural
