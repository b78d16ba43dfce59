"""`init`, `check` and `explain`, on files."""

import shutil
import tomllib
from pathlib import Path

import pytest

from support.inspected_job import configure_job, events
from support.project import HOUR, T0

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("file", "drafted"),
    [
        ("fraud/payments.jsonl", {"id": "id", "time": "ts"}),
        ("trips/starts.csv", {"time": "started"}),
        ("tickets/tickets.jsonl", {"time": "opened"}),
    ],
)
def test_init_drafts_a_config_that_runs(project, file, drafted):
    path = shutil.copy(EXAMPLES / file, project.folder)
    project.ok("init", path)
    settings = tomllib.loads(project.path.read_text())
    assert settings["events"] == {"path": path, **drafted}
    assert "already exists" in project.fails("init", path)
    project.configure(**settings | {"name": project.settings["name"]}).ok("check")
    assert len(project.run().rows("sample", "monitor")) >= 300


def test_check_passes_a_valid_config_and_stores_nothing(project):
    printed = configure_job(project, events(100), events(100)[::3]).ok("check").out
    assert "events: ts = 1700006400 is read as epoch seconds" in printed
    assert "tasks.t.feedback: ts = 1700006400 is read as epoch seconds" in printed
    assert "t: 34 of 34 labels have an event" in printed
    assert project.status()["sources"]["events"]["read"] == 0


@pytest.mark.parametrize(
    ("labels", "change", "finding"),
    [
        ([{"id": 1, "ts": T0}], {}, 'FAIL  t: 0 of 1 labels have an event among those tried; ids of events: ["e0"'),
        ([{"id": "e1", "ts": T0 + 5 * HOUR}], {}, "warn  t: 0% of those fall in the window; the median delay is 4.8h"),
        ([{"id": "e1", "ts": 5}], {}, "FAIL  tasks.t.feedback: 1 would be dead letters: ts = 5 is not a plausible"),
        ([], {"features": "inputs"}, 'FAIL  events: "inputs" is in 0% of them'),
        ([], {"id": "kind"}, "warn  events: 9 of 10 have the id of another"),
        ([], {"drop": ["emial"]}, 'warn  events: none has "emial" to drop'),
    ],
)
def test_check_reports_each_kind_of_mistake(project, labels, change, finding):
    configure_job(project, events(10), labels)
    result = project.configure(events=project.settings["events"] | change).call("check")
    assert finding in result.out
    assert result.code == finding.startswith("FAIL")


def test_explain_says_what_became_of_an_id(project):
    labels = [{"id": "e1", "ts": T0 + 700}, {"id": "ghost", "ts": T0}, {"id": "e49", "ts": T0 + 49 * 600}]
    configure_job(project, [*events(50), {"id": "broken", "kind": "a"}], labels).run()

    def explain(event_id):
        return project.ok("explain", event_id).out

    sampled = project.rows("sample", "s")[0]
    assert f"sample s: in, with probability {sampled['probability']:.3g}, stratum a" in explain(sampled["id"])
    assert "task t: observed as true (feedback, revision 1" in explain("e1")
    assert "task t: defaulted as false" in explain("e2")
    assert "is waiting, until the labels' watermark reaches 2023-11-15T09:06:00" in explain("e48")
    assert "found no event" in explain("ghost")
    assert 'dead letter events:0:50 has this text in its record: the time field "ts" is missing' in explain("broken")
    assert "never read" in explain("nobody")
    item = project.rows("queue", "t")[0]
    assert f"queue t: open; picked with probability {item['probability']:.3g}" in explain(item["id"])
    project.answer("t", [{"id": item["id"], "label": True}])
    assert "queue t: answered" in explain(item["id"])
