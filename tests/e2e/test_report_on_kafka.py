"""`report` and `export` with Kafka: following an output topic, and source topics that have lost records."""

from support.chargebacks import END, assert_unbiased, configure, feedback_report, payments, weighted_rows
from support.project import DAY, T0
from support.scored_clicks import assert_following_equals_reading_afresh


def before(time, records):
    return [record for record in records if record["ts"] < time]


def on_topics(project, topics, events, labels):
    """Puts the records on two new topics, configures the project to read them, and returns their names."""
    event_topic = topics.create()
    label_topic = topics.create()
    topics.pour(event_topic, events)
    topics.pour(label_topic, labels)
    configure(project, {"topic": event_topic}, {"topic": label_topic}, kafka={"bootstrap": topics.bootstrap})
    return event_topic, label_topic


def test_following_an_output_topic_gives_what_reading_it_afresh_does(project, topics):
    project.configure(kafka={"bootstrap": topics.bootstrap}, output={"topic": project.settings["name"]})
    assert_following_equals_reading_afresh(project)


def test_a_label_topic_that_has_lost_its_oldest_records(project, topics):
    events, labels = payments()
    _, label_topic = on_topics(project, topics, events, labels)
    topics.trim(label_topic, len(before(END - 40 * DAY, labels)))
    assert_unbiased(project.run(), at_least=400)


def test_labels_that_were_deleted_unread_leave_a_gap_and_no_more(project, topics):
    events, labels = payments()
    labels = [{"id": label["id"], "ts": events[label["id"]]["ts"] + label["ts"] % (3 * DAY)} for label in labels]
    labels.sort(key=lambda label: label["ts"])
    early_events = before(T0 + 20 * DAY, events)
    early_labels = before(T0 + 20 * DAY, labels)
    event_topic, label_topic = on_topics(project, topics, early_events, early_labels)
    project.settings["tasks"]["t"]["feedback"]["window"] = "3d"
    project.configure().run()

    topics.pour(event_topic, events[len(early_events) :])
    topics.pour(label_topic, labels[len(early_labels) :])
    topics.trim(label_topic, len(before(T0 + 22 * DAY, labels)))
    rows = weighted_rows(project.run("--skip-gaps"))

    counted_days = {(row["event"]["ts"] - T0) // DAY for row in rows}
    assert set(range(1, 16)) | set(range(23, 50)) <= counted_days
    assert not counted_days & set(range(17, 22))
    positives = {label["id"] for label in labels}
    assert all(row["label"] == (row["event"]["id"] in positives) for row in rows)


def test_a_rebuild_from_short_topics_keeps_the_closed_windows_and_drops_the_open_ones(project, topics):
    events, labels = payments()
    wiped_at = T0 + 50 * DAY
    early_events = before(wiped_at, events)
    early_labels = before(wiped_at, labels)
    event_topic, label_topic = on_topics(project, topics, early_events, early_labels)
    counted_before_wipe = feedback_report(project.run())["labels"]
    project.wipe_redis()
    assert len(weighted_rows(project)) == counted_before_wipe

    topics.trim(event_topic, len(before(wiped_at - 7 * DAY, events)))
    topics.trim(label_topic, len(before(wiped_at - 7 * DAY, labels)))
    project.run("--rebuild")
    topics.pour(event_topic, events[len(early_events) :])
    topics.pour(label_topic, labels[len(early_labels) :])
    assert_unbiased(project.run(), at_least=counted_before_wipe + 800)
    assert feedback_report(project)["coverage"] is None  # the count of the older traffic was lost with Redis
    assert "an unknown share" in project.ok("report", "t").out
