"""Labelling functions, on a table and in the pipeline."""

import json

from streamsample.dataset.table import Dataset
from streamsample.dataset.weak_labels import audit_functions, label_by_functions
from support.project import T0

EVENTS = {"path": "events.jsonl", "id": "id", "time": "ts", "features": "x"}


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
    report = audit_functions(data, RULES)
    assert report["functions"]["sender"] == {"coverage": 0.5, "conflicts": 0.25, "accuracy": 0.5, "known": 2}
    assert report["consensus"] == {"coverage": 0.75, "conflicts": 0.25, "accuracy": 1, "known": 2}


def test_functions_run_in_the_pipeline_and_count_in_no_report(project):
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, **row} for n, row in enumerate([*MESSAGES, {"p": 0}])])
    task = {"classes": ["ham", "spam"], "functions": RULES, "queue": {"budget": "9/hour"}}
    stderr = project.configure(events=EVENTS, tasks={"t": task}).ok("run").err
    assert "the function shouting has failed on an event: KeyError" in stderr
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
