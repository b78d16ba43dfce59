"""Settings and helpers that the tests on a real broker share."""

from support.project import T0

CLIENTS = ["kafka-python", "confluent"]
SOURCE = {"id": "id", "time": "ts"}
EVERYTHING = {"all": {"size": 10_000}}


def events(start, stop):
    """Returns events that are a minute apart, with ids from `start` up to `stop`."""
    return [{"id": n, "ts": T0 + 60 * n} for n in range(start, stop)]


def event_status(project):
    """Returns what `status` says about the source of events."""
    return project.status()["sources"]["events"]


def downgrade_state(project):
    """Makes the state look like that of a version that stored neither topic ids nor the consumer group."""
    with project.session() as session:
        session.store.client.delete(*(session.store.home.key(name) for name in ("epochs", "group")))
    [journal] = project.folder.glob(".streamsample/output/*/journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
