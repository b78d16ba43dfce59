"""A window counts only if the labels cover it from its start. Otherwise neither its default nor its positive does."""

import json
import math
import os
import random

import pytest

from support.chargebacks import END, SOURCE, accuracy, assert_unbiased, configure, feedback_report, payments
from support.project import DAY, HOUR, T0


def on_files(project, events, labels, task=None, **feedback):
    event_source = {"path": project.append("events.jsonl", events)}
    label_source = {"path": project.append("labels.jsonl", labels), **feedback}
    return configure(project, event_source, label_source, task)


def test_a_label_source_that_was_switched_on_late(project):
    events, labels = payments()
    on_files(project, events, [label for label in labels if label["ts"] >= END - 40 * DAY]).run()
    assert_unbiased(project, at_least=400)
    assert accuracy(project.rows("sample", "rows")) == pytest.approx(0.9, abs=0.005)
    figures = feedback_report(project)
    assert figures["coverage"] == pytest.approx(7 / 90, abs=0.005)
    assert figures["left_out"]["uncovered"] == pytest.approx(200, abs=30)


def test_since_declares_coverage_for_windows_that_have_closed_meanwhile(project):
    events, labels = payments()
    first_label = labels[0]["ts"]
    on_files(project, [event for event in events if event["ts"] < first_label + 5 * DAY], labels, late="60d").run()
    before = feedback_report(project)["labels"]
    project.settings["tasks"]["t"]["feedback"]["since"] = T0
    project.configure().run()
    after = feedback_report(project)
    assert after["labels"] == len(project.rows("sample", "rows")) == len(project.rows("export", "t")) > before
    assert after["coverage"] == 1


def test_rows_that_have_expired_do_not_leave_their_neighbours_to_count_alone(project):
    events, labels = payments()
    on_files(project, [], [], since=T0).configure(output={"path": "out", "retention": "50d"})
    for day in range(0, 90, 10):
        now = T0 + (day + 10) * DAY
        project.clock = lambda now=now: now * 10**6
        for name, records in (("events.jsonl", events), ("labels.jsonl", labels)):
            project.append(name, [record for record in records if now - 10 * DAY <= record["ts"] < now])
        project.run()
        for path in project.folder.glob("out/*"):
            modified = min(now, path.stat().st_mtime)
            os.utime(path, (modified, modified))
    assert_unbiased(project, at_least=1000)


@pytest.mark.parametrize("strays", [[978_307_200], [978_307_200 + n for n in range(3)], [END - 60 * DAY + 1]])
def test_labels_with_outlying_times_do_not_move_the_start_of_coverage(new_project, strays):
    events, labels = payments()
    labels = [label for label in labels if label["ts"] >= END - 40 * DAY]
    clean = on_files(new_project(), events, labels).run()
    untidy = on_files(new_project(), events, labels + [{"id": "stray", "ts": time} for time in strays]).run()
    assert untidy.outcomes("t") == clean.outcomes("t")
    assert feedback_report(untidy)["accuracy"] == feedback_report(clean)["accuracy"]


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
    figures = feedback_report(project)
    assert figures["mae"]["low"] < 2 * HOUR < figures["mae"]["high"]
    assert figures["window"]["cut_off"]["estimate"] == 0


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
    periods = feedback_report(project.configure().run(), "--every", "10m")["periods"]
    assert [period["coverage"] for period in periods] == pytest.approx([math.ceil(size / 2) / size for size in sizes])
    assert feedback_report(project, "--every", "20s")["periods"][1]["coverage"] is None


def test_coverage_leaves_out_the_traffic_that_the_task_filters_out(project):
    events, labels = payments(1100)
    task = {"where": {"env": "prod"}, "queue": {"budget": "7/week"}}
    on_files(project, events, labels, task, since=T0).run("--complete-until", "now")
    project.answer("t", [{"id": item["id"], "label": False} for item in project.rows("queue", "t")])
    whole = json.loads(project.ok("report", "t", "--json").out)
    assert (whole["feedback"]["coverage"], whole["answers"]["coverage"]) == pytest.approx((10 / 11, 10 / 11))


def test_a_threshold_is_printed_without_rounding(project):
    events = [{"id": n, "ts": T0 + n, "p": 0.99999985 if n % 2 else 0.9999997} for n in range(100)]
    labels = [{"id": n, "ts": T0 + n} for n in range(1, 100, 2)]
    on_files(project, events, labels, since=T0).run("--complete-until", "now")
    assert "threshold 0.99999985:" in project.ok("report", "t").out


def test_splits_leave_out_the_positives_of_uncovered_windows(project):
    events, _ = payments()
    labels = [{"id": event["id"], "ts": event["ts"] + event["id"] % 50 * HOUR} for event in events[::5]]
    on_files(project, events, [label for label in labels if label["ts"] >= END - 40 * DAY], window="3d").run()
    rows = project.rows("export", "t", "--split", 50, 50)
    assert all(row["sample_weight"] for row in rows)
    assert min(row["event"]["ts"] for row in rows) >= END - 40 * DAY
