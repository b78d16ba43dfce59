"""Dead letters are listed, corrected and replayed, and the record counts account for every record."""

import json

from support.inspected_job import configure_job, events
from support.project import T0


def test_dead_letters_are_listed_corrected_and_replayed_once(project):
    broken = [{"id": "no time", "kind": "b"}, b"{oops", {"id": "hopeless"}]
    labels = [{"id": "no time", "ts": T0 + 5, "y": True}, {"id": "e1", "ts": T0 + 605, "y": "maybe"}]
    configure_job(project, [*events(3), *broken], labels, label="y").run()
    letters = project.rows("dead")
    assert [letter["id"] for letter in letters] == ["events:0:3", "events:0:4", "events:0:5", "tasks.t.feedback:0:1"]
    assert project.call("dead", "--replay").out == "0 dead letters replayed, 4 still fail\n"

    letters[0]["record"] = json.loads(letters[0]["record"]) | {"ts": T0}
    letters[1]["record"] = json.dumps({"id": "oops", "ts": T0, "kind": "b"})
    corrected = project.append("corrected.jsonl", letters[:3])
    assert project.call("dead", "--replay", corrected).out == "2 dead letters replayed, 1 still fail\n"
    assert project.call("dead", "--replay", corrected).out == "0 dead letters replayed, 1 still fail\n"
    project.settings["tasks"]["t"]["classes"].append("maybe")
    assert project.configure().call("dead", "--replay").out == "1 dead letters replayed, 1 still fail\n"

    assert [letter["id"] for letter in project.run().rows("dead")] == ["events:0:5"]
    assert project.outcomes("t") == {"no time": ("observed", True, 1), "e1": ("observed", "maybe", 1)}
    assert {row["id"] for row in project.rows("sample", "s") if row["stratum"] == "b"} == {"no time", "oops"}
    status = project.status()
    assert (status["sources"]["events"]["counts"], status["balanced"]) == ({"accepted": 5, "dead": 1}, True)


def test_record_counts_that_do_not_balance_are_shown(project):
    assert "every record is accounted for" in configure_job(project, events(50), events(9)).ok("run").err
    with project.session() as session:
        session.store.client.hincrby(session.store.home.key("held-events:t", "counts"), "observed", 1)
    assert "the record counts do not add up" in project.ok("status").out


def test_a_dead_letter_is_replayed_only_to_the_stages_that_missed_it(project):
    configure_job(project, [*events(3), {"id": "fine", "ts": T0}, {"id": "far", "ts": "2200-01-01"}], []).run()
    project.append("events.jsonl", [{"id": "odd", "pad": "private"}])
    assert "private" in str(project.run().rows("dead"))
    assert "private" not in str(project.configure(events=project.settings["events"] | {"drop": ["pad"]}).rows("dead"))

    corrected = project.append(
        "corrected.jsonl", [letter | {"record": {"id": "new", "ts": T0}} for letter in project.rows("dead")]
    )
    project.ok("dead", "--replay", corrected)
    project.configure(samples=project.settings["samples"] | {"added": {"size": 9}}).run()
    assert len(project.rows("dead")) == 2  # the new sample has read them as they were
    project.ok("dead", "--replay", corrected)
    status = project.status()
    assert [status["samples"][name]["offered"] for name in ("s", "trace", "added")] == [6, 6, 6]
    assert (status["sources"]["events"]["counts"], project.rows("dead")) == ({"accepted": 6}, [])
