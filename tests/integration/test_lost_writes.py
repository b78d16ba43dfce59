"""What a worker remembers of Redis does no harm when Redis goes back in time."""

import pytest

from support import reference
from support.lost_writes import snapshot
from support.project import T0
from support.scripted import NO_BROKER, ScriptedSource, ScriptedWorker

FIRST, SECOND = ("events", 0), ("events", 1)
EVENTS = [{"id": n, "ts": T0 + n, "plan": "paid"} for n in range(400)]


@pytest.fixture
def worker_that_lost_a_batch(project):
    """It has read the first partition, and Redis has lost that."""
    events = {"topic": "events", "id": "id", "time": "ts"}
    project.configure(kafka=NO_BROKER, events=events, samples={"s": {"size": 10, "where": {"plan": "paid"}}})
    with project.session() as session:
        worker = ScriptedWorker(session, {FIRST: EVENTS[:300], SECOND: EVENTS[300:]})
        worker.consumer.step()
        restore = snapshot(session.store)
        worker.read(FIRST)
        restore()
        yield worker


def assert_sample_of(project, events):
    found = {(None, row["id"]): row["probability"] for row in project.rows("sample", "s")}
    assert found == pytest.approx(reference.priority_sample(0, "s", events, 10))


def test_a_rebalance_that_hides_the_loss_leaves_the_probabilities_right(project, worker_that_lost_a_batch):
    worker = worker_that_lost_a_batch
    worker.source = worker.consumer.source = ScriptedSource(
        {**worker.source.logs}, project.clock
    )  # it is given its partitions anew
    while project.status()["sources"]["events"]["read"] < 300:
        worker.read(FIRST)
    assert_sample_of(project, EVENTS[:300])
    assert project.status()["sources"]["events"]["fields_seen"] == ["plan"]


def test_lost_thresholds_turn_away_no_event_of_another_partition(project, worker_that_lost_a_batch):
    while project.status()["sources"]["events"]["read"] < 100:
        worker_that_lost_a_batch.read(SECOND)
    assert_sample_of(project, EVENTS[300:])
