"""Waiting is not "no": only the labels' own clock closes a window."""

import random

import pytest

import streamsample.worker.matcher
from streamsample import Joiner
from streamsample.store import shard_assignment
from streamsample.store.shards import Commit
from support import reference
from support.project import DAY, HOUR, T0
from support.scripted import NO_BROKER, ScriptedWorker

SOURCE = {"id": "id", "time": "ts"}
FEEDBACK = {"id": "id", "time": "ts", "window": "1h", "default": False}
BINARY = {"classes": [False, True]}


def at(event_id, seconds, **fields):
    return {"id": event_id, "ts": T0 + seconds, **fields}


def on_files(project, events, labels, task=BINARY, **feedback):
    project.append("events.jsonl", events)
    project.append("labels.jsonl", labels)
    feedback = {k: v for k, v in (FEEDBACK | {"path": "labels.jsonl"} | feedback).items() if v is not None}
    return project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": task | {"feedback": feedback}})


def on_topics(project, **feedback):
    task = BINARY | {"feedback": FEEDBACK | {"topic": "labels"} | feedback}
    return project.configure(kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": task})


def books(project):
    return project.status()["tasks"]["t"]["join"]


def test_each_state(project):
    events = [at(name, 0) for name in ("early", "too early", "at the end", "late", "too late", "none")] + [
        at("open", DAY)
    ]
    labels = [at("early", -HOUR), at("too early", -HOUR - 1), at("at the end", HOUR), at("late", HOUR + 1)]
    labels += [at("too late", 2 * HOUR + 1), at("stranger", 5), at("recent stranger", DAY)]
    on_files(project, events, labels).run()

    assert project.outcomes("t") == {
        "early": ("observed", True, 1),
        "at the end": ("observed", True, 1),
        "late": ("late", True, 1),
        **dict.fromkeys(["too early", "too late", "none"], ("defaulted", False, 0)),
    }
    assert {row["id"] for row in project.written("unmatched")} == {"too early", "too late", "stranger"}
    assert books(project)["events"] == {"observed": 2, "late": 1, "defaulted": 3, "waiting": 1}
    assert books(project)["labels"] == {"matched": 3, "unmatched": 3, "waiting": 1}


def test_a_change_is_a_new_row_with_a_higher_revision(project):
    on_files(project, [at("a", 0)], [at("other", 0, y=0), at("other", 4000, y=0)], label="y", combine="last").run()
    for label in (at("a", 4100, y="True"), at("a", 4100, y="True"), at("a", 4200, y=0)):
        project.append("labels.jsonl", [label])
        project.run()
    rows = [(row["state"], row["label"], row["revision"]) for row in project.written("labelled")]
    assert rows == [("defaulted", False, 0), ("late", True, 1), ("late", False, 2)]
    assert project.outcomes("t") == {"a": ("late", False, 2)}


@pytest.mark.parametrize(("combine", "label"), [("max", -1), ("sum", -4), ("first", -3), ("last", 50)])
def test_negative_rewards_and_a_label_delivered_twice(project, combine, label):
    labels = [at("a", 1, r=-3), at("a", 2, r=-1), at("a", 1, r=-3), at("a", HOUR + 1, r=50)]
    on_files(project, [at("a", 0)], labels, {"numeric": True}, label="r", combine=combine, default=0).run()
    assert project.outcomes("t") == {"a": ("observed", label, 3)}


def test_a_label_outside_the_classes_is_shown_and_not_joined(project):
    on_files(project, [at("a", 0), at("b", 0)], [at("a", 1, y="maybe"), at("b", 1, y=1)], label="y")
    assert 'y = "maybe" is not one of the classes false, true' in project.ok("run").err
    assert set(project.outcomes("t")) == {"b"}


def test_an_event_file_may_be_its_own_feedback(project):
    rows = [
        "shown,clicked_at,clicked",
        "2024-01-01 10:00,,0",
        "2024-01-01 10:00,2024-01-01 10:05,1",
        "2024-01-01 10:10,,",
    ]
    (project.folder / "ads.csv").write_text("\n".join(rows))
    feedback = {"path": "ads.csv", "time": "clicked_at", "label": "clicked", "window": "1h", "default": False}
    project.configure(
        events={"path": "ads.csv", "time": "shown", "drop": ["clicked", "clicked_at"]},
        tasks={"t": BINARY | {"feedback": feedback}},
    )
    project.run("--complete-until", "2024-01-01T11:00")
    assert project.outcomes("t") == {"0": ("defaulted", False, 0), "1": ("observed", True, 1)}
    assert project.status()["sources"]["tasks.t.feedback"]["counts"] == {"accepted": 1, "blank": 2}
    assert [list(row["event"]) for row in project.rows("export", "t")] == [["shown"]] * 2


def test_a_stale_or_late_starting_label_file_gives_no_defaults_for_what_it_does_not_cover(project):
    events = [at(f"day{day}", day * DAY) for day in range(5)]
    summary = on_files(project, events, [at("x", DAY - 5), at("x", 3 * DAY)]).ok("run").err
    assert set(project.outcomes("t")) == {"day1", "day2"}
    assert "tasks.t.feedback.since" in summary
    assert "--complete-until" in summary

    project.settings["tasks"]["t"]["feedback"]["since"] = "2023-01-01"
    assert set(project.configure().run().outcomes("t")) == {"day0", "day1", "day2"}
    assert len(project.run("--complete-until", "now").outcomes("t")) == 5
    project.append("events.jsonl", [at("day5", 5 * DAY)])
    assert len(project.run().outcomes("t")) == 5  # the declaration held for that run alone


def test_an_event_backfilled_after_its_label_was_let_go_gets_no_default(project):
    on_files(project, [at("now", 9 * DAY)], [at("old", 10)]).run()
    project.append("labels.jsonl", [at("now", 9 * DAY)])
    project.run().append("events.jsonl", [at("old", 0)])
    assert "old" not in project.run().outcomes("t")
    assert books(project)["events"] == {"observed": 1, "too_old": 1}


def test_no_default_while_a_label_partition_lags_or_its_reader_is_down(project):
    logs = {
        ("events", 0): [at("a", 0), at("b", 0), at("much later", 30 * DAY)],
        ("labels", 0): [at("x", 0), at("x", 30 * DAY)],
        ("labels", 1): [at("x", 0), at("a", 60)],
        ("labels", 2): [],
    }
    with on_topics(project).session() as session:
        worker = ScriptedWorker(session, logs)
        for move in ((("events", 0),), (("labels", 0),), (("labels", 1), 1)):
            worker.read(*move)
            worker.confirm()
            worker.process_stored()
        assert project.outcomes("t") == {}
        assert project.status()["sources"]["tasks.t.feedback"]["clock_held_by"] == "partition 1, 1 records behind"
        ScriptedWorker(session, logs).finish()
    assert project.outcomes("t") == {"a": ("observed", True, 1), "b": ("defaulted", False, 0)}
    assert len(project.written("labelled")) == 2


@pytest.mark.parametrize(("options", "defaults"), [({}, 0), ({"max_silence": "1d"}, 1)])
def test_a_silent_source_stops_its_clock_unless_told_otherwise(project, options, defaults):
    with on_topics(project, **options).session() as session:
        ScriptedWorker(session, {("events", 0): [at("a", 0)], ("labels", 0): [at("x", 0)]}).finish()
    assert len(project.outcomes("t")) == defaults
    assert "silent for" in project.status()["sources"]["tasks.t.feedback"]["clock_held_by"]


def test_records_that_where_filters_out_move_the_clock(project):
    labels = [at("a", 5, type="view"), at("x", DAY, type="view")]
    on_files(project, [at("a", 0)], labels, where={"type": "click"}, since=T0).run()
    assert project.outcomes("t") == {"a": ("defaulted", False, 0)}


@pytest.mark.parametrize("hold_by", [None, "risk"])
def test_hold_picks_by_hash_and_states_the_odds(project, hold_by):
    events = [at(n, n, risk=0.9 if n % 2 else 0.01) for n in range(400)] + [at("end", DAY)]
    on_files(project, events, [at(n, n) for n in range(400)] + [at("x", DAY)], hold=0.25, hold_by=hold_by).run()

    odds = {str(n): 0.9 if hold_by and n % 2 else 0.25 for n in range(400)}
    held = {key: p for key, p in odds.items() if reference.uniform(0, "hold/t", key) < p}
    assert {row["id"]: row["probability"] for row in project.rows("export", "t")} == held
    assert books(project)["labels"]["not_held"] in (400 - len(held), 401 - len(held))  # "x" may be one
    assert project.written("unmatched") == []


def test_ids_that_do_not_match_are_shown_from_both_sides(project):
    on_files(project, [at(f"pay-{n}", n) for n in range(50)], [at(n, n) for n in range(50)])
    assert "only 0 of 50 labels found an event. Compare the ids (events: pay-0, " in project.ok("run").err


def test_memory_is_projected_with_the_hold_that_fits(project):
    events = [{"id": n, "ts": T0 + n / 5000} for n in range(10_000)]
    events.insert(0, at("straggler", -DAY))
    with on_topics(project, window="90d").session() as session:
        ScriptedWorker(session, {("events", 0): events, ("labels", 0): []}).finish()
    report = project.status()
    assert 25 < report["tasks"]["t"]["join"]["projected_bytes"] / (5000 * 270 * DAY) < 60
    fitting = float(next(w for w in report["warnings"] if "would fit" in w).split(" = ")[1].split()[0])
    assert 0.3 < fitting * report["tasks"]["t"]["join"]["projected_bytes"] / report["memory"]["limit"] < 0.7


def test_many_windows_close_in_short_steps_and_leave_nothing_behind(project, monkeypatch):
    sizes, apply = [], Commit.apply

    def measured(commit):
        sizes.append(sum(len(arg) for arg in commit._args if isinstance(arg, bytes)))
        apply(commit)

    monkeypatch.setattr(Commit, "apply", measured)
    slates = [{"id": n, "ts": T0, "items": list(range(500))} for n in range(100)]
    on_files(project, [*slates, {"id": "end", "ts": T0 + DAY, "items": [0]}], [at("x", 0), at("x", DAY)], id="id")
    project.settings["events"] |= {"explode": "items", "id": ["id", "items"]}
    project.settings["tasks"]["t"]["feedback"]["on"] = "id"
    project.configure().run()

    assert books(project)["events"] == {"defaulted": 50_000, "waiting": 1}
    assert max(sizes) < sum(sizes) / 10
    with project.session() as session:
        client, key = session.store.client, session.store.home.key
        assert client.hlen(key("join", "t", "blocks")) <= 3
        assert client.zcard(key("join", "t", "pages")) <= 2


def test_no_label_is_let_go_while_windows_of_its_time_are_left_to_close(project):
    """One batch closes more windows than a step takes."""
    events, labels = [at(n, 60 * n) for n in range(20_000)], [at(n, 60 * n) for n in range(0, 20_100, 100)]
    with on_topics(project).session() as session:
        ScriptedWorker(session, {("events", 0): events, ("labels", 0): [*labels, at("end", 30 * DAY)]}).finish()
    assert books(project)["events"] == {"observed": 200, "defaulted": 19_800}


def test_workers_share_out_a_large_index_and_take_over_from_one_that_is_gone(project, monkeypatch):
    monkeypatch.setattr(streamsample.worker.matcher, "SHARED_INDEX_BYTES", 0)
    monkeypatch.setattr(shard_assignment, "_CALL_EVERY_S", 0)
    events, labels = [at(n, n) for n in range(3000)], [at(n, 3000) for n in range(0, 3000, 3)]
    with on_topics(project).configure(shards=2).session() as session:
        workers = [ScriptedWorker(session, {("events", 0): events, ("labels", 0): labels}) for _ in range(2)]
        matchers = [worker.parts.matchers[0] for worker in workers]
        workers[0].confirm()
        while workers[0].read(("events", 0), 300):
            for matcher in matchers:
                matcher.step()
        copies = [[len(shard.index._copy) > 1000 for shard in matcher.shards] for matcher in matchers]
        assert sorted(copies) == [[False, True], [True, False]]

        monkeypatch.setattr(shard_assignment, "_ABSENT_AFTER_MS", 50)
        workers[0].finish()
    assert books(project)["events"] == {"observed": 1000, "waiting": 2000}


def test_the_joiner_class_gives_the_reference_outcomes_in_bounded_memory():
    rng = random.Random(5)
    events = [at(n, 30 * n, user=rng.randrange(200)) for n in range(3000)]
    labels = sorted((at(e["user"], e["ts"] - T0 + rng.randrange(3 * HOUR)) for e in events[::7]), key=lambda r: r["ts"])
    joiner, rows = Joiner(events=SOURCE, feedback=FEEDBACK | {"on": "user"}, **BINARY), []
    for hour in range(T0, T0 + 2 * DAY, HOUR):
        rows += joiner.add_labels(label for label in labels if hour <= label["ts"] < hour + HOUR)
        rows += joiner.add_events(event for event in events if hour <= event["ts"] < hour + HOUR)
        assert len(joiner._blocks) < 25

    expected = reference.batch_join(
        [(str(e["id"]), e["user"], e["ts"]) for e in events],
        [(r["id"], r["ts"], True) for r in labels],
        HOUR,
        False,
        shared=True,
    )
    found = {row["id"]: (row["state"], row["label"], row["revision"]) for row in rows}
    assert all(found.get(str(n)) == expected.get(str(n)) for n in range(2500))  # these have been let go
    found, expected = reference.with_shared_keys(found, expected)
    assert found == expected
    assert sum(joiner.counts["events"].values()) == 3000


def test_feedback_that_reads_one_field_of_a_dropped_object_keeps_only_that(project):
    user = {"id": "a", "email": "secret"}
    labels = [
        {"user": user, "ts": T0},
        {"user": user | {"id": "b"}, "ts": T0 + 1},
        {"user": user, "ts": "?"},
        {"user": user, "ts": T0 + DAY},
    ]
    on_files(project, [at("a", 0), at("end", DAY)], labels, id="user.id")
    project.configure(events=project.settings["events"] | {"drop": ["user"]}).run()
    assert project.outcomes("t") == {"a": ("observed", True, 1)}
    assert [row["record"] for row in project.written("unmatched")] == [{"ts": T0 + 1, "user.id": "b"}]
    assert "secret" not in project.ok("dead").out


def test_a_label_is_the_same_label_however_it_was_decoded(project):
    label = b'{"id": "a", "ts": %d, "v": 5, "note": 1e999}' % T0
    on_files(project, [at("a", 0)], [label], {"numeric": True}, label="v", combine="sum", default=0).run()
    project.append("labels.jsonl", [label, b"broken"])
    project.configure(events=project.settings["events"] | {"drop": ["note"]}).run()
    assert project.outcomes("t") == {"a": ("observed", 5, 1)}
