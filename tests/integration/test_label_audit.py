"""`audit labels` finds the wrong labels of a file or a task."""

import json
from statistics import fmean

import numpy as np
import pytest
from msgspec.structs import replace

from streamsample.cli.demo import run_demo
from streamsample.cli.main import main
from streamsample.config.pipeline import Config
from streamsample.core.times import system_clock
from streamsample.dataset.label_audit import drop_suspects
from streamsample.dataset.split_step import split
from streamsample.dataset.table import Dataset
from streamsample.services.export.task_audit import audit_rows
from streamsample.services.export.training_set import Export
from streamsample.services.session import open_session
from support.project import T0

EVENTS = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}


def noisy_rows(count=400):
    """Returns rows and the ids of those with wrong labels, which are a third of those from the source "rushed"."""
    rows = []
    for n, (a, b) in enumerate(np.random.default_rng(0).normal(size=(count, 2)).tolist()):
        truth = a + b > 0
        source = "rushed" if n % 2 else "careful"
        rows.append({"id": n, "ts": T0 + n, "x": {"a": a, "b": b}, "y": truth != (n % 6 == 1), "source": source})
    return rows, set(range(1, count, 6))


def test_a_files_wrong_labels_are_ranked_and_traced_to_their_source(project, capsys):
    rows, wrong = noisy_rows()
    rows[0]["y"] = None
    path = project.append("t.jsonl", rows)
    assert main(["audit", "labels", path, "--label", "y", "--ignore", "id", "ts", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert len(wrong & set(report["suspects"])) > 0.85 * max(len(wrong), len(report["suspects"]))
    assert set(report["suspects"][:30]) <= wrong
    assert report["noise_rate"] == pytest.approx(1 / 6, abs=0.03)
    assert [source["noise_rate"] for source in report["sources"].values()] == pytest.approx([0, 1 / 3], abs=0.06)


def test_suspects_are_dropped_from_the_training_split_only():
    rows, wrong = noisy_rows()
    before = split(Dataset.of(rows, "y", ignore=["id", "ts"]), (70, 30), time="ts")
    after = drop_suspects(before).frame
    assert after[after.split == "test"].id.tolist() == list(range(280, 400))
    assert after[after.split == "train"].id.isin(wrong).mean() < 0.03


def test_a_tasks_suspects_can_be_dropped_or_asked_again(project):
    rows, wrong = noisy_rows(600)
    project.append("events.jsonl", rows)
    feedback = {"path": "events.jsonl", "label": "y", "window": "1h"}
    project.configure(
        events=EVENTS, tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "5/hour"}}}
    ).run()
    suspects = json.loads(project.ok("audit", "labels", "t", "--json", "--requeue", 10).out)["suspects"]
    assert fmean(int(row_id) in wrong for row_id in suspects) > 0.7
    exported = {row["id"] for row in project.rows("export", "t", "--drop-suspects")}
    assert exported == set(map(str, range(600))) - set(suspects)
    assert {item["id"] for item in project.rows("queue", "t")} == set(suspects[:10])

    first, second = (rows[int(row_id)] for row_id in suspects[:2])
    project.answer("t", [{"id": first["id"], "label": not first["y"]}, {"id": second["id"], "label": second["y"]}])
    assert project.outcomes("t")[suspects[0]][1] != first["y"]
    project.wipe_redis()
    assert "3 are back in the queue" in project.run("--rebuild").ok("audit", "labels", "t", "--requeue", 3).out
    still_open = {item["id"] for item in project.rows("queue", "t")}
    assert len(still_open) == 11
    assert not still_open & set(suspects[:2])


def test_a_long_log_is_judged_past_the_cross_validated_rows(project, monkeypatch):
    monkeypatch.setattr("streamsample.services.export.task_audit.CAPACITY", 200)
    rows, wrong = noisy_rows(600)
    project.append("events.jsonl", rows)
    task = {"classes": [False, True], "feedback": {"path": "events.jsonl", "label": "y", "window": "1h"}}
    project.configure(events=EVENTS, tasks={"t": task}).run()
    report = json.loads(project.ok("audit", "labels", "t", "--json").out)
    assert report["rows"] == 600
    assert len({int(row_id) for row_id in report["suspects"] if int(row_id) >= 200} & wrong) > 45  # of 66


def test_the_demos_labels_are_not_suspected_but_planted_ones_are(project, capsys):
    folder = project.folder / "demo"
    run_demo(folder, system_clock)
    assert main(["-c", str(folder / "streamsample.toml"), "audit", "labels", "region"]) == 0
    assert "Cannot tell: the model is too unsure" in capsys.readouterr().out

    config = Config.load(folder / "streamsample.toml")
    with open_session(config, system_clock) as session, Export(session, "region") as export:
        rows = [row for row in export if row.label]
    classes = config.tasks["region"].classes
    rng = np.random.default_rng(0)
    planted = set()
    suspects = set()
    for draw in range(5):  # One draw of 15 wrong labels says little.
        wrong = {row.id for row in rows[draw::10]}
        others = (str(rng.choice([label for label in classes if label != row.label])) for row in rows)
        noisy = [replace(row, label=new) if row.id in wrong else row for row, new in zip(rows, others, strict=True)]
        planted |= {(draw, row_id) for row_id in wrong}
        suspects |= {(draw, row_id) for row_id in audit_rows(config, "region", noisy)["suspects"]}
    assert len(planted & suspects) > max(len(planted) / 3, 0.6 * len(suspects))  # By chance, a tenth would be.


def test_a_row_number_is_no_feature_though_the_file_is_sorted_by_class(project, capsys):
    rows = sorted(noisy_rows()[0], key=lambda row: row["y"])
    path = project.append("t.jsonl", [{"n": n, "x": row["x"], "y": row["y"]} for n, row in enumerate(rows)])
    assert main(["audit", "labels", path, "--label", "y", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["noise_rate"] == pytest.approx(1 / 6, abs=0.03)
    assert '"n" is not used as a feature' in err
    assert main(["audit", "leakage", path, "--label", "y"]) == 1
