"""Topics that are recreated, trimmed, set up by an operator, or read by a second copy. For both clients."""

import json
import signal
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager

import kafka
import pytest

from streamsample.config.servers import Kafka
from streamsample.core import times
from streamsample.errors import ServerError
from streamsample.transport.kafka.client import MAX_ROW_BYTES
from streamsample.transport.kafka.connect import open_client
from support.project import T0, Project, answers
from support.servers import LocalRedis, free_port, wait_for

SOURCE = {"id": "id", "time": "ts"}
EVERYTHING = {"all": {"size": 10_000}}
WEEK_MS = str(7 * 86_400_000)


@pytest.fixture(params=["kafka-python", "confluent"])
def project(project, topics, request):
    return project.configure(kafka={"bootstrap": topics.bootstrap, "client": request.param})


def events(start, stop):
    return [{"id": n, "ts": T0 + 60 * n} for n in range(start, stop)]


def event_source(project):
    return project.status()["sources"]["events"]


def sampled(project):
    return sorted(row["event"]["id"] for row in project.rows("sample", "all"))


def forget_what_the_release_did_not_store(project):
    with project.session() as session:
        session.store.client.delete(*(session.store.home.key(name) for name in ("epochs", "group")))
    [journal] = project.folder.glob(".streamsample/output/*/journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])


def test_a_recreated_topic_that_has_regrown_is_noticed_and_read_as_new_records(project, topics):
    topics.send(topic := topics.create(), [b"old", *events(0, 50)])
    project.configure(events={"topic": topic, "time": "ts"}, samples={"all": {"rate": 1}}).run()
    topics.recreate(topic)
    topics.send(topic, [b"new", *events(50, 130)])
    assert event_source(project)["lag"] == 81
    assert f"{topic} was deleted and created again" in project.fails("run", "--once")

    assert sampled(project.run("--skip-gaps")) == list(range(130))
    source = event_source(project.run())
    assert (source["read"], source["lag"], source["lost"], source["partitions"]["0"]["offset"]) == (132, 0, 0, 81)
    letters = project.rows("dead")
    assert [(letter["offset"], letter["record"]) for letter in letters] == [(0, "old"), (0, "new")]
    mends = [letter | {"record": event} for letter, event in zip(letters, events(130, 132), strict=True)]
    project.ok("dead", "--replay", project.append("mends.jsonl", mends))
    assert sampled(project) == list(range(132))
    project.wipe_redis()
    assert sampled(project.run("--rebuild")) == list(range(132))


@pytest.mark.parametrize("is_from_the_release", [False, True])
def test_a_recreated_topic_that_is_shorter_and_narrower_goes_on_with_skip_gaps(project, topics, is_from_the_release):
    topics.pour(topic := topics.create(2), events(0, 50))
    project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).run()
    if is_from_the_release:
        forget_what_the_release_did_not_store(project)
    topics.recreate(topic, partitions=1)
    topics.send(topic, events(50, 60))
    assert "--skip-gaps" in project.fails("run", "--once")
    assert sampled(project.run("--skip-gaps")) == list(range(60))
    assert event_source(project)["clock"] == times.iso((T0 + 60 * 59) * times.SECOND)


def test_state_from_the_release_keeps_its_place_and_its_group(project, topics):
    topics.send(topic := topics.create(), events(0, 10))
    project.configure(events={"topic": topic}, samples=EVERYTHING).run()
    forget_what_the_release_did_not_store(project)
    topics.send(topic, events(10, 20))
    assert {row["id"] for row in project.run().rows("sample", "all")} == {f"0-{n}" for n in range(20)}
    assert topics.committed(f"streamsample.{project.settings['name']}") == 20


def test_both_clients_know_a_topic_by_the_same_id(project, topics):
    topics.send(topic := topics.create(), events(0, 10))
    project.configure(events={"topic": topic}).run()
    [other] = {"kafka-python", "confluent"} - {project.settings["kafka"]["client"]}
    assert event_source(project.configure(kafka=project.settings["kafka"] | {"client": other}).run())["read"] == 10


@pytest.mark.parametrize("flags", [[], ["--skip-gaps"]], ids=["stops", "goes on"])
def test_a_topic_recreated_under_a_running_worker_is_noticed(project, topics, flags):
    topics.send(topic := topics.create(), events(0, 50))
    with project.configure(events=SOURCE | {"topic": topic}, samples=EVERYTHING).spawn("run", *flags) as worker:
        wait_for(lambda: event_source(project)["read"] == 50)
        worker.send_signal(signal.SIGSTOP)
        topics.recreate(topic)
        topics.send(topic, events(50, 130))
        time.sleep(0.7)
        worker.send_signal(signal.SIGCONT)
        if flags:
            wait_for(lambda: event_source(project)["read"] == 130, 30)
            assert sampled(project) == list(range(130))
        else:
            assert worker.wait(30) == 1
            assert "created again" in (project.folder / "stderr.log").read_text()
            assert event_source(project)["read"] == 50


def join_job(project, topics):
    event_topic = topics.create()
    label_topic = topics.create(2)
    feedback = SOURCE | {"topic": label_topic, "window": "10m", "default": False, "since": "2020-01-01"}
    project.configure(events=SOURCE | {"topic": event_topic}, tasks={"t": {"classes": [0, 1], "feedback": feedback}})
    return event_topic, label_topic


def test_labels_lost_with_their_topic_never_become_defaults(project, topics):
    event_topic, label_topic = join_job(project, topics)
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
    event_topic, label_topic = join_job(project, topics)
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


@pytest.fixture
def second_copy(project, tmp_path):
    """Makes a copy of the project's config, with another Redis and another folder."""
    with LocalRedis() as server:
        copy = Project(tmp_path / "copy")
        yield lambda: copy.configure(**project.settings | {"redis": {"url": server.url}})


def test_a_second_copy_with_another_redis_takes_no_partitions(project, topics, second_copy):
    topics.pour(topic := topics.create(4), events(0, 100))
    project.configure(events=SOURCE | {"topic": topic})
    copy = second_copy()
    group = f"streamsample.{project.settings['name']}"
    with project.spawn("run") as first:
        wait_for(lambda: event_source(project)["read"] == 100)
        with copy.spawn("run") as second:
            wait_for(lambda: event_source(copy)["read"])
            topics.pour(topic, events(100, 200))
            wait_for(lambda: event_source(project)["read"] == event_source(copy)["read"] == 200, 15)
            wait_for(lambda: topics.committed(group) == 200, 15)
            for worker in (first, second):
                worker.terminate()
                worker.wait(20)

    topics.pour(topic, events(200, 300))
    for rebuilt, committed in ((copy, 200), (project, 300)):
        rebuilt.wipe_redis()
        rebuilt.run("--rebuild")
        assert topics.committed(group) == committed


def test_two_copies_that_both_had_the_group_part_ways(project, topics, second_copy):
    topics.pour(topic := topics.create(4), events(0, 100))
    project.configure(events=SOURCE | {"topic": topic})
    copies = [project.run(), second_copy().run()]
    for copy in copies:
        forget_what_the_release_did_not_store(copy)
    with copies[0].spawn("run"), copies[1].spawn("run"):
        wait_for(lambda: all(copy.status()["workers"] for copy in copies))
        time.sleep(2)
        topics.pour(topic, events(100, 200))
        wait_for(lambda: all(event_source(copy)["read"] == 200 for copy in copies), 30)


def test_status_shows_the_lag_of_partitions_that_nobody_reads(project, topics):
    topics.pour(topic := topics.create(2), events(0, 10))
    project.configure(events=SOURCE | {"topic": topic}).run()
    topics.pour(topic, events(10, 30))
    assert event_source(project)["lag"] == 20

    group = f"streamsample.{project.settings['name']}"
    with (
        closing(kafka.KafkaConsumer(topic, bootstrap_servers=topics.bootstrap, group_id=group)) as intruder,
        project.spawn("run"),
    ):

        def has_half():
            intruder.poll(100)
            return len(intruder.assignment()) == 1 and project.status()["workers"]

        wait_for(has_half)
        topics.pour(topic, events(30, 70))
        wait_for(lambda: has_half() and (source := event_source(project))["read"] + source["lag"] == 70, 15)
        assert event_source(project)["lag"] >= 20


def queue_job(project, topics):
    """Returns the output topic. A run fills the queue with 24 items."""
    out = project.settings["name"]
    project.configure(
        events=SOURCE | {"path": project.append("events.jsonl", events(0, 1440))},
        samples={"trace": {"rate": 0.01}},
        tasks={"t": {"classes": [False, True], "queue": {"budget": "24/day"}}},
        output={"topic": out},
    )
    return out


def answer_some(project, count):
    ids = [item["id"] for item in project.rows("queue", "t", "--limit", count)]
    assert project.answer("t", [{"id": item_id, "label": True} for item_id in ids]).code == 0
    return set(ids)


@pytest.mark.parametrize(
    ("suffix", "settings", "named"),
    [
        ("", {"cleanup.policy": "compact"}, "cleanup.policy=delete"),
        (".journal", {"cleanup.policy": "compact,delete"}, "cleanup.policy=delete"),
        (".journal", {"retention.ms": WEEK_MS}, "retention.ms=-1"),
        (".journal", {"retention.bytes": "1000000"}, "retention.bytes=-1"),
    ],
)
def test_an_output_topic_that_would_lose_answers_or_merge_rows_is_refused(project, topics, suffix, settings, named):
    topic = topics.create(settings=settings, name=queue_job(project, topics) + suffix)
    assert named in project.fails("run")
    checked = project.call("check")
    assert checked.code == 1
    assert f"FAIL  the output topic {topic} " in checked.out


def test_answers_are_exported_after_the_labelled_topic_has_lost_them(project, topics):
    out = topics.create(2, {"retention.ms": WEEK_MS}, name=queue_job(project, topics))
    project.run()
    answer_some(project, 10)
    before = project.rows("export", "t")
    topics.trim(out)
    assert project.rows("export", "t") == before != []
    assert f"warn  the output topic {out} keeps rows for 7d" in project.ok("check").out


def test_a_topic_says_before_when_its_rows_may_have_been_deleted(project, topics):
    out = queue_job(project, topics)
    with project.run().session() as session:
        assert session.output.deleted_before("labelled") is None
        session.output.write("labelled", b'{"id":"a"}\n')
        assert session.output.deleted_before("labelled") is None
        between = times.system_clock()
        session.output.write("labelled", b'{"id":"a"}\n')
        after = times.system_clock() + 1000
        topics.trim(out, 1)
        assert between <= session.output.deleted_before("labelled") <= after
        topics.trim(out)
        assert session.output.deleted_before("labelled") > after
        topics.recreate(out)
        assert session.output.deleted_before("labelled") > after


def test_a_journal_that_has_lost_its_head_still_starts_resets_and_rebuilds(project, topics):
    out = queue_job(project, topics)
    project.run().ok("reset", "sample", "trace")
    project.run()
    head = len(topics.read(f"{out}.journal"))
    answered = answer_some(project, 5)
    topics.trim(f"{out}.journal", head)
    topics.trim(out)

    project.wipe_redis()
    assert "--rebuild" in project.fails("run")
    traced = len(project.run("--rebuild").rows("sample", "trace"))
    assert project.outcomes("t").keys() == answered
    project.ok("reset", "task", "t")
    project.append("events.jsonl", events(1440, 2880))
    assert len(project.run().rows("sample", "trace")) > traced  # the reset that the journal has lost still counts
    assert project.outcomes("t").keys() == answered


@pytest.mark.parametrize("regrown", [0, 60])
def test_a_recreated_journal_is_read_from_its_first_entry(project, topics, regrown):
    journal = f"{queue_job(project, topics)}.journal"
    answered = answer_some(project.run(), 2)
    [item] = project.rows("queue", "t", "--limit", 1)
    vote = {"action": "answer", "label": True, "annotator": None, "via": "api", "time": times.iso(times.system_clock())}
    topics.recreate(journal)
    answer = {"type": "answer", "id": item["id"], "item": item, "votes": [vote]}
    topics.send(journal, [answer, *[{"type": "start", "id": project.settings["name"]}] * regrown])
    assert item not in project.run().rows("queue", "t")
    answered |= answer_some(project, 2)
    assert project.outcomes("t").keys() == answered | {item["id"]}


def test_a_journal_recreated_under_a_reader_and_writer_is_followed(project, topics):
    journal = f"{queue_job(project, topics)}.journal"
    with project.run().session() as session:
        session.output.write("journal", b'{"id":"old"}\n')
        _, offset, _ = session.output.journal_after(0)
        topics.recreate(journal)
        session.output.write("journal", b'{"id":"new"}\n' * 100)
        assert session.output.journal_after(offset)[0] == [b'{"id":"new"}'] * 100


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
