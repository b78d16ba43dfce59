"""An export holds what was known, and nothing from later."""

import csv
import gzip
import hashlib
import json
import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest
from pyarrow import parquet

from streamsample.core import times
from streamsample.core.times import from_iso
from streamsample.dataset.table import Dataset
from support.project import DAY, HOUR, T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}
FEEDBACK = {"path": "labels.jsonl", "id": "id", "time": "ts", "label": "y", "window": "1h", "since": T0}


def traffic(count=1500):
    """Returns events a minute apart, and their labels. Some events get no label, some several, and some a late one."""
    rng = random.Random(1)
    events = []
    labels = []
    for n in range(count):
        x = rng.uniform(-1, 1)
        events.append({"id": n, "ts": T0 + 60 * n, "x": x, "user": n // 7 if n % 2 else n % 5})
        for _ in range(rng.choice([0, 1, 1, 3])):
            labels.append({"id": n, "ts": T0 + 60 * n + rng.randrange(1, 2 * HOUR), "y": rng.gauss(x, 0.3) > 0})
    return events, labels


def joined(project, events, labels, queue=None, until="now", **feedback):
    """Appends the records to the project's files, and runs the task "t" with labels complete up to `until`."""
    project.append("events.jsonl", events)
    project.append("labels.jsonl", labels)
    task = {"classes": [False, True], "feedback": FEEDBACK | feedback}
    if queue:
        task["queue"] = queue
    return project.configure(events=SOURCE, tasks={"t": task}).run("--complete-until", until)


@pytest.mark.parametrize(
    "feedback", [{"default": False}, {"combine": "last"}, {"combine": "max", "default": False}], ids=str
)
def test_as_of_equals_a_run_that_had_only_what_was_known_then(new_project, feedback):
    events, labels = traffic(400)
    moment = T0 + 4 * HOUR + 30
    events_then = [event for event in events if event["ts"] <= moment]
    labels_then = [label for label in labels if label["ts"] <= moment]
    stopped_then = joined(new_project(), events_then, labels_then, until=moment, **feedback)
    whole = joined(new_project(), events, labels, **feedback)
    assert whole.rows("export", "t", "--as-of", moment) == stopped_then.rows("export", "t")
    assert stopped_then.rows("export", "t")[-40:] != whole.rows("export", "t", "--until", moment)[-40:]


def run_in_stretches(project, events, labels):
    """Runs a task with a queue on four hours of records at a time, so that its model learns as it goes."""
    for start in range(T0, T0 + 28 * HOUR, 4 * HOUR):
        new_events = [event for event in events if start <= event["ts"] < start + 4 * HOUR]
        new_labels = [label for label in labels if start <= label["ts"] < start + 4 * HOUR]
        joined(project, new_events, new_labels, queue={"budget": "60/hour", "round": "1h"}, until=start, default=False)
    return project


def scores_of_picks(project):
    """Returns {id: (uncertainty, model version)} for the items that the queue has picked."""
    items = [entry["item"] for entry in project.written("journal") if entry["type"] == "pick"]
    return {item["id"]: (item["uncertainty"], item["model_version"]) for item in items}


def test_flipping_every_label_after_a_time_changes_no_score_or_export_before_it(new_project):
    events, labels = traffic()
    moment = T0 + 15 * HOUR  # in the middle of a stretch
    flipped_labels = [label | {"y": not label["y"]} if label["ts"] > moment else label for label in labels]
    plain = run_in_stretches(new_project(), events, labels)
    flipped = run_in_stretches(new_project(), events, flipped_labels)

    scores = scores_of_picks(plain)
    flipped_scores = scores_of_picks(flipped)
    _, model_version = scores["880"]  # shortly before the moment
    assert model_version.startswith("river-")
    first_changed = min(int(item_id) for item_id in scores if scores[item_id] != flipped_scores[item_id])
    assert events[first_changed]["ts"] > moment
    assert plain.rows("export", "t", "--as-of", moment) == flipped.rows("export", "t", "--as-of", moment)
    assert plain.rows("export", "t") != flipped.rows("export", "t")


def test_answers_count_from_when_they_were_given(project):
    events, _ = traffic(60)
    joined(project, events, [], queue={"budget": "60/hour"})
    for day, label in ((1, True), (2, False)):
        project.clock = lambda day=day: (T0 + day * DAY) * 10**6
        project.answer("t", [{"id": 3, "label": label}])
    seen = [project.rows("export", "t", "--as-of", T0 + hours * HOUR) for hours in (23, 25, 49)]
    assert [[(row["label"], len(row["votes"])) for row in rows] for rows in seen] == [[], [(True, 1)], [(False, 2)]]


def test_splits_go_forward_with_a_gap_and_keep_entities_apart(project):
    events, labels = traffic()
    joined(project, events, [row for row in labels if row["ts"] <= events[-1]["ts"]], until=T0, default=False)
    rows = project.rows("export", "t", "--split", 60, 20, 20)
    splits = [[row for row in rows if row["split"] == name] for name in ("train", "validation", "test")]
    for earlier, later in pairwise(splits):
        assert from_iso(later[0]["time"]) - from_iso(earlier[-1]["time"]) == (HOUR + 60) * 10**6
        assert max(row["label_time"] for row in earlier) < later[0]["time"]
    assert [len(split) for split in splits] == pytest.approx([800, 227, 287], abs=4)
    assert rows[-1]["event"]["ts"] < events[-1]["ts"] - HOUR < project.rows("export", "t")[-1]["event"]["ts"]

    splits_by_user = defaultdict(set)
    for row in project.rows("export", "t", "--split", 80, 20, "--entity", "user"):
        splits_by_user[row["event"]["user"]].add(row["split"])
    assert {len(names) for names in splits_by_user.values()} == {1}
    assert "the validation split would be empty" in project.fails("export", "t", "--split", 90, 2, 8)
    assert 'no event has a value for "usr"' in project.fails("export", "t", "--split", 80, 20, "--entity", "usr")


def test_every_format_has_the_same_rows_and_a_manifest(project):
    events, labels = traffic(100)
    events[5] |= {"user": "=cmd", "vector": [1, 2.5], "deep": {"big": 2**62}}
    expected = joined(project, events, labels, hold=0.9, default=False).rows("export", "t")
    for name in ("t.parquet", "t.csv.gz"):
        project.ok("export", "t", "--out", project.folder / name)
    parquet_rows = parquet.read_table(project.folder / "t.parquet").to_pylist()
    csv_text = gzip.decompress((project.folder / "t.csv.gz").read_bytes()).decode()
    csv_rows = list(csv.DictReader(csv_text.splitlines()))
    for row, parquet_row, csv_row in zip(expected, parquet_rows, csv_rows, strict=True):
        assert row["event"]["x"] == parquet_row["event.x"] == float(csv_row["event.x"])
        assert row["sample_weight"] == parquet_row["sample_weight"] == 1 / 0.9
        assert row["label"] == parquet_row["label"]
        assert from_iso(row["time"]) == times.micros(parquet_row["time"])
    [unusual] = (row for row in parquet_rows if row["id"] == "5")
    assert (unusual["event.user"], unusual["event.vector"], unusual["event.deep.big"]) == ("=cmd", [1, 2.5], 2**62)

    manifest = json.loads((project.folder / "t.parquet.manifest.json").read_text())
    assert manifest["sha256"] == hashlib.sha256((project.folder / "t.parquet").read_bytes()).hexdigest()
    assert manifest["counts"]["state"] == Counter(row["state"] for row in expected)
    assert (manifest["rows"], manifest["config"]["task"]["feedback"]["hold"]) == (len(expected), 0.9)


def test_open_windows_have_no_weight_and_later_labels_no_say_in_the_suspects(new_project):
    events, _ = traffic(700)
    labels = []
    for event in events[:-1]:
        is_wrong = event["id"] % 10 == 0
        labels.append({"id": event["id"], "ts": event["ts"] + 1, "y": (event["x"] > 0) != is_wrong})
    flipped_labels = [label | {"y": not label["y"]} if label["id"] > 520 else label for label in labels]
    plain = joined(new_project(), events, labels, until=T0, default=False)
    flipped = joined(new_project(), events, flipped_labels, until=T0, default=False)

    def training_ids(project, *options):
        rows = project.rows("export", "t", "--split", 70, 30, *options)
        return [row["id"] for row in rows if row["split"] == "train"]

    trusted_ids = training_ids(flipped, "--drop-suspects")
    assert 200 < len(trusted_ids) < len(training_ids(flipped))
    assert trusted_ids == training_ids(plain, "--drop-suspects")

    rows = flipped.rows("export", "t")
    weighted_ids = [int(row["id"]) for row in rows if row["sample_weight"]]
    assert weighted_ids == list(range(len(weighted_ids)))
    assert len(weighted_ids) < len(rows)


@pytest.mark.parametrize("name", ["t.parquet", "t.csv", "t.jsonl"])
def test_an_export_reads_back_as_a_table_of_the_events_features(project, name):
    events, labels = traffic(60)
    events = [event | {"tags": ["a"] * (event["id"] % 2), "note": "+1 for me"} for event in events]
    joined(project, events, labels, default=False).ok("export", "t", "--out", project.folder / name)
    data = Dataset.read(project.folder / name, "label")
    assert data.features == ["event.x", "event.user", "event.tags", "event.note"]
    assert data.frame[data.features].to_numpy().tolist() == [list(event.values())[2:] for event in events]


def test_natural_labels_do_not_skew_the_weights_of_rounds_that_are_partly_answered(project):
    events = [{"id": n, "ts": T0 + n, "x": 0, "y": n % 5 == 0} for n in range(3600)]
    labels = [{"id": event["id"], "ts": event["ts"], "y": True} for event in events if event["y"]]
    joined(project, events, labels, queue={"budget": "1000/hour", "round": "1h"}, default=False)
    project.answer("t", [{"id": item["id"], "label": False} for item in project.rows("queue", "t", "--limit", 200)])
    rows = [row for row in project.rows("export", "t", "--source", "queue") if row["sample_weight"]]
    assert sum(row["sample_weight"] for row in rows) == pytest.approx(3600, rel=0.1)
    assert sum(row["sample_weight"] * row["label"] for row in rows) == pytest.approx(720, rel=0.3)


def test_a_sum_of_more_labels_than_a_row_lists_is_not_guessed_for_an_earlier_time(project):
    project.append("events.jsonl", [{"id": 1, "ts": T0, "x": 0}])
    project.append("labels.jsonl", [{"id": 1, "ts": T0 + n, "y": 1} for n in range(1, 201)])
    project.configure(events=SOURCE, tasks={"t": {"numeric": True, "feedback": FEEDBACK | {"combine": "sum"}}}).run()
    sums = [[row["label"] for row in project.rows("export", "t", "--as-of", T0 + n)] for n in (50, 150, 200)]
    assert sums == [[50], [], [200]]
