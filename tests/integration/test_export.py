"""An export holds what was known, and nothing from later."""

import csv
import gzip
import hashlib
import json
import random
from collections import Counter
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
    """A minute apart. Some events get no label, some several, and some a late one."""
    rng, events, labels = random.Random(1), [], []
    for n in range(count):
        events.append({"id": n, "ts": T0 + 60 * n, "x": (x := rng.uniform(-1, 1)), "user": n // 7 if n % 2 else n % 5})
        for _ in range(rng.choice([0, 1, 1, 3])):
            labels.append({"id": n, "ts": T0 + 60 * n + rng.randrange(1, 2 * HOUR), "y": rng.gauss(x, 0.3) > 0})
    return events, labels


def joined(project, events, labels, queue=None, until="now", **feedback):
    project.append("events.jsonl", events)
    project.append("labels.jsonl", labels)
    task = {"classes": [False, True], "feedback": FEEDBACK | feedback, **({"queue": queue} if queue else {})}
    return project.configure(events=SOURCE, tasks={"t": task}).run("--complete-until", until)


@pytest.mark.parametrize(
    "feedback", [{"default": False}, {"combine": "last"}, {"combine": "max", "default": False}], ids=str
)
def test_as_of_equals_a_run_that_had_only_what_was_known_then(new_project, feedback):
    (events, labels), moment = traffic(400), T0 + 4 * HOUR + 30
    then = joined(
        new_project(),
        *([row for row in rows if row["ts"] <= moment] for rows in (events, labels)),
        until=moment,
        **feedback,
    )
    whole = joined(new_project(), events, labels, **feedback)
    assert whole.rows("export", "t", "--as-of", moment) == then.rows("export", "t")
    assert then.rows("export", "t")[-40:] != whole.rows("export", "t", "--until", moment)[-40:]


def test_flipping_every_label_after_a_time_changes_no_score_or_export_before_it(new_project):
    (events, labels), moment, found = traffic(), T0 + 15 * HOUR, []
    for is_flipped in (False, True):
        project, given = new_project(), [row | {"y": row["y"] != (is_flipped and row["ts"] > moment)} for row in labels]
        for start in range(T0, T0 + 28 * HOUR, 4 * HOUR):  # the time falls within one of these stretches
            parts = ([row for row in rows if start <= row["ts"] < start + 4 * HOUR] for rows in (events, given))
            joined(project, *parts, queue={"budget": "60/hour", "round": "1h"}, until=start, default=False)
        picks = [pick["item"] for pick in project.written("journal") if pick["type"] == "pick"]
        scores = {item["id"]: (item["uncertainty"], item["model_version"]) for item in picks}
        found.append((scores, project.rows("export", "t", "--as-of", moment), project.rows("export", "t")))
    (scores, then, now), (flipped_scores, flipped_then, flipped_now) = found
    changed = [int(own) for own in scores if scores[own] != flipped_scores[own]]
    assert scores["880"][1].startswith("river-")
    assert events[min(changed)]["ts"] > moment
    assert then == flipped_then
    assert now != flipped_now


def test_answers_count_from_when_they_were_given(project, monkeypatch):
    joined(project, traffic(60)[0], [], queue={"budget": "60/hour"})
    for day, label in ((1, True), (2, False)):
        project.clock = lambda day=day: (T0 + day * DAY) * 10**6
        project.answer("t", [{"id": 3, "label": label}])
    seen = [project.rows("export", "t", "--as-of", T0 + hours * HOUR) for hours in (23, 25, 49)]
    assert [[(row["label"], len(row["votes"])) for row in rows] for rows in seen] == [[], [(True, 1)], [(False, 2)]]


def test_splits_go_forward_with_a_gap_and_keep_entities_apart(project):
    events, labels = traffic()
    joined(project, events, [row for row in labels if row["ts"] <= events[-1]["ts"]], until=T0, default=False)
    rows = project.rows("export", "t", "--split", 60, 20, 20)
    sides = [[row for row in rows if row["split"] == name] for name in ("train", "validation", "test")]
    for earlier, later in pairwise(sides):
        assert from_iso(later[0]["time"]) - from_iso(earlier[-1]["time"]) == (HOUR + 60) * 10**6
        assert max(row["label_time"] for row in earlier) < later[0]["time"]
    assert [len(side) for side in sides] == pytest.approx([800, 227, 287], abs=4)
    assert rows[-1]["event"]["ts"] < events[-1]["ts"] - HOUR < project.rows("export", "t")[-1]["event"]["ts"]

    apart = project.rows("export", "t", "--split", 80, 20, "--entity", "user")
    assert set(Counter(user for user, _ in {(row["event"]["user"], row["split"]) for row in apart}).values()) == {1}
    assert "the validation split would be empty" in project.fails("export", "t", "--split", 90, 2, 8)
    assert 'no event has a value for "usr"' in project.fails("export", "t", "--split", 80, 20, "--entity", "usr")


def test_every_format_has_the_same_rows_and_a_manifest(project):
    events, labels = traffic(100)
    events[5] |= {"user": "=cmd", "vector": [1, 2.5], "deep": {"big": 2**62}}
    expected = joined(project, events, labels, hold=0.9, default=False).rows("export", "t")
    for name in ("t.parquet", "t.csv.gz"):
        project.ok("export", "t", "--out", project.folder / name)
    table = parquet.read_table(project.folder / "t.parquet").to_pylist()
    cells = list(csv.DictReader(gzip.decompress((project.folder / "t.csv.gz").read_bytes()).decode().splitlines()))
    for row, typed, spelled in zip(expected, table, cells, strict=True):
        assert (
            (row["event"]["x"], row["sample_weight"])
            == (typed["event.x"], 1 / 0.9)
            == (float(spelled["event.x"]), typed["sample_weight"])
        )
        assert (row["label"], from_iso(row["time"])) == (typed["label"], times.micros(typed["time"]))
    [odd] = (row for row in table if row["id"] == "5")
    assert (odd["event.user"], odd["event.vector"], odd["event.deep.big"]) == ("=cmd", [1, 2.5], 2**62)
    manifest = json.loads((project.folder / "t.parquet.manifest.json").read_text())
    assert manifest["sha256"] == hashlib.sha256((project.folder / "t.parquet").read_bytes()).hexdigest()
    assert manifest["counts"]["state"] == Counter(row["state"] for row in expected)
    assert (manifest["rows"], manifest["config"]["task"]["feedback"]["hold"]) == (len(expected), 0.9)


def test_open_windows_have_no_weight_and_later_labels_no_say_in_the_suspects(new_project):
    events, kept = traffic(700)[0], []
    labels = [{"id": e["id"], "ts": e["ts"] + 1, "y": (e["x"] > 0) != (e["id"] % 10 == 0)} for e in events[:-1]]
    for is_flipped in (False, True):
        given = [row | {"y": row["y"] != (is_flipped and row["id"] > 520)} for row in labels]
        project = joined(new_project(), events, given, until=T0, default=False)
        rows = project.rows("export", "t", "--split", 70, 30, "--drop-suspects")
        kept.append([row["id"] for row in rows if row["split"] == "train"])
    training = [row for row in project.rows("export", "t", "--split", 70, 30) if row["split"] == "train"]
    assert 200 < len(kept[1]) < len(training)
    assert kept[0] == kept[1]
    weighed = [int(row["id"]) for row in project.rows("export", "t") if row["sample_weight"]]
    assert weighed == list(range(len(weighed)))
    assert len(weighed) < len(project.rows("export", "t"))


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
