"""A worker's caches do no harm when Redis loses its latest writes."""

import pytest

from support import reference
from support.lost_writes import snapshot
from support.project import T0
from support.scripted import NO_BROKER, ScriptedSource, ScriptedWorker

FIRST_PARTITION = ("events", 0)
SECOND_PARTITION = ("events", 1)
EVENTS = [{"id": n, "ts": T0 + n, "plan": "paid"} for n in range(400)]


@pytest.fixture
def worker_that_lost_a_batch(project):
    """A worker that has read the first partition, after which Redis lost that commit."""
    events = {"topic": "events", "id": "id", "time": "ts"}
    project.configure(kafka=NO_BROKER, events=events, samples={"s": {"size": 10, "where": {"plan": "paid"}}})
    with project.session() as session:
        worker = ScriptedWorker(session, {FIRST_PARTITION: EVENTS[:300], SECOND_PARTITION: EVENTS[300:]})
        worker.consumer.step()
        restore = snapshot(session.store)
        worker.read(FIRST_PARTITION)
        restore()
        yield worker


def assert_sample_of(project, events):
    sample = {(None, row["id"]): row["probability"] for row in project.rows("sample", "s")}
    assert sample == pytest.approx(reference.priority_sample(0, "s", events, 10))


def test_a_rebalance_that_hides_the_loss_leaves_the_probabilities_right(project, worker_that_lost_a_batch):
    worker = worker_that_lost_a_batch
    # A new source stands for the rebalance: the worker is given its partitions anew.
    worker.source = ScriptedSource(dict(worker.source.logs), project.clock)
    worker.consumer.source = worker.source
    while project.status()["sources"]["events"]["read"] < 300:
        worker.read(FIRST_PARTITION)
    assert_sample_of(project, EVENTS[:300])
    assert project.status()["sources"]["events"]["fields_seen"] == ["plan"]


def test_lost_thresholds_turn_away_no_event_of_another_partition(project, worker_that_lost_a_batch):
    while project.status()["sources"]["events"]["read"] < 100:
        worker_that_lost_a_batch.read(SECOND_PARTITION)
    assert_sample_of(project, EVENTS[300:])
