"""The outcomes of a join. Waiting is not "no": only the labels' watermark closes a window."""

from collections import Counter

import pytest

import streamsample.worker.matcher
from streamsample.store import shard_assignment
from streamsample.store.shards import Commit
from support import reference
from support.joins import BINARY, join_on_files, join_on_topics, join_status, record
from support.project import DAY, HOUR, T0
from support.scripted import ScriptedWorker


def test_each_state(project):
    events = [record(name, 0) for name in ("early", "too early", "at the end", "late", "too late", "none")]
    events.append(record("open", DAY))
    labels = [
        record("early", -HOUR),
        record("too early", -HOUR - 1),
        record("at the end", HOUR),
        record("late", HOUR + 1),
    ]
    labels += [record("too late", 2 * HOUR + 1), record("stranger", 5), record("recent stranger", DAY)]
    join_on_files(project, events, labels).run()

    assert project.outcomes("t") == {
        "early": ("observed", True, 1),
        "at the end": ("observed", True, 1),
        "late": ("late", True, 1),
        **dict.fromkeys(["too early", "too late", "none"], ("defaulted", False, 0)),
    }
    assert {row["id"] for row in project.written("unmatched")} == {"too early", "too late", "stranger"}
    assert join_status(project)["events"] == {"observed": 2, "late": 1, "defaulted": 3, "waiting": 1}
    assert join_status(project)["labels"] == {"matched": 3, "unmatched": 3, "waiting": 1}


def test_a_change_is_a_new_row_with_a_higher_revision(project):
    other_labels = [record("other", 0, y=0), record("other", 4000, y=0)]
    join_on_files(project, [record("a", 0)], other_labels, label="y", combine="last").run()
    for label in (record("a", 4100, y="True"), record("a", 4100, y="True"), record("a", 4200, y=0)):
        project.append("labels.jsonl", [label])
        project.run()
    rows = [(row["state"], row["label"], row["revision"]) for row in project.written("labelled")]
    assert rows == [("defaulted", False, 0), ("late", True, 1), ("late", False, 2)]
    assert project.outcomes("t") == {"a": ("late", False, 2)}


@pytest.mark.parametrize(("combine", "label"), [("max", -1), ("sum", -4), ("first", -3), ("last", 50)])
def test_negative_rewards_and_a_label_delivered_twice(project, combine, label):
    labels = [record("a", 1, r=-3), record("a", 2, r=-1), record("a", 1, r=-3), record("a", HOUR + 1, r=50)]
    join_on_files(project, [record("a", 0)], labels, {"numeric": True}, label="r", combine=combine, default=0).run()
    assert project.outcomes("t") == {"a": ("observed", label, 3)}


def test_a_label_outside_the_classes_is_shown_and_not_joined(project):
    join_on_files(
        project, [record("a", 0), record("b", 0)], [record("a", 1, y="maybe"), record("b", 1, y=1)], label="y"
    )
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
    events = [record(f"day{day}", day * DAY) for day in range(5)]
    summary = join_on_files(project, events, [record("x", DAY - 5), record("x", 3 * DAY)]).ok("run").err
    assert set(project.outcomes("t")) == {"day1", "day2"}
    assert "tasks.t.feedback.since" in summary
    assert "--complete-until" in summary

    project.settings["tasks"]["t"]["feedback"]["since"] = "2023-01-01"
    assert set(project.configure().run().outcomes("t")) == {"day0", "day1", "day2"}
    assert len(project.run("--complete-until", "now").outcomes("t")) == 5
    project.append("events.jsonl", [record("day5", 5 * DAY)])
    assert len(project.run().outcomes("t")) == 5  # the declaration held for that run alone


def test_an_event_backfilled_after_its_label_was_dropped_gets_no_default(project):
    join_on_files(project, [record("now", 9 * DAY)], [record("old", 10)]).run()
    project.append("labels.jsonl", [record("now", 9 * DAY)])
    project.run().append("events.jsonl", [record("old", 0)])
    assert "old" not in project.run().outcomes("t")
    assert join_status(project)["events"] == {"observed": 1, "too_old": 1}


def test_no_default_while_a_label_partition_lags_or_its_reader_is_down(project):
    logs = {
        ("events", 0): [record("a", 0), record("b", 0), record("much later", 30 * DAY)],
        ("labels", 0): [record("x", 0), record("x", 30 * DAY)],
        ("labels", 1): [record("x", 0), record("a", 60)],
        ("labels", 2): [],
    }
    with join_on_topics(project).session() as session:
        worker = ScriptedWorker(session, logs)
        for partition, count in [(("events", 0), 3), (("labels", 0), 2), (("labels", 1), 1)]:
            worker.read(partition, count)
            worker.confirm()
            worker.process_stored()
        assert project.outcomes("t") == {}
        assert project.status()["sources"]["tasks.t.feedback"]["clock_held_by"] == "partition 1, 1 records behind"
        ScriptedWorker(session, logs).finish()
    assert project.outcomes("t") == {"a": ("observed", True, 1), "b": ("defaulted", False, 0)}
    assert len(project.written("labelled")) == 2


@pytest.mark.parametrize(("options", "defaults"), [({}, 0), ({"max_silence": "1d"}, 1)])
def test_a_silent_source_stops_its_watermark_unless_told_otherwise(project, options, defaults):
    with join_on_topics(project, **options).session() as session:
        ScriptedWorker(session, {("events", 0): [record("a", 0)], ("labels", 0): [record("x", 0)]}).finish()
    assert len(project.outcomes("t")) == defaults
    assert "silent for" in project.status()["sources"]["tasks.t.feedback"]["clock_held_by"]


def test_records_that_where_filters_out_move_the_watermark(project):
    labels = [record("a", 5, type="view"), record("x", DAY, type="view")]
    join_on_files(project, [record("a", 0)], labels, where={"type": "click"}, since=T0).run()
    assert project.outcomes("t") == {"a": ("defaulted", False, 0)}


@pytest.mark.parametrize("hold_by", [None, "risk"])
def test_hold_picks_by_hash_and_states_the_probability(project, hold_by):
    events = [record(n, n, risk=0.9 if n % 2 else 0.01) for n in range(400)] + [record("end", DAY)]
    join_on_files(
        project, events, [record(n, n) for n in range(400)] + [record("x", DAY)], hold=0.25, hold_by=hold_by
    ).run()

    probabilities = {str(n): 0.9 if hold_by and n % 2 else 0.25 for n in range(400)}
    held = {key: p for key, p in probabilities.items() if reference.uniform(0, "hold/t", key) < p}
    assert {row["id"]: row["probability"] for row in project.rows("export", "t")} == held
    assert join_status(project)["labels"]["not_held"] in (400 - len(held), 401 - len(held))  # "x" may be one
    assert project.written("unmatched") == []


def test_ids_that_do_not_match_are_shown_from_both_sides(project):
    join_on_files(project, [record(f"pay-{n}", n) for n in range(50)], [record(n, n) for n in range(50)])
    assert "only 0 of 50 labels found an event. Compare the ids (events: pay-0, " in project.ok("run").err


def test_memory_is_projected_with_the_hold_that_fits(project):
    events = [{"id": n, "ts": T0 + n / 5000} for n in range(10_000)]
    events.insert(0, record("straggler", -DAY))
    with join_on_topics(project, window="90d").session() as session:
        ScriptedWorker(session, {("events", 0): events, ("labels", 0): []}).finish()
    report = project.status()
    assert 25 < report["tasks"]["t"]["join"]["projected_bytes"] / (5000 * 270 * DAY) < 60
    advice = next(warning for warning in report["warnings"] if "would fit" in warning)
    advised_hold = float(advice.split(" = ")[1].split()[0])
    assert 0.3 < advised_hold * report["tasks"]["t"]["join"]["projected_bytes"] / report["memory"]["limit"] < 0.7


def test_many_windows_close_in_short_steps_and_leave_nothing_behind(project, monkeypatch):
    bytes_by_commit = Counter()
    add_step = Commit.step

    def add_measured_step(commit, name, keys, args, *more, **options):
        bytes_by_commit[commit] += sum(len(arg) for arg in args if isinstance(arg, bytes))
        add_step(commit, name, keys, args, *more, **options)

    monkeypatch.setattr(Commit, "step", add_measured_step)
    slates = [{"id": n, "ts": T0, "items": list(range(500))} for n in range(100)]
    join_on_files(
        project, [*slates, {"id": "end", "ts": T0 + DAY, "items": [0]}], [record("x", 0), record("x", DAY)], id="id"
    )
    project.settings["events"] |= {"explode": "items", "id": ["id", "items"]}
    project.settings["tasks"]["t"]["feedback"]["on"] = "id"
    project.configure().run()

    assert join_status(project)["events"] == {"defaulted": 50_000, "waiting": 1}
    assert max(bytes_by_commit.values()) < bytes_by_commit.total() / 10
    with project.session() as session:
        client = session.store.client
        shard = session.store.home
        assert client.hlen(shard.key("join", "t", "blocks")) <= 3
        assert client.zcard(shard.key("join", "t", "pages")) <= 2


def test_no_label_is_dropped_while_windows_of_its_time_are_left_to_close(project):
    """One batch closes more windows than a step takes."""
    events = [record(n, 60 * n) for n in range(20_000)]
    labels = [record(n, 60 * n) for n in range(0, 20_100, 100)]
    with join_on_topics(project).session() as session:
        ScriptedWorker(session, {("events", 0): events, ("labels", 0): [*labels, record("end", 30 * DAY)]}).finish()
    assert join_status(project)["events"] == {"observed": 200, "defaulted": 19_800}


def test_workers_share_out_a_large_index_and_take_over_from_one_that_is_gone(project, monkeypatch):
    monkeypatch.setattr(streamsample.worker.matcher, "SHARED_INDEX_BYTES", 0)
    monkeypatch.setattr(shard_assignment, "HEARTBEAT_INTERVAL_S", 0)
    events = [record(n, n) for n in range(3000)]
    labels = [record(n, 3000) for n in range(0, 3000, 3)]
    with join_on_topics(project).configure(shards=2).session() as session:
        workers = [ScriptedWorker(session, {("events", 0): events, ("labels", 0): labels}) for _ in range(2)]
        matchers = [worker.parts.matchers[0] for worker in workers]
        workers[0].confirm()
        while workers[0].read(("events", 0), 300):
            for matcher in matchers:
                matcher.step()
        has_copy = [[shard.index.copied_entries > 1000 for shard in matcher.shards] for matcher in matchers]
        assert sorted(has_copy) == [[False, True], [True, False]]

        monkeypatch.setattr(shard_assignment, "WORKER_TIMEOUT_MS", 50)
        workers[0].finish()
    assert join_status(project)["events"] == {"observed": 1000, "waiting": 2000}


def test_feedback_that_reads_one_field_of_a_dropped_object_keeps_only_that(project):
    user = {"id": "a", "email": "secret"}
    labels = [
        {"user": user, "ts": T0},
        {"user": user | {"id": "b"}, "ts": T0 + 1},
        {"user": user, "ts": "?"},
        {"user": user, "ts": T0 + DAY},
    ]
    join_on_files(project, [record("a", 0), record("end", DAY)], labels, id="user.id")
    project.configure(events=project.settings["events"] | {"drop": ["user"]}).run()
    assert project.outcomes("t") == {"a": ("observed", True, 1)}
    assert [row["record"] for row in project.written("unmatched")] == [{"ts": T0 + 1, "user.id": "b"}]
    assert "secret" not in project.ok("dead").out


def test_a_label_is_the_same_label_however_it_was_decoded(project):
    label = b'{"id": "a", "ts": %d, "v": 5, "note": 1e999}' % T0
    join_on_files(project, [record("a", 0)], [label], {"numeric": True}, label="v", combine="sum", default=0).run()
    project.append("labels.jsonl", [label, b"broken"])
    project.configure(events=project.settings["events"] | {"drop": ["note"]}).run()
    assert project.outcomes("t") == {"a": ("observed", 5, 1)}
