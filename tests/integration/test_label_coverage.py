"""A window counts only if the labels cover it from its start. Otherwise neither its default nor its positive does."""

import json
import os
import random
from statistics import fmean

import kafka
import pytest

from support.project import DAY, HOUR, T0

SOURCE = {"id": "id", "time": "ts"}
FEEDBACK = SOURCE | {"window": "30d", "default": False}
END = T0 + 90 * DAY


def payments(count=6000):
    """90 days of events, and their chargebacks so far. Production misses half, and is right 90% of the time."""
    rng = random.Random(0)
    events = []
    labels = []
    for n in range(count):
        is_fraud = n % 5 == 0
        time = T0 + n * 90 * DAY // count
        events.append({"id": n, "ts": time, "p": 0.9 if n % 10 == 0 else 0.1, "env": "test" if n % 11 == 0 else "prod"})
        if is_fraud and (label_time := time + rng.randrange(1, 30 * DAY)) < END:
            labels.append({"id": n, "ts": label_time})
    return events, sorted(labels, key=lambda label: label["ts"])


def configured(project, events, labels, task=None, **sections):
    task = {"classes": [False, True], "score": "p", "feedback": FEEDBACK | labels, **(task or {})}
    samples = {"rows": {"of": "t", "size": 10_000}}
    return project.configure(events=SOURCE | events, tasks={"t": task}, samples=samples, **sections)


def on_files(project, events, labels, task=None, **feedback):
    paths = {"path": project.append("events.jsonl", events)}, {"path": project.append("labels.jsonl", labels)}
    return configured(project, paths[0], paths[1] | feedback, task)


def report(project, *options):
    return json.loads(project.ok("report", "t", "--json", *options).out)["feedback"]


def accuracy(rows):
    return fmean((row["event"]["p"] > 0.5) == row["label"] for row in rows)


def assert_unbiased(project, at_least):
    weighted = [row for row in project.rows("export", "t") if row["sample_weight"]]
    found = report(project)
    assert found["labels"] == len(weighted) >= at_least
    assert found["accuracy"]["estimate"] == pytest.approx(accuracy(weighted)) == pytest.approx(0.9, abs=0.005)
    assert fmean(row["label"] for row in weighted) == pytest.approx(0.2, abs=0.005)


def trim(topics, topic, records, since):
    with topics.admin() as admin:
        admin.delete_records({kafka.TopicPartition(topic, 0): sum(record["ts"] < since for record in records)})


def on_topics(project, topics, events, labels):
    names = topics.create(), topics.create()
    topics.pour(names[0], events)
    topics.pour(names[1], labels)
    configured(project, {"topic": names[0]}, {"topic": names[1]}, kafka={"bootstrap": topics.bootstrap})
    return names


def test_a_label_feed_that_was_switched_on_late(project):
    events, labels = payments()
    on_files(project, events, [label for label in labels if label["ts"] >= END - 40 * DAY]).run()
    assert_unbiased(project, at_least=400)
    assert accuracy(project.rows("sample", "rows")) == pytest.approx(0.9, abs=0.005)
    found = report(project)
    assert found["coverage"] == pytest.approx(7 / 90, abs=0.005)
    assert found["left_out"]["uncovered"] == pytest.approx(200, abs=30)


def test_since_declares_coverage_for_windows_that_have_closed_meanwhile(project):
    events, labels = payments()
    first_label = labels[0]["ts"]
    on_files(project, [event for event in events if event["ts"] < first_label + 5 * DAY], labels, late="60d").run()
    before = report(project)["labels"]
    project.settings["tasks"]["t"]["feedback"]["since"] = T0
    project.configure().run()
    assert report(project)["labels"] == len(project.rows("sample", "rows")) == len(project.rows("export", "t")) > before
    assert report(project)["coverage"] == 1


def test_a_label_topic_that_has_lost_its_oldest_records(project, topics):
    events, labels = payments()
    _, label_topic = on_topics(project, topics, events, labels)
    trim(topics, label_topic, labels, END - 40 * DAY)
    assert_unbiased(project.run(), at_least=400)


def test_labels_that_were_deleted_unread_leave_a_gap_and_no_more(project, topics):
    events, labels = payments()
    labels = [{"id": label["id"], "ts": events[label["id"]]["ts"] + label["ts"] % (3 * DAY)} for label in labels]
    labels.sort(key=lambda label: label["ts"])
    early = [[record for record in records if record["ts"] < T0 + 20 * DAY] for records in (events, labels)]
    event_topic, label_topic = on_topics(project, topics, *early)
    project.settings["tasks"]["t"]["feedback"]["window"] = "3d"
    project.configure().run()
    topics.pour(event_topic, events[len(early[0]) :])
    topics.pour(label_topic, labels[len(early[1]) :])
    trim(topics, label_topic, labels, T0 + 22 * DAY)
    project.run("--skip-gaps")
    days = {(row["event"]["ts"] - T0) // DAY for row in project.rows("export", "t") if row["sample_weight"]}
    assert set(range(1, 16)) | set(range(23, 50)) <= days
    assert not days & set(range(17, 22))
    positives = {label["id"] for label in labels}
    rows = [row for row in project.rows("export", "t") if row["sample_weight"]]
    assert all(row["label"] == (row["event"]["id"] in positives) for row in rows)


def test_a_rebuild_from_short_topics_keeps_the_closed_windows_and_drops_the_open_ones(project, topics):
    events, labels = payments()
    wiped_at = T0 + 50 * DAY
    early = [[record for record in records if record["ts"] < wiped_at] for records in (events, labels)]
    event_topic, label_topic = on_topics(project, topics, *early)
    before = report(project.run())["labels"]
    project.wipe_redis()
    assert sum(bool(row["sample_weight"]) for row in project.rows("export", "t")) == before
    trim(topics, event_topic, events, wiped_at - 7 * DAY)
    trim(topics, label_topic, labels, wiped_at - 7 * DAY)
    project.run("--rebuild")
    topics.pour(event_topic, events[len(early[0]) :])
    topics.pour(label_topic, labels[len(early[1]) :])
    assert_unbiased(project.run(), at_least=before + 800)
    assert report(project)["coverage"] is None  # the count of the older traffic went with Redis
    assert "an unknown share" in project.ok("report", "t").out


def test_rows_that_have_expired_do_not_leave_their_neighbours_to_count_alone(project, monkeypatch):
    events, labels = payments()
    on_files(project, [], [], since=T0).configure(output={"path": "out", "retention": "50d"})
    for day in range(0, 90, 10):
        now = T0 + (day + 10) * DAY
        project.clock = lambda now=now: now * 10**6
        for name, records in (("events.jsonl", events), ("labels.jsonl", labels)):
            project.append(name, [record for record in records if now - 10 * DAY <= record["ts"] < now])
        project.run()
        for path in project.folder.glob("out/*"):
            os.utime(path, (min(now, path.stat().st_mtime),) * 2)
    assert_unbiased(project, at_least=1000)


@pytest.mark.parametrize("strays", [[978_307_200], [978_307_200 + n for n in range(3)], [END - 60 * DAY + 1]])
def test_stray_labels_do_not_move_the_start(new_project, strays):
    events, labels = payments()
    labels = [label for label in labels if label["ts"] >= END - 40 * DAY]
    clean = on_files(new_project(), events, labels).run()
    untidy = on_files(new_project(), events, labels + [{"id": "stray", "ts": time} for time in strays]).run()
    assert untidy.outcomes("t") == clean.outcomes("t")
    assert report(untidy)["accuracy"] == report(clean)["accuracy"]


def test_other_records_on_a_shared_topic_do_not_show_that_labels_had_begun(project):
    events, labels = payments()
    views = [{"id": event["id"], "ts": event["ts"], "type": "view"} for event in events[::10]]
    chargebacks = [label | {"type": "chargeback"} for label in labels if label["ts"] >= END - 40 * DAY]
    assert_unbiased(on_files(project, events, views + chargebacks, where={"type": "chargeback"}).run(), at_least=400)


def test_delays_count_only_where_the_short_ones_could_be_seen(project):
    rng = random.Random(0)
    events = [{"id": n, "ts": T0 + 10 * n, "eta": 0} for n in range(3000)]
    arrivals = [{"id": event["id"], "ts": event["ts"] + rng.randrange(4 * HOUR)} for event in events]
    project.append("events.jsonl", events)
    project.append("labels.jsonl", [label for label in arrivals if label["ts"] > T0 + 5 * HOUR])
    feedback = SOURCE | {"path": "labels.jsonl", "window": "4h", "label": "@delay"}
    task = {"numeric": True, "prediction": "eta", "feedback": feedback}
    project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": task}).run("--complete-until", "now")
    found = report(project)
    assert found["mae"]["low"] < 2 * HOUR < found["mae"]["high"]
    assert found["window"]["cut_off"]["estimate"] == 0


def test_coverage_is_right_for_short_periods_and_unknown_for_shorter_ones(project):
    sizes = [300, 20, 5, 100, 40, 135]  # events in each ten minutes; half of them get a label
    events = [
        {"id": f"{period}-{n}", "ts": T0 + 600 * period + 600 * n // size, "p": 0.9}
        for period, size in enumerate(sizes)
        for n in range(size)
    ]
    labels = [{"id": event["id"], "ts": event["ts"] + 1} for event in events if event["id"][-1] in "02468"]
    on_files(project, events, labels)
    del project.settings["tasks"]["t"]["feedback"]["default"]
    periods = report(project.configure().run(), "--every", "10m")["periods"]
    assert [period["coverage"] for period in periods] == pytest.approx([-(-size // 2) / size for size in sizes])
    assert report(project, "--every", "20s")["periods"][1]["coverage"] is None


def test_coverage_leaves_out_the_traffic_that_the_task_does(project):
    events, labels = payments(1100)
    task = {"where": {"env": "prod"}, "queue": {"budget": "7/week"}}
    on_files(project, events, labels, task, since=T0).run("--complete-until", "now")
    project.answer("t", [{"id": item["id"], "label": False} for item in project.rows("queue", "t")])
    whole = json.loads(project.ok("report", "t", "--json").out)
    assert (whole["feedback"]["coverage"], whole["answers"]["coverage"]) == pytest.approx((10 / 11, 10 / 11))


def test_a_threshold_is_shown_as_it_is(project):
    events = [{"id": n, "ts": T0 + n, "p": 0.99999985 if n % 2 else 0.9999997} for n in range(100)]
    labels = [{"id": n, "ts": T0 + n} for n in range(1, 100, 2)]
    on_files(project, events, labels, since=T0).run("--complete-until", "now")
    assert "threshold 0.99999985:" in project.ok("report", "t").out


def test_splits_leave_out_the_positives_of_uncovered_windows(project):
    events, labels = payments()
    labels = [{"id": event["id"], "ts": event["ts"] + event["id"] % 50 * HOUR} for event in events[::5]]
    on_files(project, events, [label for label in labels if label["ts"] >= END - 40 * DAY], window="3d").run()
    rows = project.rows("export", "t", "--split", 50, 50)
    assert all(row["sample_weight"] for row in rows)
    assert min(row["event"]["ts"] for row in rows) >= END - 40 * DAY
