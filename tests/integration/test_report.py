"""`report`, from the command line."""

import csv
import json
import random
from statistics import fmean

import pytest

from streamsample.services.report import outcomes
from streamsample.services.report.reader import ReportReader
from streamsample.services.report.sections import report as read_report
from streamsample.stats.breakdown import Question
from support.project import DAY, HOUR, T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts"}
FEEDBACK = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h", "default": False, "since": T0}


def traffic(count, start=0, step=60):
    events = []
    for n in range(start, start + count):
        rng = random.Random(n)
        p = rng.betavariate(0.6, 1.2)
        events.append({"id": n, "ts": T0 + n * step, "p": p, "y": rng.random() < p, "model": "v1" if n % 3 else "v2"})
    return events


def clicks(events):
    """One in ten comes after the window."""
    return [{"id": e["id"], "ts": e["ts"] + (5400 if e["id"] % 10 == 0 else 600)} for e in events if e["y"]]


def accuracy(events):
    return fmean((event["p"] >= 0.5) == event["y"] for event in events)


def scored(project, events, **task):
    project.append("events.jsonl", events)
    project.append("labels.jsonl", clicks(events))
    return project.configure(events=SOURCE, tasks={"t": {"classes": [False, True], "score": "p", **task}})


def report(project, *options):
    return json.loads(project.ok("report", "t", "--json", *options).out)


def truthful(items, **more):
    return [{"id": item["id"], "label": item["event"]["y"], **more} for item in items]


def test_natural_labels_give_exact_figures_overall_per_period_and_per_group(project):
    events = traffic(2880)
    scored(project, events, feedback=FEEDBACK).run("--complete-until", "now")
    found = report(project, "--every", "1d", "--by", "model", "--window", "20m")
    assert found["answers"] is None
    whole = found["feedback"]
    assert whole["accuracy"]["low"] < whole["accuracy"]["estimate"] == pytest.approx(accuracy(events))
    assert [p["accuracy"]["estimate"] for p in whole["periods"]] == pytest.approx(
        [accuracy(events[:1440]), accuracy(events[1440:])]
    )
    assert [whole["coverage"], *(part["coverage"] for part in whole["periods"] + whole["groups"])] == pytest.approx(
        [1, 1, 1, 2 / 3, 1 / 3]
    )
    assert whole["groups"][1]["accuracy"]["estimate"] == pytest.approx(accuracy(events[::3]))
    late, positive = sum(e["y"] for e in events[::10]), sum(e["y"] for e in events)
    assert whole["window"]["missed_at_least"] == late
    caught = {other["seconds"]: other["caught"]["estimate"] for other in whole["window"]["others"]}
    assert (caught[360], caught[1200], caught[7200]) == pytest.approx((0, 1 - late / positive, 1), abs=0.002)
    assert report(project, "--since", T0 + DAY)["feedback"]["accuracy"] == pytest.approx(
        whole["periods"][1]["accuracy"]
    )
    assert f"accuracy                {accuracy(events):.1%} (" in project.ok("report", "t").out


def test_open_windows_do_not_count_though_their_positives_have_come(project):
    events = [event | {"y": event["y"] and event["id"] % 10 > 0} for event in traffic(300)]  # none is late
    scored(project, events, feedback=FEEDBACK).run()
    found = report(project)["feedback"]
    closed = events[: found["labels"]]
    assert 200 < len(closed) < 300
    assert found["classes"][1]["share"]["estimate"] == pytest.approx(fmean(event["y"] for event in closed))
    assert found["coverage"] == pytest.approx(len(closed) / 300)


def test_held_events_weigh_back_to_the_traffic_and_a_report_keeps_bounded_rows(project, monkeypatch):
    events = traffic(6000, step=5)
    scored(project, events, feedback=FEEDBACK | {"hold": 0.2, "hold_by": "p"}).run("--complete-until", "now")
    whole = report(project)["feedback"]
    monkeypatch.setattr(outcomes, "MAX_ROWS", 400)
    thinned = report(project)["feedback"]
    assert thinned["labels"] <= 800 < whole["labels"] < 3000
    for found in (whole, thinned):
        share = found["classes"][1]["share"]
        assert share["low"] < fmean(event["y"] for event in events) < share["high"] < share["low"] + 0.1


def test_answers_are_weighted_and_say_what_they_cover(project):
    events = traffic(6000, step=6)
    items = (
        scored(project, events, queue={"budget": "60/hour", "round": "1h", "goal": "train"}).run().rows("queue", "t")
    )
    assert report(project)["answers"]["accuracy"] == {"estimate": None, "low": None, "high": None}
    project.answer("t", truthful(items[:4]))
    assert report(project)["answers"]["coverage"] == pytest.approx(0.4)

    project.answer("t", truthful(items[:400]))
    found = report(project)["answers"]
    assert (found["labels"], found["coverage"]) == (400, 1)
    assert (
        accuracy([item["event"] for item in items[:400]])
        < found["accuracy"]["low"]
        < accuracy(events)
        < found["accuracy"]["high"]
    )


def test_with_no_positive_label_precision_is_undefined_and_coverage_is_beside_it(project):
    events = [event | {"p": 0.1, "y": False} for event in traffic(200)]
    scored(project, events, feedback=FEEDBACK).run("--complete-until", "now")
    assert report(project)["feedback"]["classes"][1]["precision"]["estimate"] is None
    out = project.ok("report", "t").out
    assert "covering 100.0% of the traffic" in out
    assert "undefined" in out


def test_numeric_errors_come_with_the_share_that_the_window_cut_off(project):
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, "eta": 1000} for n in range(100)])
    project.append("labels.jsonl", [{"id": n, "ts": T0 + n + 600 + 10 * n} for n in range(80)])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h", "label": "@delay"}
    project.configure(events=SOURCE, tasks={"t": {"numeric": True, "prediction": "eta", "feedback": feedback}})
    found, errors = report(project.run("--complete-until", "now"))["feedback"], [10 * n - 400 for n in range(80)]
    assert found["mae"]["estimate"] == pytest.approx(fmean(map(abs, errors)))
    assert found["rmse"]["estimate"] == pytest.approx(fmean(error**2 for error in errors) ** 0.5)
    assert (found["window"]["cut_off"]["estimate"], found["coverage"]) == pytest.approx((0.2, 0.8))


@pytest.mark.parametrize("in_kafka", [False, True])
def test_following_the_output_gives_what_reading_it_afresh_does(project, request, in_kafka):
    if in_kafka:
        kafka = {"bootstrap": request.getfixturevalue("topics").bootstrap}
        project.configure(kafka=kafka, output={"topic": project.settings["name"]})
    task = {"feedback": FEEDBACK, "queue": {"budget": "10/hour"}}
    scored(project, traffic(300), **task).run()
    with project.session() as session:
        following = ReportReader(session, "t")
        before = read_report(following, Question())
        scored(project, traffic(300, start=300), **task).run()
        project.answer("t", truthful(project.rows("queue", "t")))
        after = read_report(following, Question())
    assert after == report(project) != before
    assert after["answers"]["labels"] == 100  # a third of them natural


def test_an_excluded_source_leaves_exports_reports_samples_and_the_model(project):
    events, queue = traffic(480), {"budget": "20/hour"}
    project.settings["samples"] = {"s": {"of": "t", "size": 999}}
    items = scored(project, events, queue=queue).run().rows("queue", "t")
    project.answer("t", truthful(items[::2], annotator="careful"))
    project.answer("t", [row | {"label": not row["label"]} for row in truthful(items[1::2], annotator="contrary")])
    assert report(project)["answers"]["labels"] == 160

    project.settings["tasks"]["t"]["exclude"] = "contrary"
    project.configure(events=SOURCE | {"features": "p"})
    for rows in (project.rows("export", "t"), project.rows("sample", "s")):
        assert {(row["id"], row["label"]) for row in rows} == {(item["id"], item["event"]["y"]) for item in items[::2]}
    found = report(project)
    assert (found["answers"]["labels"], found["answers"]["unanswered"]) == (80, 0)
    assert [(one["name"], one["excluded"]) for one in found["annotators"]["people"]] == [
        ("careful", False),
        ("contrary", True),
    ]
    project.append("events.jsonl", traffic(60, start=480))
    assert {item["model_version"] for item in project.run().rows("queue", "t")} == {"river-80"}


def test_disputes_are_settled_by_reliability_and_keep_their_votes(project):
    items = scored(project, traffic(240), queue={"budget": "20/hour", "overlap": 4}).run().rows("queue", "t")
    for name in ("first", "second"):
        project.answer("t", truthful(items, annotator=name))
    for name, label in (("yes-sayer", True), ("coin", None)):
        votes = [{"id": item["id"], "label": label or n % 2 == 0, "annotator": name} for n, item in enumerate(items)]
        assert len(project.rows("queue", "t")) == 80
        project.answer("t", votes)
    assert not project.rows("queue", "t")
    rows = project.rows("export", "t")
    assert all(row["label"] == row["event"]["y"] for row in rows)  # though a third are ties
    assert [(vote["annotator"], vote["via"]) for vote in rows[0]["votes"]][::3] == [("first", "file"), ("coin", "file")]
    reliability = {one["name"]: one["accuracy"] for one in report(project)["annotators"]["people"]}
    assert reliability["first"] > 0.9 > 0.7 > reliability["coin"]


def test_csv_holds_no_formula_and_can_be_filled_in_and_given_back(project):
    project.append("events.jsonl", [{"id": "=1+1", "ts": T0, "=key": "@SUM(A1)", "n": -2, "o": {"t": "\t-x"}}])
    project.configure(events=SOURCE, tasks={"t": {"classes": ["a", "b"], "queue": {"budget": "5/hour"}}}).run()
    project.ok("queue", "t", "--out", path := project.folder / "items.csv")
    [row] = csv.DictReader(path.read_text().splitlines())
    assert [row[key] for key in ("id", "event.=key", "event.n", "event.o.t")] == ["'=1+1", "'@SUM(A1)", "-2", "'\t-x"]
    header, line = path.read_text().splitlines()
    path.write_text(f"{header},label\n{line},B\n")
    project.ok("label", "t", path)
    assert project.outcomes("t") == {"=1+1": ("observed", "b", 1)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--by", "modle"], 'no labelled event has a value for "modle"'),
        (["--window", "3h"], "no label later than window + late = 2h is seen"),
        (["--precision", "90"], "should be a share"),
        (["--every", "daily"], '--every = "daily" should be a duration'),
        (["--since", T0 + HOUR, "--until", T0], "since should be earlier than until"),
    ],
)
def test_a_question_that_has_no_answer_says_why(project, options, message):
    assert message in scored(project, traffic(200), feedback=FEEDBACK).run().fails("report", "t", *options)


def test_young_traffic_is_not_taken_for_quick_labels(project):
    rng = random.Random(0)
    delays = [rng.expovariate(1 / (5 * HOUR)) for _ in range(3000)]
    project.append("events.jsonl", [{"id": n, "ts": T0 + 24 * n, "eta": 0} for n in range(3000)])  # 20 hours
    project.append(
        "labels.jsonl", [{"id": n, "ts": at} for n, d in enumerate(delays) if (at := T0 + 24 * n + d) < T0 + 20 * HOUR]
    )
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "10h", "grace": "1s", "label": "@delay"}
    project.configure(events=SOURCE, tasks={"t": {"numeric": True, "prediction": "eta", "feedback": feedback}}).run()
    found = report(project)["feedback"]
    reach = found["window"]["seen_up_to_seconds"]
    within = [delay for delay in delays if delay <= reach]
    assert 10 * HOUR < reach < 13 * HOUR
    for other in found["window"]["others"]:
        assert other["caught"]["estimate"] == pytest.approx(fmean(d <= other["seconds"] for d in within), abs=0.03)
    assert found["mae"]["estimate"] == pytest.approx(
        fmean(d for n, d in enumerate(delays[:1500]) if 24 * n + d < 20 * HOUR), rel=0.01
    )


def test_traffic_that_no_round_took_is_not_covered_in_any_span(project):
    scored(project, traffic(1440), queue={"budget": "20/week"}).run()
    project.answer("t", truthful(project.rows("queue", "t")))
    scored(project, traffic(1440, start=1440), queue={"budget": "20/week"}).run()
    spans = [], ["--since", T0 + 1], ["--since", T0 + DAY], ["--until", T0 + DAY]
    assert [report(project, *span)["answers"]["coverage"] for span in spans] == pytest.approx(
        [0.5, 0.5, 0, 1], abs=0.01
    )
