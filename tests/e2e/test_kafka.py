"""The daemon on a real broker. Every test runs with each client library."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import closing

import kafka
import pytest

from streamsample.config.servers import Kafka
from streamsample.errors import ServerError
from streamsample.store.joins import JoinShard
from streamsample.transport.kafka.client import MAX_ROW_BYTES
from streamsample.transport.kafka.connect import open_client
from support import reference
from support.kafka_scenarios import CLIENTS, EVERYTHING, SOURCE
from support.project import HOUR, T0
from support.servers import wait_for


@pytest.fixture(params=CLIENTS)
def project(project, topics, request):
    return project.configure(kafka={"bootstrap": topics.bootstrap, "client": request.param})


def events(start, stop, step=1):
    return [{"id": n, "ts": T0 + n * step, "user": n % 97} for n in range(start, stop)]


def configure_backlog(project, topics, count, **sections):
    """Sends an event every 30 s, and labels for a fifth of them, to topics that differ in key and partition count.

    Returns the events, and the outcomes that the reference join gives them.
    """
    rng = random.Random(0)
    served = events(0, count, 30)
    labels = [
        {"of": str(event["id"]), "ts": event["ts"] + rng.randrange(3 * HOUR)} for event in served if rng.random() < 0.2
    ]
    event_topic = topics.create(4)
    label_topic = topics.create(3)
    topics.send(event_topic, served, key="user")
    topics.send(label_topic, sorted(labels, key=lambda label: label["ts"]), key="ts")
    feedback = {"topic": label_topic, "id": "of", "time": "ts", "window": "1h", "default": False}
    task = {"classes": [False, True], "feedback": feedback, "queue": {"budget": "10/day", "round": "1d"}}
    project.configure(events=SOURCE | {"topic": event_topic}, tasks={"t": task}, **sections)
    event_rows = [(str(event["id"]), str(event["id"]), event["ts"]) for event in served]
    label_rows = [(label["of"], label["ts"], True) for label in labels]
    return served, reference.batch_join(event_rows, label_rows, HOUR, False)


def test_a_pipeline_reads_topics_and_writes_topics(project, topics):
    output_topic = project.settings["name"]
    samples = {"s": {"size": 100}, "trace": {"rate": 0.1}}
    served, expected = configure_backlog(project, topics, 2880, samples=samples, output={"topic": output_topic})
    started = time.time()
    project.run()

    assert project.outcomes("t") == expected
    sample = {(None, row["id"]): row["probability"] for row in project.rows("sample", "s")}
    assert sample == pytest.approx(reference.priority_sample(0, "s", served, 100))
    assert len(project.rows("sample", "trace")) == len(topics.read(f"{output_topic}.samples")) > 200
    for message in topics.messages(output_topic):
        assert message.key.decode() == json.loads(message.value)["id"]
        assert message.timestamp >= started * 1000 - 1  # not the event's time, which retention would take for old

    items = project.rows("queue", "t")
    assert all(item in topics.read(f"{output_topic}.queue") for item in items[:2])
    project.answer("t", [{"id": items[0]["id"], "label": True}])
    assert project.rows("queue", "t") == items[1:]
    assert topics.read(output_topic)[-1]["source"] == "answer"

    with topics.admin() as admin:
        offsets = admin.list_group_offsets(f"streamsample.{output_topic}")[f"streamsample.{output_topic}"]
    event_topic = project.settings["events"]["topic"]
    assert sum(committed.offset for partition, committed in offsets.items() if partition.topic == event_topic) == 2880
    written = len(topics.read(output_topic))
    project.run()
    assert len(topics.read(output_topic)) == written


def test_two_workers_and_a_kill_give_the_same_answer(project, topics):
    _, expected = configure_backlog(project, topics, 40_000, shards=2)
    project.configure(kafka=project.settings["kafka"] | {"session_timeout": "3s"})
    with project.spawn("run") as victim, project.spawn("run", "--once") as survivor:
        wait_for(lambda: project.status()["sources"]["events"]["read"])
        victim.kill()
        assert survivor.wait(90) == 0
    assert project.outcomes("t") == expected
    status = project.status()
    assert status["sources"]["events"]["read"] == sum(status["tasks"]["t"]["join"]["events"].values()) == 40_000
    assert status["tasks"]["t"]["queue"]["items"]["queued"] == 140


def test_a_backlog_is_read_in_step_so_that_little_is_held(project, topics, monkeypatch):
    """The labels are large and slow to read, so without backpressure the events would run far ahead of them."""
    event_topic = topics.create()
    label_topic = topics.create()
    topics.send(event_topic, [event | {"pad": "x" * 1000} for event in events(0, 20_000, 60)])
    topics.send(label_topic, [event | {"pad": "x" * 40_000} for event in events(0, 20_000, 60)[::10]])
    feedback = SOURCE | {"topic": label_topic, "window": "1h"}
    project.configure(events=SOURCE | {"topic": event_topic}, tasks={"t": {"classes": [0, 1], "feedback": feedback}})
    waiting = []
    hold = JoinShard.hold

    def hold_and_count(self, commit, block_batch):
        waiting.append(self.shard.store.counts("held-events:t")["waiting"])
        hold(self, commit, block_batch)

    monkeypatch.setattr(JoinShard, "hold", hold_and_count)
    assert len(project.run().outcomes("t")) == 2000
    assert max(waiting) < 6000


def test_live_traffic_with_an_empty_partition_closes_windows_and_rounds_and_learns(project, topics):
    event_topic = topics.create(2)
    label_topic = topics.create(2)
    feedback = {"topic": label_topic, "id": "id", "window": "1s", "default": False, "since": "2020-01-01"}
    task = {"classes": [False, True], "feedback": feedback, "queue": {"budget": "1500/minute", "round": "1s"}}
    project.configure(events={"topic": event_topic, "id": "id", "features": "x"}, tasks={"t": task})

    with project.spawn("run") as daemon:
        topics.send(event_topic, [{"id": n, "x": n % 2} for n in range(25)], partition=0)
        wait_for(lambda: len(project.rows("queue", "t")) == 25, what="the wall clock to close the round")
        project.answer("t", [{"id": n, "label": n % 2} for n in range(25)])
        time.sleep(1.2)  # past the windows
        assert project.rows("export", "t", "--source", "feedback") == []
        topics.send(event_topic, [{"id": "new", "x": 1}], partition=0)
        [item] = wait_for(lambda: project.rows("queue", "t"))
        assert item["model_version"] == "river-25"
        topics.send(label_topic, [{"id": "other"}], partition=1)
        wait_for(lambda: len(project.rows("export", "t", "--source", "feedback")) >= 25, what="defaults")
        daemon.terminate()
        assert daemon.wait(20) == 0


def test_compression_transactions_tombstones_and_framing_are_all_read(project, topics):
    topic = topics.create()
    for n, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        topics.send(
            topic, [event | {"pad": "x" * 999} for event in events(10 * n, 10 * n + 10)], compression_type=codec
        )
    topics.send(topic, [None, b"\0\0\0\0\1" + json.dumps(events(40, 41)[0], indent=2).encode()])
    with topics.producer(transactional_id=topic) as producer:
        producer.init_transactions()
        for records, end_transaction in (
            (events(41, 45), producer.commit_transaction),
            (events(90, 99), producer.abort_transaction),
        ):
            producer.begin_transaction()
            for record in records:
                producer.send(topic, json.dumps(record).encode())
            producer.flush()
            end_transaction()
    project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).run()

    assert [int(row["id"]) for row in project.rows("sample", "all")] == list(range(45))
    source = project.status()["sources"]["events"]
    assert (source["counts"], source["lag"]) == ({"accepted": 45, "tombstone": 1}, 0)


def test_a_bad_deploy_stops_the_worker_instead_of_diverting_the_topic(project, topics):
    topic = topics.create()
    topics.send(topic, events(0, 200))
    project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).run()
    topics.send(topic, [{"event_id": n, "ts": T0} for n in range(300)])
    assert 'records fail: at offset 200, the id field "id" is missing' in project.fails("run", "--once")
    assert len(project.written("dead")) < 100

    project.configure(events=project.settings["events"] | {"max_dead": 1}).run()
    assert Counter(letter["offset"] for letter in project.written("dead")) == Counter(range(200, 500))
    # A new sample reads the bad records again. They have been counted already, so they do not stop the worker.
    project.configure(events=SOURCE | {"topic": topic}, samples={"added": {"size": 1}}).run()


def test_records_deleted_before_they_were_read_are_never_skipped_silently(project, topics):
    topic = topics.create()

    def delete_before(offset):
        with topics.admin() as admin:
            admin.delete_records({kafka.TopicPartition(topic, 0): offset})

    topics.send(topic, events(0, 20))
    delete_before(5)  # before the first run, so not a gap
    project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).run()
    assert len(project.rows("sample", "all")) == 15
    topics.send(topic, events(20, 50))
    delete_before(42)
    assert f"Kafka deleted 22 records of partition 0 of {topic}" in project.fails("run", "--once")


def test_events_on_a_topic_and_labels_in_a_file_are_joined(project, topics):
    topic = topics.create(2)
    topics.send(topic, events(0, 100), key="id")
    feedback = SOURCE | {"path": project.append("labels.jsonl", events(0, 100)[::2]), "window": "1m"}
    project.configure(events=SOURCE | {"topic": topic}, tasks={"t": {"classes": [0, 1], "feedback": feedback}})
    assert len(project.run().outcomes("t")) == 50


def test_a_missing_topic_is_named(project):
    assert 'Kafka has no topic "nowhere"' in project.configure(events={"topic": "nowhere"}).fails("run")


@pytest.mark.parametrize("is_first_start", [True, False], ids=["trimmed before the start", "lost since"])
def test_deleted_labels_never_become_defaults(project, topics, is_first_start):
    event_topic = topics.create()
    label_topic = topics.create(2)
    feedback = SOURCE | {"topic": label_topic, "window": "10m", "default": False}
    project.configure(events=SOURCE | {"topic": event_topic}, tasks={"t": {"classes": [0, 1], "feedback": feedback}})
    if not is_first_start:
        project.run()
    topics.pour(event_topic, [*events(0, 1000, 60), {"id": "no label", "ts": T0 + 900 * 60}])
    topics.pour(label_topic, [event | {"ts": event["ts"] + 30} for event in events(0, 1000, 60)])
    with topics.admin() as admin:
        admin.delete_records({kafka.TopicPartition(label_topic, 0): 50, kafka.TopicPartition(label_topic, 1): 300})
    outcomes = project.run("--skip-gaps").outcomes("t")
    assert Counter(state for state, _, _ in outcomes.values()) == {"observed": 650, "defaulted": 1}
    assert project.status()["sources"]["tasks.t.feedback"]["lost"] == (0 if is_first_start else 350)


def test_a_partition_added_while_running_is_read(project, topics):
    topic = topics.create()
    topics.send(topic, events(0, 10))
    with project.configure(events=SOURCE | {"topic": topic}).spawn("run"):
        wait_for(lambda: project.status()["sources"]["events"]["read"] == 10)
        with topics.admin() as admin:
            admin.create_partitions({topic: 2})
        wait_for(lambda: len(project.status()["sources"]["events"]["partitions"]) == 2)
        topics.send(topic, events(10, 20), partition=1)
        wait_for(lambda: project.status()["sources"]["events"]["read"] == 20, 30)


def test_a_failed_send_gives_its_own_error_and_leaves_no_thread(project, topics):
    topic = topics.create()
    rows = [(b"small", b"row"), (b"large", b"x" * (MAX_ROW_BYTES + 1))]
    with closing(open_client(Kafka(**project.settings["kafka"]), project.clock)) as client:
        threads = set(threading.enumerate())
        for _ in range(3):
            with pytest.raises(ServerError, match=r"(?i)too ?large"):
                client.send(topic, rows)
        wait_for(lambda: set(threading.enumerate()) <= threads, 5)
        client.send(topic, rows[:1])


def test_a_session_timeout_that_the_broker_refuses_stops_the_worker(project, topics):
    project.configure(kafka=project.settings["kafka"] | {"session_timeout": "500ms"}, events={"topic": topics.create()})
    with project.spawn("run") as worker:
        assert worker.wait(20) == 1
    assert "session" in (project.folder / "stderr.log").read_text().lower()
