"""init, check, explain, dead letters and the books."""

import json
import shutil
import tomllib
from pathlib import Path

import pytest

from support.project import DAY, HOUR, T0

EXAMPLES = Path(__file__).parents[2] / "examples"
SOURCE = {"id": "id", "time": "ts"}


def job(project, events, labels, **feedback):
    feedback = SOURCE | {"path": project.append("labels.jsonl", labels), "window": "1h", "default": False} | feedback
    return project.configure(
        shards=2,
        events=SOURCE | {"path": project.append("events.jsonl", events)},
        samples={"s": {"size": 3, "by": "kind"}, "trace": {"rate": 1}},
        tasks={"t": {"classes": [False, True], "feedback": feedback, "queue": {"budget": "20/day"}}},
    )


def events(count):
    return [{"id": f"e{n}", "ts": T0 + 600 * n, "kind": "a"} for n in range(count)]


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


def test_init_from_a_topic(project, topics):
    records = [{"userId": n % 5, "requestId": n, "amount": 1_700_000_000 - n, "p_click": 0.1} for n in range(50)]
    topics.send(topic := topics.create(2), records, key="requestId")
    project.ok("init", topic, "--bootstrap", topics.bootstrap)
    assert tomllib.loads(project.path.read_text())["events"] == {"topic": topic, "id": "requestId"}
    assert '# score = "p_click"' in project.path.read_text()


def test_check_passes_a_sound_config_and_stores_nothing(project):
    printed = job(project, events(100), events(100)[::3]).ok("check").out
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
def test_check_finds(project, labels, change, finding):
    job(project, events(10), labels)
    result = project.configure(events=project.settings["events"] | change).call("check")
    assert finding in result.out
    assert result.code == finding.startswith("FAIL")


def test_check_weighs_retention_and_memory_against_the_window(project, topics):
    event_topic, label_topic = topics.create(2), topics.create(settings={"retention.ms": str(7 * DAY * 1000)})
    topics.pour(event_topic, [{"id": n, "ts": T0 * 1000 + (n or -(10**9))} for n in range(5000)])
    feedback = SOURCE | {"topic": label_topic, "window": "90d"}
    tasks = {"t": {"classes": [0, 1], "feedback": feedback}}
    printed = (
        project.configure(kafka={"bootstrap": topics.bootstrap}, events=SOURCE | {"topic": event_topic}, tasks=tasks)
        .call("check")
        .out
    )
    assert f"warn  t: {label_topic} keeps 7d, less than window + late (180d)" in printed
    assert "warn  Redis has appendonly off" in printed
    assert "is read as epoch milliseconds" in printed
    feedback["hold"] = float(printed.split("feedback.hold = ")[1].split()[0])
    assert "would fit" not in project.configure().ok("check").out


def test_explain(project):
    labels = [{"id": "e1", "ts": T0 + 700}, {"id": "ghost", "ts": T0}, {"id": "e49", "ts": T0 + 49 * 600}]
    job(project, [*events(50), {"id": "broken", "kind": "a"}], labels).run()

    def explain(event_id):
        return project.ok("explain", event_id).out

    sampled = project.rows("sample", "s")[0]
    assert f"sample s: in, with probability {sampled['probability']:.3g}, stratum a" in explain(sampled["id"])
    assert "task t: observed as true (feedback, revision 1" in explain("e1")
    assert "task t: defaulted as false" in explain("e2")
    assert "is waiting, until the labels' clock reaches 2023-11-15T09:06:00" in explain("e48")
    assert "found no event" in explain("ghost")
    assert 'dead letter events:0:50 has this text in its record: the time field "ts" is missing' in explain("broken")
    assert "never read" in explain("nobody")
    item = project.rows("queue", "t")[0]
    assert f"queue t: open; picked with probability {item['probability']:.3g}" in explain(item["id"])
    project.answer("t", [{"id": item["id"], "label": True}])
    assert "queue t: answered" in explain(item["id"])


def test_dead_letters_are_listed_mended_and_replayed_once(project):
    broken = [{"id": "no time", "kind": "b"}, b"{oops", {"id": "hopeless"}]
    labels = [{"id": "no time", "ts": T0 + 5, "y": True}, {"id": "e1", "ts": T0 + 605, "y": "maybe"}]
    job(project, [*events(3), *broken], labels, label="y").run()
    letters = project.rows("dead")
    assert [letter["id"] for letter in letters] == ["events:0:3", "events:0:4", "events:0:5", "tasks.t.feedback:0:1"]
    assert project.call("dead", "--replay").out == "0 dead letters replayed, 4 still fail\n"

    letters[0]["record"] = json.loads(letters[0]["record"]) | {"ts": T0}
    letters[1]["record"] = json.dumps({"id": "oops", "ts": T0, "kind": "b"})
    mended = project.append("mended.jsonl", letters[:3])
    assert project.call("dead", "--replay", mended).out == "2 dead letters replayed, 1 still fail\n"
    assert project.call("dead", "--replay", mended).out == "0 dead letters replayed, 1 still fail\n"
    project.settings["tasks"]["t"]["classes"].append("maybe")
    assert project.configure().call("dead", "--replay").out == "1 dead letters replayed, 1 still fail\n"

    assert [letter["id"] for letter in project.run().rows("dead")] == ["events:0:5"]
    assert project.outcomes("t") == {"no time": ("observed", True, 1), "e1": ("observed", "maybe", 1)}
    assert {row["id"] for row in project.rows("sample", "s") if row["stratum"] == "b"} == {"no time", "oops"}
    report = project.status()
    assert (report["sources"]["events"]["counts"], report["balanced"]) == ({"accepted": 5, "dead": 1}, True)


def test_books_that_do_not_balance_are_shown(project):
    assert "every record is accounted for" in job(project, events(50), events(9)).ok("run").err
    with project.session() as session:
        session.store.client.hincrby(session.store.home.key("held-events:t", "counts"), "observed", 1)
    assert "the books do not balance" in project.ok("status").out


def test_a_dead_letter_is_replayed_only_to_the_stages_that_missed_it(project):
    job(project, [*events(3), {"id": "fine", "ts": T0}, {"id": "far", "ts": "2200-01-01"}], []).run()
    project.append("events.jsonl", [{"id": "odd", "pad": "private"}])
    assert "private" in str(project.run().rows("dead"))
    assert "private" not in str(project.configure(events=project.settings["events"] | {"drop": ["pad"]}).rows("dead"))

    mended = project.append(
        "mended.jsonl", [letter | {"record": {"id": "new", "ts": T0}} for letter in project.rows("dead")]
    )
    project.ok("dead", "--replay", mended)
    project.configure(samples=project.settings["samples"] | {"added": {"size": 9}}).run()
    assert len(project.rows("dead")) == 2  # the new sample has read them as they were
    project.ok("dead", "--replay", mended)
    report = project.status()
    assert [report["samples"][name]["offered"] for name in ("s", "trace", "added")] == [6, 6, 6]
    assert (report["sources"]["events"]["counts"], project.rows("dead")) == ({"accepted": 6}, [])
