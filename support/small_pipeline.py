"""A small pipeline with one of everything, for tests of what happens to its servers and its state."""

from support.project import T0

SOURCE = {"id": "id", "time": "ts"}


def events(start, stop):
    """Returns events a minute apart. They serve as labels too."""
    return [{"id": n, "ts": T0 + 60 * n} for n in range(start, stop)]


def configure(project, event_source=None, label_source=None, **sections):
    """Configures three samples and a task with a join and a queue. A source that is not given is a file of records."""
    project.append("events.jsonl", [] if event_source else events(0, 500))
    project.append("labels.jsonl", [] if label_source else events(0, 500)[::5])
    feedback = SOURCE | {"window": "1h", "default": False} | (label_source or {"path": "labels.jsonl"})
    return project.configure(
        events=SOURCE | (event_source or {"path": "events.jsonl"}),
        samples={"s": {"size": 10}, "trace": {"rate": 0.1}, "rows": {"of": "t", "size": 10}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "24/day"}}},
        **sections,
    )


def results(project):
    """Returns the rows of every sample, and the task's outcomes."""
    return {
        "samples": [project.rows("sample", name) for name in ("s", "trace", "rows")],
        "outcomes": project.outcomes("t"),
    }
