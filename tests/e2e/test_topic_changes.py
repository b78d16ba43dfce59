"""Source topics that are recreated or have open transactions. Every test runs with each client library."""

import json
import signal
import time
from collections import Counter
from contextlib import contextmanager

import pytest

from streamsample.core import times
from support.kafka_scenarios import CLIENTS, EVERYTHING, SOURCE, downgrade_state, event_status, events
from support.project import T0, answers
from support.servers import free_port, wait_for


@pytest.fixture(params=CLIENTS)
def project(project, topics, request):
    return project.configure(kafka={"bootstrap": topics.bootstrap, "client": request.param})


def sampled_ids(project):
    return sorted(row["event"]["id"] for row in project.rows("sample", "all"))


def test_a_recreated_topic_that_has_regrown_is_noticed_and_read_as_new_records(project, topics):
    topic = topics.create()
    topics.send(topic, [b"old", *events(0, 50)])
    project.configure(events={"topic": topic, "time": "ts"}, samples={"all": {"rate": 1}}).run()
    topics.recreate(topic)
    topics.send(topic, [b"new", *events(50, 130)])
    assert event_status(project)["lag"] == 81
    assert f"{topic} was deleted and created again" in project.fails("run", "--once")

    assert sampled_ids(project.run("--skip-gaps")) == list(range(130))
    source = event_status(project.run())
    assert (source["read"], source["lag"], source["lost"], source["partitions"]["0"]["offset"]) == (132, 0, 0, 81)
    letters = project.rows("dead")
    assert [(letter["offset"], letter["record"]) for letter in letters] == [(0, "old"), (0, "new")]
    corrected = [letter | {"record": event} for letter, event in zip(letters, events(130, 132), strict=True)]
    project.ok("dead", "--replay", project.append("corrected.jsonl", corrected))
    assert sampled_ids(project) == list(range(132))
    project.wipe_redis()
    assert sampled_ids(project.run("--rebuild")) == list(range(132))


@pytest.mark.parametrize("has_old_state", [False, True])
def test_a_recreated_topic_that_is_shorter_and_narrower_goes_on_with_skip_gaps(project, topics, has_old_state):
    topic = topics.create(2)
    topics.pour(topic, events(0, 50))
    project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).run()
    if has_old_state:
        downgrade_state(project)
    topics.recreate(topic, partitions=1)
    topics.send(topic, events(50, 60))
    assert "--skip-gaps" in project.fails("run", "--once")
    assert sampled_ids(project.run("--skip-gaps")) == list(range(60))
    assert event_status(project)["clock"] == times.iso((T0 + 60 * 59) * times.SECOND)


def test_state_without_topic_ids_keeps_its_position_and_its_group(project, topics):
    topic = topics.create()
    topics.send(topic, events(0, 10))
    project.configure(events={"topic": topic}, samples=EVERYTHING).run()
    downgrade_state(project)
    topics.send(topic, events(10, 20))
    assert {row["id"] for row in project.run().rows("sample", "all")} == {f"0-{n}" for n in range(20)}
    assert topics.committed(f"streamsample.{project.settings['name']}") == 20


def test_both_clients_know_a_topic_by_the_same_id(project, topics):
    topic = topics.create()
    topics.send(topic, events(0, 10))
    project.configure(events={"topic": topic}).run()
    [other] = set(CLIENTS) - {project.settings["kafka"]["client"]}
    assert event_status(project.configure(kafka=project.settings["kafka"] | {"client": other}).run())["read"] == 10


@pytest.mark.parametrize("flags", [[], ["--skip-gaps"]], ids=["stops", "goes on"])
def test_a_topic_recreated_under_a_running_worker_is_noticed(project, topics, flags):
    topic = topics.create()
    topics.send(topic, events(0, 50))
    with project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).spawn("run", *flags) as worker:
        wait_for(lambda: event_status(project)["read"] == 50)
        worker.send_signal(signal.SIGSTOP)
        topics.recreate(topic)
        topics.send(topic, events(50, 130))
        time.sleep(0.7)
        worker.send_signal(signal.SIGCONT)
        if flags:
            wait_for(lambda: event_status(project)["read"] == 130, 30)
            assert sampled_ids(project) == list(range(130))
        else:
            assert worker.wait(30) == 1
            assert "created again" in (project.folder / "stderr.log").read_text()
            assert event_status(project)["read"] == 50


def configure_join(project, topics):
    """Configures a task with feedback and a default. Returns its event topic and its label topic."""
    event_topic = topics.create()
    label_topic = topics.create(2)
    feedback = SOURCE | {"topic": label_topic, "window": "10m", "default": False, "since": "2020-01-01"}
    project.configure(events=SOURCE | {"topic": event_topic}, tasks={"t": {"classes": [0, 1], "feedback": feedback}})
    return event_topic, label_topic


def test_labels_lost_with_their_topic_never_become_defaults(project, topics):
    event_topic, label_topic = configure_join(project, topics)
    del project.settings["tasks"]["t"]["feedback"]["since"]
    topics.pour(event_topic, [*events(0, 600), {"id": "no label", "ts": T0 + 500 * 60}])
    topics.pour(label_topic, events(0, 100))
    project.configure().run()
    topics.recreate(label_topic, partitions=2)
    topics.pour(label_topic, events(400, 600))
    outcomes = project.run("--skip-gaps").outcomes("t")
    assert Counter(state for state, _, _ in outcomes.values()) == {"observed": 300, "defaulted": 1}


@contextmanager
def open_transaction(topics, topic, records):
    with topics.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for record in records:
            producer.send(topic, json.dumps(record).encode(), partition=0)
        producer.flush()
        try:
            yield
        finally:
            producer.commit_transaction()


def test_an_open_transaction_is_not_lag_and_its_labels_are_waited_for(project, topics):
    event_topic, label_topic = configure_join(project, topics)
    port = free_port()
    project.configure(monitoring={"listen": f"127.0.0.1:{port}", "stall_after": "2s"})
    topics.send(event_topic, events(0, 200))
    topics.send(label_topic, events(0, 10), partition=0)
    topics.send(label_topic, events(20, 200), partition=1)
    with open_transaction(topics, label_topic, events(10, 20)):
        project.ok("check")
        with project.spawn("run") as worker:
            wait_for(lambda: project.status()["sources"]["tasks.t.feedback"]["read"] == 190)
            time.sleep(3)
            assert answers(f"http://127.0.0.1:{port}/healthz")
            worker.terminate()
            worker.wait(20)
        assert project.run().status()["sources"]["tasks.t.feedback"]["lag"] == 0
    project.run()
    assert Counter(row["state"] for row in project.written("labelled")) == {"observed": 200}
