"""Labels that are stamped early, events that come late or in no order, and Kafka timestamps that mean nothing."""

import json
import random
import time
from collections import Counter
from datetime import UTC, datetime

import pytest

from streamsample import Joiner
from streamsample.core import times
from streamsample.services.report.reader import ReportReader
from streamsample.services.report.sections import report as read_report
from streamsample.stats.breakdown import ReportOptions
from support.project import DAY, HOUR, T0
from support.scripted import NO_BROKER, ScriptedWorker

SOURCE = {"id": "id", "time": "ts"}
BINARY = {"classes": [False, True]}
EVENTS, LABELS = ("events", 0), ("labels", 0)


def as_date(seconds):
    return datetime.fromtimestamp(seconds, UTC).date().isoformat()


@pytest.mark.parametrize(
    ("window", "stamp"),
    [("30d", lambda at: as_date(at + HOUR)), ("1h", lambda at: as_date(at - 8 * HOUR)), ("5m", lambda at: at - 45)],
    ids=["a date", "a date in another zone", "a slow clock"],
)
@pytest.mark.parametrize("labels_first", [False, True])
def test_a_label_stamped_a_little_before_its_event_belongs_to_it(project, window, stamp, labels_first):
    events = [{"id": n, "ts": T0 + 600 * n} for n in range(600)]
    labels = [{"id": event["id"], "ts": stamp(event["ts"])} for event in events[::3]]
    feedback = SOURCE | {"topic": "labels", "window": window, "default": False, "since": T0}
    project.configure(
        kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": BINARY | {"feedback": feedback}}
    )
    with project.session() as session:
        worker = ScriptedWorker(session, {EVENTS: events, LABELS: [*labels, {"id": "end", "ts": T0 + 60 * DAY}]})
        worker.read(LABELS, 201 * labels_first)
        for _ in range(60):
            worker.read_together({EVENTS: 10, LABELS: 4})
            worker.process_stored()
        worker.finish()
    assert {key: label for key, (_, label, _) in project.outcomes("t").items()} == {
        str(n): n % 3 == 0 for n in range(600)
    }
    assert project.written("unmatched") == []


def test_an_earlier_label_for_a_shared_key_is_about_an_earlier_event():
    feedback = SOURCE | {"window": "5m", "on": "user"}
    joiner = Joiner(events=SOURCE, feedback=feedback, **BINARY)
    joiner.add_events([{"id": "a", "user": 1, "ts": T0}, {"id": "b", "user": 1, "ts": T0 + 120}])
    assert [row["id"] for row in joiner.add_labels([{"id": 1, "ts": T0 + 60}])] == ["a"]


@pytest.mark.parametrize("combine", ["first", "max"])
def test_labels_that_change_nothing_give_one_more_row_for_each_event_of_their_key(combine):
    joiner = Joiner(events=SOURCE, feedback=SOURCE | {"window": "1h", "on": "user", "combine": combine}, **BINARY)
    rows = joiner.add_events({"id": n, "user": 1, "ts": T0} for n in range(200))
    for n in range(40):
        rows += joiner.add_labels([{"id": 1, "ts": T0 + 1 + n}])
    assert len(rows) == 200
    last = joiner.add_labels([{"id": 3, "ts": T0 + DAY}])
    last += joiner.add_events([{"id": "end", "user": 2, "ts": T0 + DAY}])
    assert [(row["revision"], len(row["history"])) for row in last] == [(40, 40)] * 200


def nightly(count=10_000):
    """A day's events in no order, as ten flushes. Production is right on those of the first flush alone."""
    rng = random.Random(0)
    return [
        {"id": n, "ts": T0 + rng.randrange(DAY), "flush": n * 10 // count, "said": n < count // 10}
        for n in range(count)
    ]


def with_queue(project, **task):
    task = BINARY | {"prediction": "said", "queue": {"budget": "480/day"}} | task
    return project.configure(kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": task})


def send_flushes(project, events, pause_s):
    log = []
    now = [(T0 + DAY + 2 * HOUR) * times.SECOND]
    project.clock = lambda: now[0]
    with project.session() as session:
        worker = ScriptedWorker(session, {EVENTS: log})
        for flush in range(10):
            log += [event for event in events if event["flush"] == flush]
            worker.finish()
            now[0] += pause_s * times.SECOND
            worker.finish()
        now[0] += 2 * times.HOUR
        worker.finish()
    return project.rows("queue", "t")


def test_rounds_wait_for_the_rest_of_an_unordered_job(project):
    items = send_flushes(with_queue(project), nightly(), 5)
    assert len(items) == 480
    by_flush = Counter(item["event"]["flush"] for item in items)
    assert all(25 < by_flush[flush] < 75 for flush in range(10))


def test_events_whose_rounds_have_closed_keep_a_known_chance(project):
    items = send_flushes(with_queue(project), nightly(), HOUR)
    assert {item["event"]["flush"] for item in items} == set(range(10))
    assert project.status()["tasks"]["t"]["queue"]["events"] == {"scored": 10_000}
    project.answer("t", [{"id": item["id"], "label": True} for item in items])
    found = json.loads(project.ok("report", "t", "--json", "--every", "1d").out)["answers"]
    assert found["accuracy"]["estimate"] == pytest.approx(0.1)
    assert [found["coverage"], found["periods"][0]["coverage"]] == pytest.approx([1, 1])


def test_late_events_spend_no_budget_that_the_wall_clock_has_not_reached(project):
    items = send_flushes(with_queue(project), nightly(), 60)
    assert 480 < len(items) <= 480 + 4 * 20


def test_rounds_of_old_events_stay_open_while_a_partition_has_more_of_them(project):
    slow_partition = (EVENTS[0], 1)
    logs = {EVENTS: [], slow_partition: []}
    with with_queue(project).session() as session:
        worker = ScriptedWorker(session, logs)
        worker.finish()
        for number, log in enumerate(logs.values()):
            log += [{"id": f"{number}-{n}", "ts": T0 + 60 * n, "said": True} for n in range(180)]
        worker.confirm()
        worker.read(EVENTS)
        worker.process_stored()
        assert project.rows("queue", "t") == []
        worker.finish()
    items = project.rows("queue", "t")
    assert Counter(item["window"] for item in items).most_common(1)[0][1] == len(items) / 3 == 20
    assert {item["id"][0] for item in items} == {"0", "1"}


def test_a_natural_label_answers_a_late_event_for_a_reader_that_follows_the_output(project):
    feedback = SOURCE | {"topic": "labels", "window": "30d"}
    events = [{"id": n, "ts": T0 + 10 * DAY + 600 * n, "said": True} for n in range(12)]
    labels = []
    with with_queue(project, feedback=feedback).session() as session:
        worker = ScriptedWorker(session, {EVENTS: events, LABELS: labels})
        worker.finish()
        events.append({"id": "late", "ts": T0, "said": True})
        labels.append({"id": "late", "ts": T0 + 1})
        worker.finish()
        following = ReportReader(session, "t")
        read_report(following, ReportOptions())
        events.append({"id": "next", "ts": T0 + 10 * DAY + 2 * HOUR, "said": True})
        worker.finish()
        project.answer("t", [{"id": item["id"], "label": True} for item in project.rows("queue", "t")])
        assert read_report(following, ReportOptions())["answers"]["labels"] == 14


def test_late_events_are_still_welcome_after_a_rebuild(project):
    def run(*options):
        return project.run(*options).rows("queue", "t")

    task = BINARY | {"queue": {"budget": "480/day"}}
    project.append("events.jsonl", [{"id": n, "ts": T0 + DAY + n} for n in range(5)])
    project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": task}).run().wipe_redis()
    assert len(run("--rebuild")) == 5
    project.append("events.jsonl", [{"id": "late", "ts": T0}, {"id": "next", "ts": T0 + DAY + HOUR}])
    assert {item["id"] for item in run()} == {*"01234", "late", "next"}


@pytest.mark.parametrize("behind", [2 * HOUR, 400 * DAY])
def test_a_kafka_timestamp_older_than_the_records_own_time_refuses_nothing(project, topics, behind):
    topic = topics.create()
    now = int(time.time())
    with topics.producer() as producer:
        for n, at in enumerate([*range(now - 200, now), now + DAY]):
            producer.send(topic, json.dumps({"id": n, "ts": at}).encode(), timestamp_ms=1000 * (now - behind))
        producer.flush()
    project.configure(kafka={"bootstrap": topics.bootstrap}, events=SOURCE | {"topic": topic}).run()
    source = project.status()["sources"]["events"]
    assert source["counts"] == {"accepted": 200, "dead": 1}
    assert times.from_iso(source["clock"]) == (now - 1) * times.SECOND


def test_status_does_not_advise_a_setting_that_is_set(project):
    feedback = SOURCE | {"topic": "labels", "window": "1h", "default": False, "max_silence": "3650d"}
    project.configure(
        kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": BINARY | {"feedback": feedback}}
    )
    with project.session() as session:
        ScriptedWorker(session, {EVENTS: [{"id": 1, "ts": T0 + DAY}], LABELS: [{"id": 0, "ts": T0}]}).finish()
    [warning] = project.status()["warnings"]
    assert "the labels stop 1d before" in warning
    assert "set tasks.t.feedback.max_silence" not in warning
