"""Wrong labels are found, and labelling functions give more."""

import json
from statistics import fmean

import numpy as np
import pytest
from cleanlab.count import compute_confident_joint
from msgspec.structs import replace

from streamsample.cli.demo import run_demo
from streamsample.cli.main import main
from streamsample.config.pipeline import Config
from streamsample.core.times import system_clock
from streamsample.dataset.confident import audit
from streamsample.dataset.findings import findings
from streamsample.dataset.label_audit import drop_suspects
from streamsample.dataset.split_step import split
from streamsample.dataset.table import Dataset
from streamsample.dataset.weak_labels import audit_functions, label_by_functions
from streamsample.services.export.task_audit import audit_rows
from streamsample.services.export.training_set import Export
from streamsample.services.session import open_session
from support.project import T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}


@pytest.mark.parametrize("seed", range(5))
def test_the_confident_joint_is_cleanlabs(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.arange(1, 3 + seed) / 3, 700)
    labels = np.array([rng.choice(len(row), p=row) for row in probabilities])
    assert audit(labels, probabilities).joint.tolist() == compute_confident_joint(labels, probabilities).tolist()


def noisy(count=400):
    """The source "rushed" gives a third of its labels the wrong way round."""
    rows = []
    for n, (a, b) in enumerate(np.random.default_rng(0).normal(size=(count, 2)).tolist()):
        truth, source = a + b > 0, "rushed" if n % 2 else "careful"
        rows.append({"id": n, "ts": T0 + n, "x": {"a": a, "b": b}, "y": truth != (n % 6 == 1), "source": source})
    return rows, set(range(1, count, 6))


def test_a_files_wrong_labels_are_ranked_and_traced_to_their_source(project, capsys):
    rows, wrong = noisy()
    rows[0]["y"] = None
    assert (
        main(["audit", "labels", project.append("t.jsonl", rows), "--label", "y", "--ignore", "id", "ts", "--json"])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert len(wrong & set(found["suspects"])) > 0.85 * max(len(wrong), len(found["suspects"]))
    assert set(found["suspects"][:30]) <= wrong
    assert found["noise_rate"] == pytest.approx(1 / 6, abs=0.03)
    assert [own["noise_rate"] for own in found["sources"].values()] == pytest.approx([0, 1 / 3], abs=0.06)


def test_suspects_are_dropped_from_the_training_split_only():
    rows, wrong = noisy()
    before = split(Dataset.of(rows, "y", ignore=["id", "ts"]), (70, 30), time="ts")
    after = drop_suspects(before).frame
    assert after[after.split == "test"].id.tolist() == list(range(280, 400))
    assert after[after.split == "train"].id.isin(wrong).mean() < 0.03


def test_a_tasks_suspects_can_be_dropped_or_asked_again(project):
    rows, wrong = noisy(600)
    project.append("events.jsonl", rows)
    feedback = {"path": "events.jsonl", "label": "y", "window": "1h"}
    project.configure(
        events=SOURCE, tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "5/hour"}}}
    ).run()
    suspects = json.loads(project.ok("audit", "labels", "t", "--json", "--requeue", 10).out)["suspects"]
    assert fmean(int(own) in wrong for own in suspects) > 0.7
    assert {row["id"] for row in project.rows("export", "t", "--drop-suspects")} == set(map(str, range(600))) - set(
        suspects
    )
    assert {item["id"] for item in project.rows("queue", "t")} == set(suspects[:10])

    first, second = (rows[int(own)] for own in suspects[:2])
    project.answer("t", [{"id": first["id"], "label": not first["y"]}, {"id": second["id"], "label": second["y"]}])
    assert project.outcomes("t")[suspects[0]][1] != first["y"]
    project.wipe_redis()
    assert "3 are back in the queue" in project.run("--rebuild").ok("audit", "labels", "t", "--requeue", 3).out
    assert len(still_open := {item["id"] for item in project.rows("queue", "t")}) == 11
    assert not still_open & set(suspects[:2])


def test_a_long_log_is_judged_past_the_cross_validated_rows(project, monkeypatch):
    monkeypatch.setattr("streamsample.services.export.task_audit.CAPACITY", 200)
    rows, wrong = noisy(600)
    project.append("events.jsonl", rows)
    task = {"classes": [False, True], "feedback": {"path": "events.jsonl", "label": "y", "window": "1h"}}
    project.configure(events=SOURCE, tasks={"t": task}).run()
    found = json.loads(project.ok("audit", "labels", "t", "--json").out)
    assert found["rows"] == 600
    assert len({int(own) for own in found["suspects"] if int(own) >= 200} & wrong) > 45  # of 66


def test_the_demos_labels_are_not_accused_but_planted_ones_are(project, capsys):
    run_demo(folder := project.folder / "demo", system_clock)
    assert main(["-c", str(folder / "streamsample.toml"), "audit", "labels", "region"]) == 0
    assert "Cannot tell: the model is too unsure" in capsys.readouterr().out

    config = Config.load(folder / "streamsample.toml")
    with open_session(config, system_clock) as session, Export(session, "region") as export:
        rows, classes = [row for row in export if row.label], config.tasks["region"].classes
    rng, planted, suspects = np.random.default_rng(0), set(), set()
    for draw in range(5):  # one draw of 15 says little
        wrong = {row.id for row in rows[draw::10]}
        others = (str(rng.choice([own for own in classes if own != row.label])) for row in rows)
        given = [replace(row, label=new) if row.id in wrong else row for row, new in zip(rows, others, strict=True)]
        planted |= {(draw, own) for own in wrong}
        suspects |= {(draw, own) for own in audit_rows(config, "region", given)["suspects"]}
    assert len(planted & suspects) > max(len(planted) / 3, 0.6 * len(suspects))  # by chance, a tenth of the suspects


def judged(spread, noise=(0, 0), count=1000):
    """A calibrated model whose logits have this spread. `noise` is each true class's. Also gives the wrong rows."""
    rng = np.random.default_rng(0)
    second = 1 / (1 + np.exp(rng.normal(0, spread, count)))
    truths = (rng.random(count) < second).astype(int)
    is_wrong = rng.random(count) < np.take(noise, truths)
    found = findings(truths ^ is_wrong, np.column_stack([1 - second, second]), "ab", range(count), ["given"] * count)
    return found, set(np.flatnonzero(is_wrong).tolist())


@pytest.mark.parametrize(("spread", "verdict"), [(0.5, "cannot tell"), (6, "no suspects")])
def test_a_models_own_mistakes_are_not_taken_for_wrong_labels(spread, verdict):
    found, _ = judged(spread)
    assert (found["verdict"], found["suspects"], found["noise_range"][0]) == (verdict, [], 0)
    assert (found["noise_rate"] is None) == (verdict == "cannot tell")


@pytest.mark.parametrize("noise", [(0.1, 0.1), (0, 0.2)])
def test_noise_is_measured_whether_it_goes_both_ways_or_one(noise):
    found, wrong = judged(8, noise)
    assert found["noise_range"][0] < 0.1 < found["noise_range"][1]
    assert len(wrong & set(found["suspects"])) > max(0.6 * len(wrong), 0.8 * len(found["suspects"]))


def shouting(event):
    return "spam" if event["text"].isupper() else None


RULES = {
    "plea": {"field": "text", "keywords": ["subscribe", "C++"], "label": "spam"},
    "link": {"field": "text", "regex": "https?://", "label": "spam"},
    "sender": {"field": "user.from", "lookup": {"Friend": "ham"}},
    "old_model": {"field": "p", "below": 0.2, "label": "ham"},
    "shouting": {"python": f"{__name__}:shouting"},
}
MESSAGES = [
    {"text": "Subscribe at http://x", "user": {"from": "friend"}, "p": 0.9, "y": "spam"},
    {"text": "unsubscribed", "user": {"from": "nobody"}, "p": 0.5, "y": None},
    {"text": "LEARN C++ NOW", "user": {"from": "nobody"}, "p": None, "y": None},
    {"text": "see you", "user": {"from": "FRIEND"}, "p": 0.1, "y": "ham"},
]


def test_functions_fill_in_missing_labels_and_are_judged_on_known_ones():
    data = Dataset.of(MESSAGES, "y")
    frame = label_by_functions(data, RULES).frame.fillna({"y": "", "source": ""})
    assert list(zip(frame.y, frame.source, strict=True)) == [("spam", ""), ("", ""), ("spam", "function"), ("ham", "")]
    assert frame.label_probability[2] > 0.8
    found = audit_functions(data, RULES)
    assert found["functions"]["sender"] == {"coverage": 0.5, "conflicts": 0.25, "accuracy": 0.5, "known": 2}
    assert found["consensus"] == {"coverage": 0.75, "conflicts": 0.25, "accuracy": 1, "known": 2}


def test_functions_run_in_the_pipeline_and_count_in_no_report(project):
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, **row} for n, row in enumerate([*MESSAGES, {"p": 0}])])
    task = {"classes": ["ham", "spam"], "functions": RULES, "queue": {"budget": "9/hour"}}
    said = project.configure(events=SOURCE, tasks={"t": task}).ok("run").err
    assert "the function shouting has failed on an event: KeyError" in said
    assert project.status()["tasks"]["t"]["functions"]["events"] == {"agreed": 3, "in_conflict": 1, "uncovered": 1}
    assert (project.rows("export", "t"), len(project.rows("queue", "t"))) == ([], 5)
    assert json.loads(project.ok("report", "t", "--json").out)["answers"]["labels"] == 0
    project.answer("t", [{"id": 3, "label": "spam"}])
    rows = project.rows("export", "t", "--with-functions")
    assert [(row["id"], row["label"], row["source"]) for row in rows] == [
        ("0", "spam", "function"),
        ("2", "spam", "function"),
        ("3", "spam", "answer"),
        ("4", "ham", "function"),
    ]
    assert 0.5 < rows[0]["label_probability"] < rows[1]["label_probability"]


def test_a_row_number_is_no_feature_though_the_file_is_sorted_by_class(project, capsys):
    rows = sorted(noisy()[0], key=lambda row: row["y"])
    path = project.append("t.jsonl", [{"n": n, "x": row["x"], "y": row["y"]} for n, row in enumerate(rows)])
    assert main(["audit", "labels", path, "--label", "y", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["noise_rate"] == pytest.approx(1 / 6, abs=0.03)
    assert '"n" is not used as a feature' in err
    assert main(["audit", "leakage", path, "--label", "y"]) == 1
