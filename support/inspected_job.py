"""The pipeline that the tests of inspection and dead letters use: two samples, a join and a queue, on files."""

from support.project import T0

SOURCE = {"id": "id", "time": "ts"}


def configure_job(project, events, labels, **feedback):
    """Writes the events and labels to files, and configures the project. `feedback` overrides the join's settings."""
    feedback = SOURCE | {"path": project.append("labels.jsonl", labels), "window": "1h", "default": False} | feedback
    return project.configure(
        shards=2,
        events=SOURCE | {"path": project.append("events.jsonl", events)},
        samples={"s": {"size": 3, "by": "kind"}, "trace": {"rate": 1}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "20/day"}}},
    )


def events(count):
    """Returns events that are ten minutes apart, with the ids e0, e1 and so on."""
    return [{"id": f"e{n}", "ts": T0 + 600 * n, "kind": "a"} for n in range(count)]
