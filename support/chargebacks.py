"""A fraud task with a 30-day window and a known accuracy, for tests of which windows may count."""

import json
import random
from statistics import fmean

import pytest

from support.project import DAY, T0

SOURCE = {"id": "id", "time": "ts"}
FEEDBACK = SOURCE | {"window": "30d", "default": False}
END = T0 + 90 * DAY


def payments(count=6000):
    """Returns 90 days of events, and their chargebacks so far.

    A fifth of the events are fraud. Production misses half of those, and so is right 90% of the time.
    """
    rng = random.Random(0)
    events = []
    labels = []
    for n in range(count):
        time = T0 + n * 90 * DAY // count
        events.append({"id": n, "ts": time, "p": 0.9 if n % 10 == 0 else 0.1, "env": "test" if n % 11 == 0 else "prod"})
        if n % 5 == 0:
            label_time = time + rng.randrange(1, 30 * DAY)
            if label_time < END:
                labels.append({"id": n, "ts": label_time})
    return events, sorted(labels, key=lambda label: label["ts"])


def configure(project, event_source, label_source, task=None, **sections):
    """Configures the task "t", and a sample "rows" that is large enough for all of its rows."""
    task = {"classes": [False, True], "score": "p", "feedback": FEEDBACK | label_source, **(task or {})}
    samples = {"rows": {"of": "t", "size": 10_000}}
    return project.configure(events=SOURCE | event_source, tasks={"t": task}, samples=samples, **sections)


def feedback_report(project, *options):
    return json.loads(project.ok("report", "t", "--json", *options).out)["feedback"]


def weighted_rows(project):
    """Returns the exported rows that count, which are those with a weight."""
    return [row for row in project.rows("export", "t") if row["sample_weight"]]


def accuracy(rows):
    return fmean((row["event"]["p"] > 0.5) == row["label"] for row in rows)


def assert_unbiased(project, at_least):
    """Checks that the report and the export count the same rows, enough of them, and that those give the truth."""
    rows = weighted_rows(project)
    figures = feedback_report(project)
    assert figures["labels"] == len(rows) >= at_least
    assert figures["accuracy"]["estimate"] == pytest.approx(accuracy(rows))
    assert accuracy(rows) == pytest.approx(0.9, abs=0.005)
    assert fmean(row["label"] for row in rows) == pytest.approx(0.2, abs=0.005)
