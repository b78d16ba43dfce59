"""The budget is spent exactly, every pick has a known probability, and no answer is lost."""

import random
import time
from collections import Counter
from statistics import fmean

import pytest

from streamsample.config.queues import Queue
from streamsample.core.rows import Vote
from streamsample.core.times import iso
from streamsample.labelling.rounds import Schedule
from streamsample.services.queue.annotations import AnnotationWriter
from support.project import DAY, HOUR, T0
from support.scripted import NO_BROKER, ScriptedWorker

SOURCE = {"id": "id", "time": "ts", "features": "x"}
HOURLY = {"budget": "10/hour", "round": "1h"}


def traffic(hours, start=0, per_hour=120):
    events = []
    for n in range(start * per_hour, (start + hours) * per_hour):
        x = random.Random(n).uniform(-1, 1)
        events.append({"id": n, "ts": T0 + n * HOUR // per_hour, "x": x, "p": (x + 1) / 2})
    return events


def queued(project, events, queue=HOURLY, samples=None, **task):
    project.append("events.jsonl", events)
    tasks = {"t": {"classes": [False, True], "queue": queue, **task}}
    return project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks=tasks, samples=samples or {})


def truthful(items):
    return [{"id": item["id"], "label": item["event"]["x"] > 0} for item in items]


def queue_status(project):
    return project.status()["tasks"]["t"]["queue"]


@pytest.mark.parametrize(
    ("budget", "length"), [("500/day", "1h"), ("500/day", None), ("7/week", "1d"), ("70/day", None)]
)
def test_rounds_add_up_to_the_budget(budget, length):
    schedule = Schedule.of(Queue.parse({"budget": budget, "round": length}))
    sizes = [schedule.size(n * schedule.length) for n in range(20_000, 20_700)]
    assert sum(sizes) == pytest.approx(700 * schedule.length * schedule.budget.items / schedule.budget.period, abs=1)
    assert max(sizes) <= schedule.capacity


def test_a_cold_model_still_spends_the_budget_and_says_so(project):
    items = queued(project, traffic(3)).run().rows("queue", "t")
    assert set(Counter(item["window"] for item in items).values()) == {10}
    assert {(item["model_version"], item["uncertainty"], item["reason"]) for item in items} == {
        ("uniform", None, "round")
    }
    assert queue_status(project)["model"].startswith("warming up")
    assert sorted(project.written("queue"), key=lambda item: item["id"]) == sorted(items, key=lambda item: item["id"])

    project.answer("t", [{"id": item["id"], "label": False} for item in items])
    project.append("events.jsonl", traffic(1, start=3))
    assert len(project.run().rows("queue", "t")) == 10
    assert queue_status(project)["model"].startswith("warming up (30 labels")  # one class only


def test_rounds_are_served_interleaved_each_in_key_order(project):
    items = queued(project, traffic(3), score="p").run().rows("queue", "t")
    assert all(len({item["window"] for item in items[at : at + 3]}) == 3 for at in range(0, 30, 3))
    picks = project.written("journal")[1:]
    for window in {item["window"] for item in items}:
        of_round = [pick for pick in picks if pick["item"]["window"] == window]
        assert [item["id"] for item in items if item["window"] == window] == [pick["id"] for pick in of_round]
        keys = [*(pick["key"] for pick in of_round), of_round[0]["round"]["threshold"]]
        assert keys == sorted(keys)
    first_hour = traffic(1)
    assert picks[0]["round"]["events"] == len(first_hour)
    assert picks[0]["round"]["confidence_sum"] == pytest.approx(sum(max(e["p"], 1 - e["p"]) for e in first_hour))


def test_ids_do_not_decide_which_round_is_served_first(project):
    events = [event | {"id": f"{'ab'[event['id'] % 2]}{event['id']}"} for event in traffic(80, per_hour=20)]
    first = queued(project, events, {"budget": "2/hour", "round": "1h"}).run().rows("queue", "t", "--limit", 40)
    assert 10 < sum(item["id"][0] == "a" for item in first) < 30


def test_picks_lean_to_the_unsure_yet_weigh_back_to_the_traffic(project):
    events = traffic(400, per_hour=50)
    items = queued(project, events, HOURLY | {"goal": "train"}, model="production", score="p").run().rows("queue", "t")
    assert fmean(abs(item["event"]["x"]) < 0.25 for item in items) > 0.5
    for wanted in (lambda x: abs(x) < 0.25, lambda x: abs(x) > 0.75):  # the floor keeps confident events in view
        weights = [1 / item["probability"] for item in items if wanted(item["event"]["x"])]
        error = sum(weight * (weight - 1) for weight in weights) ** 0.5
        assert sum(weights) == pytest.approx(sum(wanted(event["x"]) for event in events), abs=4 * error)
        assert error < 0.15 * sum(weights)


def test_answers_close_items_and_train_the_model(project):
    queued(project, traffic(4), samples={"answers": {"of": "t", "size": 99, "by": "label"}}).run()
    items = project.rows("queue", "t")
    assert project.answer("t", truthful(items[:35])).out.startswith("35 answers recorded")
    assert project.rows("queue", "t") == items[35:]
    exported = project.rows("export", "t")
    assert {(row["id"], row["probability"], row["source"]) for row in exported} == {
        (item["id"], item["probability"], "answer") for item in items[:35]
    }
    assert len(project.rows("sample", "answers")) == 35

    project.append("events.jsonl", traffic(4, start=4))
    fresh = [item for item in project.run().rows("queue", "t") if item not in items]
    assert {item["model_version"] for item in fresh} == {"river-35"}
    assert fmean(abs(item["event"]["x"]) for item in fresh) < 0.3  # 0.5 for uniform picks


@pytest.mark.parametrize("has_run_since", [False, True])
def test_recorded_votes_reach_a_sample_once_and_in_order(project, has_run_since):
    samples = {"answered": {"of": "t", "size": 100, "by": "label"}}
    first, second, *_ = (item["id"] for item in queued(project, traffic(3), samples=samples).run().rows("queue", "t"))
    with project.session() as session:
        writer = AnnotationWriter(session, "t")
        for item_id, action, label in [
            (first, "answer", True),
            (second, "answer", True),
            (first, "answer", False),
            (second, "undo", None),
        ]:
            writer.record_one((item_id, Vote(action, label, "ann", "api", iso(session.clock()))))
    if has_run_since:
        project.run()
        assert project.status()["samples"]["answered"]["offered"] == 3
    assert [(row["id"], row["label"]) for row in project.rows("sample", "answered")] == [(first, False)]
    assert project.run().status()["samples"]["answered"]["offered"] == 3


def test_a_file_of_answers_may_be_partly_wrong_and_be_given_again(project):
    a, b, c = (item["id"] for item in queued(project, traffic(1)).run().rows("queue", "t")[:3])
    path = project.folder / "answers.csv"
    path.write_text(
        f"Week 3\n\nID;Label;Annotator\n{a};TRUE;first\n{b};perhaps;first\n{c};;first\nnobody;0;first\n{c};NA;\n"
    )
    result = project.call("label", "t", path)
    assert result.code == 1
    assert result.out == "1 answers recorded, 0 already known, 2 without a label, 2 refused\n"
    assert 'row 1 (from 0): label = "perhaps" is not one of the classes false, true' in result.err
    assert 'row 3 (from 0): id = "nobody" has never been in the queue' in result.err

    path.write_text(f"id,label,annotator\n{a},true,first\n{b},no,first\n")
    assert project.ok("label", "t", path).out.startswith("1 answers recorded, 1 already known")
    second = project.append("second.jsonl", [{"id": int(a), "label": 0, "annotator": "second"}])
    project.ok("label", "t", second, "--overrule")
    assert project.outcomes("t") == {a: ("observed", False, 2), b: ("observed", False, 1)}


def test_flags_come_at_once_on_top_and_within_their_cap(project):
    queue = HOURLY | {"flag_below": 0.7, "flag_cap": "4/hour"}
    tasks = {"t": {"classes": [False, True], "queue": queue, "score": "p", "model": "production"}}
    project.configure(kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks=tasks)
    with project.session() as session:
        worker = ScriptedWorker(session, {("events", 0): traffic(1, per_hour=12)})
        worker.read(("events", 0), 11)
        flagged = project.rows("queue", "t")
        assert [(item["reason"], item["probability"]) for item in flagged] == [("flagged", None)] * 4
        assert all(item["confidence"] < 0.7 for item in flagged)
        project.answer("t", truthful(flagged))
        assert {row["probability"] for row in project.rows("export", "t")} == {None}
        worker.finish()

    picks = {pick["id"]: pick["item"]["probability"] for pick in project.written("journal") if pick["type"] == "pick"}
    assert len(picks) == 10
    assert picks.keys() & {item["id"] for item in flagged}
    assert all(row["probability"] == picks.get(row["id"]) for row in project.rows("export", "t"))
    assert {item["id"] for item in project.rows("queue", "t")} == picks.keys() - {item["id"] for item in flagged}


def test_an_observed_label_answers_its_item_and_a_default_does_not(project):
    events = traffic(2, per_hour=8)
    project.append("labels.jsonl", [{"id": 0, "ts": T0}])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "3h", "default": False}
    queued(project, events, feedback=feedback).run()
    project.append("labels.jsonl", [{"id": 1, "ts": T0 + 2 * HOUR}, {"id": "x", "ts": T0 + DAY}])
    assert {item["id"] for item in project.run().rows("queue", "t")} == set(map(str, range(2, 16)))
    assert "0" not in {item["id"] for item in project.written("queue")}

    project.answer("t", [{"id": 2, "label": True}])
    assert project.outcomes("t")["2"] == ("observed", True, 1)
    assert project.rows("export", "t", "--source", "feedback")[2]["state"] == "defaulted"


def test_rival_workers_spend_the_budget_once(project):
    tasks = {"t": {"classes": [False, True], "queue": HOURLY, "score": "p"}}
    project.configure(2, kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks=tasks)
    events = traffic(6)
    rng = random.Random(1)
    logs = {("events", number): events[number::3] for number in range(3)}
    with project.session() as session:
        workers = [ScriptedWorker(session, logs) for _ in range(3)]
        for _ in range(60):
            rng.choice(workers).read(rng.choice(list(logs)), 25)
            rng.choice(workers).process_stored()
        workers[0].finish()
    assert list(Counter(item["window"] for item in project.rows("queue", "t")).values()) == [10] * 6
    assert sum(pick["round"]["events"] for pick in project.written("journal") if pick.get("rank") == 0) == len(events)


def test_a_growing_file_does_not_spend_a_round_twice(project):
    events = traffic(2)
    queued(project, [])
    for start in range(0, len(events), 30):
        project.append("events.jsonl", events[start : start + 30])
        project.run()
    assert len(project.rows("queue", "t")) == 20
    assert "too_late" not in queue_status(project)["events"]


def test_a_file_without_times_spends_its_budget_by_the_wall_clock(project):
    project.clock = lambda: T0 * 10**6
    queued(project, traffic(3), {"budget": "50/day"})
    del project.settings["events"]["time"]
    assert len(project.configure().run().rows("queue", "t")) == 50
    project.append("events.jsonl", traffic(3, start=3))
    assert len(project.run().rows("queue", "t")) == 50
    project.clock = lambda: (T0 + DAY) * 10**6
    assert len(project.run().rows("queue", "t")) == 100
    project.wipe_redis()
    project.clock = lambda: (T0 + 2 * DAY) * 10**6
    assert len(project.run("--rebuild").rows("queue", "t")) == 100


def test_picks_and_answers_outlive_a_wiped_redis(project):
    items = queued(project, traffic(4)).run().rows("queue", "t")
    project.answer("t", truthful(items[:25]))
    answered = project.rows("export", "t")
    project.wipe_redis()
    assert (
        project.run("--rebuild").rows("queue", "t") == items[25:]
    )  # although the model is warm now, and would pick others
    assert project.rows("export", "t") == answered
    project.append("events.jsonl", traffic(1, start=4))  # the replayed events have had their rounds
    project.run()
    assert [pick["round"]["events"] for pick in project.written("journal") if pick.get("rank") == 0] == [120] * 5


def test_items_expire_but_can_still_be_answered(project):
    items = queued(project, traffic(1)).run().rows("queue", "t")
    project.answer("t", [{"id": items[0]["id"], "label": False}])
    project.clock = lambda: round((time.time() + 8 * DAY) * 10**6)
    assert "all 10 items so far are closed or expired" in project.ok("queue", "t").err
    assert queue_status(project)["items"] == {"queued": 10, "answered": 1, "expired": 9}
    assert project.answer("t", [{"id": item["id"], "label": True} for item in items[:2]]).code == 0
    assert project.outcomes("t") == {items[0]["id"]: ("observed", True, 2), items[1]["id"]: ("observed", True, 1)}


def test_an_empty_queue_says_why(project):
    project.configure(
        kafka=NO_BROKER, events=SOURCE | {"topic": "events"}, tasks={"t": {"numeric": True, "queue": HOURLY}}
    )
    assert "the queue is empty: no traffic" in project.ok("queue", "t").err
    with project.session() as session:
        ScriptedWorker(session, {("events", 0): traffic(1)}).read(("events", 0))
    assert "the round is still open, until 2023-11-15T01:00" in project.ok("queue", "t").err


def test_the_budget_may_change_between_runs(project):
    queued(project, traffic(3), {"budget": "10/hour", "round": "90m"}).run()
    queued(project, traffic(5, start=3), {"budget": "3/hour", "round": "2h"}).run()
    sizes = Counter(item["window"][11:16] for item in project.rows("queue", "t"))
    assert sizes == {"00:00": 15, "01:30": 15, "03:00": 3, "04:00": 6, "06:00": 6}


def test_a_users_model_that_throws_stops_nothing_else(project):
    (project.folder / "brittle_model.py").write_text(
        "from river import linear_model\n"
        "class Brittle(linear_model.LogisticRegression):\n"
        "    def predict_proba_one(self, x):\n"
        "        raise KeyError('no such feature')\n"
    )
    queued(project, traffic(3), samples={"s": {"size": 7}}, model="brittle_model:Brittle").run()
    project.answer("t", truthful(project.rows("queue", "t")))
    project.append("events.jsonl", traffic(1, start=3))
    assert "the model is failing, so picks are uniform: KeyError: 'no such feature'" in project.ok("run").err
    assert [item["model_version"] for item in project.rows("queue", "t")] == ["uniform"] * 10
    assert project.status()["samples"]["s"] == {"offered": 480}


def test_a_model_that_cannot_be_built_is_refused_at_the_start(project):
    assert "has no attribute 'Nope'" in queued(project, traffic(1), model="river.tree:Nope").fails("run")


def test_the_queues_picks_stand_for_the_traffic_even_where_feedback_answered_them(project):
    events = traffic(200, per_hour=40)
    project.append("labels.jsonl", [event for event in events if event["x"] > 0.3])  # most of the positives
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "10m", "default": False}
    queued(
        project, events, samples={"all": {"of": "t", "size": 10**5}}, feedback=feedback, score="p", model="production"
    )
    project.answer("t", truthful(project.run("--complete-until", "now").rows("queue", "t")))
    picks = project.rows("export", "t", "--source", "queue")
    assert len(picks) == 2000
    positive = sum(row["label"] / row["probability"] for row in picks) / sum(1 / row["probability"] for row in picks)
    assert positive == pytest.approx(0.5, abs=0.06)
    assert len(project.rows("sample", "all")) == len(events)  # and no event counts twice


def test_a_model_that_is_switched_on_later_learns_the_earlier_answers(project):
    queued(project, traffic(3), score="p", model="production").run()
    project.answer("t", truthful(project.rows("queue", "t")))
    items = queued(project, traffic(1, start=3), score="p").run().rows("queue", "t")
    assert {item["model_version"] for item in items} == {"river-30"}


def test_scores_that_are_not_probabilities_are_pointed_out(project):
    percent = [event | {"p": 50 + event["p"]} for event in traffic(1)]
    assert "probabilities are missing or not from 0 to 1" in queued(project, percent, score="p").ok("run").err


WORDS = ["".join(random.Random(n).choices("abcdefgh", k=5)) for n in range(300)]


def crowded(kind, n):
    """Four events in five are nearly the same, and lie on the border."""
    rng = random.Random(n)
    if kind == "text":
        words = rng.choices(WORDS, k=9)
        return " ".join(words) if n % 5 == 0 else f"your parcel number {n} is waiting at the depot, {words[0]}"
    return [rng.gauss(0, 1 if n % 5 == 0 else 0.002) for _ in range(6)]


@pytest.mark.parametrize("kind", ["numbers", "text"])
def test_near_identical_events_do_not_eat_the_budget_and_still_weigh_back(project, kind):
    events = [{"id": n, "ts": T0 + 9 * n, "x": crowded(kind, n), "p": 0.5 if n % 5 else 0.8} for n in range(16_000)]
    items = queued(project, events, {"budget": "20/hour", "round": "1h"}, score="p").run().rows("queue", "t")
    duplicates = [1 / item["probability"] for item in items if item["event"]["id"] % 5]
    assert len(items) == 800
    assert len(duplicates) < 0.25 * len(items)
    assert sum(duplicates) == pytest.approx(12_800, abs=4 * sum(weight**2 for weight in duplicates) ** 0.5)


@pytest.mark.parametrize("name", ["known.csv", "known.jsonl"])
def test_a_model_starts_warm_from_a_labelled_file(project, name):
    rows = [{"x": {"a": x}, "Truth": x > 0} for x in (event["x"] for event in traffic(1, start=9))]
    csv = ["Known cases", "", "x.a;truth", *(f"{row['x']['a']:.3f};{row['Truth']}".replace(".", ",") for row in rows)]
    project.append(name, [line.encode() for line in csv] if name.endswith("csv") else rows)
    events = [event | {"x": {"a": event["x"]}} for event in traffic(4)]
    items = queued(project, events, warm_start=name, warm_label="Truth").run().rows("queue", "t")
    assert {item["model_version"] for item in items} == {"river-120"}
    assert fmean(abs(item["event"]["x"]["a"]) for item in items) < 0.3  # 0.5 for uniform picks
    assert f"{name}: " in queued(project, [], warm_start=name, warm_label="y").fails("run")


def test_a_warm_start_passes_over_na_and_names_the_row_of_an_unknown_label(project):
    project.append("known.jsonl", [{"x": e["x"], "label": e["x"] > 0} for e in traffic(1)] + [{"x": 0, "label": "NA"}])
    assert "taken for no label (1 of the rows)" in queued(project, traffic(2), warm_start="known.jsonl").ok("run").err
    assert {item["model_version"] for item in project.rows("queue", "t")} == {"river-120"}
    project.append("known.jsonl", [{"x": 0, "label": "perhaps"}])
    assert 'known.jsonl, row 121 (from 0): label = "perhaps" is not one of' in project.fails("run")


def test_a_warm_start_that_lacks_a_feature_is_refused(project):
    project.append("events.jsonl", traffic(1))
    project.append("known.csv", [b"x,label", b"0.5,true", b"-0.5,false"])
    task = {"classes": [False, True], "queue": HOURLY, "warm_start": "known.csv"}
    project.configure(events=SOURCE | {"path": "events.jsonl", "features": ["x", "p"]}, tasks={"t": task})
    assert 'known.csv: it has no column for "p"' in project.fails("run")


def test_a_numeric_task_learns_from_its_answers(project):
    project.append("events.jsonl", traffic(3))
    project.configure(events=SOURCE | {"path": "events.jsonl"}, tasks={"t": {"numeric": True, "queue": HOURLY}}).run()
    project.answer("t", [{"id": item["id"], "label": item["event"]["x"] ** 2} for item in project.rows("queue", "t")])
    project.append("events.jsonl", traffic(1, start=3))
    items = project.run().rows("queue", "t")
    assert {item["model_version"] for item in items} == {"river-30"}
    assert all(item["uncertainty"] > 0 for item in items)
