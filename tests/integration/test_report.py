"""`report`, from the command line."""

import csv
import random
from statistics import fmean

import pytest

from streamsample.services.report import sections
from streamsample.services.report.reader import ReportReader
from streamsample.stats.breakdown import ReportOptions
from support.project import DAY, HOUR, T0
from support.scored_clicks import (
    FEEDBACK,
    SOURCE,
    accuracy,
    assert_following_equals_reading_afresh,
    report,
    scored,
    traffic,
    true_answers,
)


def configure_delay_task(project, **feedback):
    """Configures a numeric task whose label is the delay, which production predicts as `eta`."""
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "label": "@delay", **feedback}
    return project.configure(events=SOURCE, tasks={"t": {"numeric": True, "prediction": "eta", "feedback": feedback}})


def test_natural_labels_give_exact_figures_overall_per_period_and_per_group(project):
    events = traffic(2880)
    scored(project, events, feedback=FEEDBACK).run("--complete-until", "now")
    figures = report(project, "--every", "1d", "--by", "model", "--window", "20m")
    assert figures["answers"] is None
    overall = figures["feedback"]
    assert overall["accuracy"]["low"] < overall["accuracy"]["estimate"] == pytest.approx(accuracy(events))
    assert overall["coverage"] == pytest.approx(1)
    assert f"accuracy                {accuracy(events):.1%} (" in project.ok("report", "t").out

    first_day, second_day = overall["periods"]
    assert first_day["accuracy"]["estimate"] == pytest.approx(accuracy(events[:1440]))
    assert second_day["accuracy"]["estimate"] == pytest.approx(accuracy(events[1440:]))
    assert [first_day["coverage"], second_day["coverage"]] == pytest.approx([1, 1])
    assert report(project, "--since", T0 + DAY)["feedback"]["accuracy"] == pytest.approx(second_day["accuracy"])

    assert [group["coverage"] for group in overall["groups"]] == pytest.approx([2 / 3, 1 / 3])
    assert overall["groups"][1]["accuracy"]["estimate"] == pytest.approx(accuracy(events[::3]))

    late_clicks = sum(event["y"] for event in events[::10])
    all_clicks = sum(event["y"] for event in events)
    assert overall["window"]["missed_at_least"] == late_clicks
    caught = {other["seconds"]: other["caught"]["estimate"] for other in overall["window"]["others"]}
    assert (caught[360], caught[1200], caught[7200]) == pytest.approx((0, 1 - late_clicks / all_clicks, 1), abs=0.002)


def test_open_windows_do_not_count_though_their_positives_have_come(project):
    events = [event | {"y": event["y"] and event["id"] % 10 > 0} for event in traffic(300)]  # no click is late
    scored(project, events, feedback=FEEDBACK).run()
    figures = report(project)["feedback"]
    closed = events[: figures["labels"]]
    assert 200 < len(closed) < 300
    assert figures["classes"][1]["share"]["estimate"] == pytest.approx(fmean(event["y"] for event in closed))
    assert figures["coverage"] == pytest.approx(len(closed) / 300)


def test_held_events_weigh_back_to_the_traffic_and_a_report_keeps_bounded_rows(project):
    events = traffic(6000, step=5)
    scored(project, events, feedback=FEEDBACK | {"hold": 0.2, "hold_by": "p"}).run("--complete-until", "now")
    whole = report(project)["feedback"]
    with project.session() as session:
        thinned = sections.report(ReportReader(session, "t", max_rows=400), ReportOptions())["feedback"]
    assert thinned["labels"] <= 800 < whole["labels"] < 3000
    for figures in (whole, thinned):
        share = figures["classes"][1]["share"]
        assert share["low"] < fmean(event["y"] for event in events) < share["high"] < share["low"] + 0.1


def test_answers_are_weighted_and_say_what_they_cover(project):
    events = traffic(6000, step=6)
    scored(project, events, queue={"budget": "60/hour", "round": "1h", "goal": "train"}).run()
    items = project.rows("queue", "t")
    assert report(project)["answers"]["accuracy"] == {"estimate": None, "low": None, "high": None}
    project.answer("t", true_answers(items[:4]))
    assert report(project)["answers"]["coverage"] == pytest.approx(0.4)

    project.answer("t", true_answers(items[:400]))
    figures = report(project)["answers"]
    assert (figures["labels"], figures["coverage"]) == (400, 1)
    unweighted_accuracy = accuracy([item["event"] for item in items[:400]])
    assert unweighted_accuracy < figures["accuracy"]["low"] < accuracy(events) < figures["accuracy"]["high"]


def test_with_no_positive_label_precision_is_undefined_and_coverage_is_beside_it(project):
    events = [event | {"p": 0.1, "y": False} for event in traffic(200)]
    scored(project, events, feedback=FEEDBACK).run("--complete-until", "now")
    assert report(project)["feedback"]["classes"][1]["precision"]["estimate"] is None
    printed = project.ok("report", "t").out
    assert "covering 100.0% of the traffic" in printed
    assert "undefined" in printed


def test_numeric_errors_come_with_the_share_that_the_window_cut_off(project):
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, "eta": 1000} for n in range(100)])
    project.append("labels.jsonl", [{"id": n, "ts": T0 + n + 600 + 10 * n} for n in range(80)])
    configure_delay_task(project, window="1h").run("--complete-until", "now")
    figures = report(project)["feedback"]
    errors = [10 * n - 400 for n in range(80)]
    assert figures["mae"]["estimate"] == pytest.approx(fmean(map(abs, errors)))
    assert figures["rmse"]["estimate"] == pytest.approx(fmean(error**2 for error in errors) ** 0.5)
    assert (figures["window"]["cut_off"]["estimate"], figures["coverage"]) == pytest.approx((0.2, 0.8))


def test_following_output_files_gives_what_reading_them_afresh_does(project):
    assert_following_equals_reading_afresh(project)


def test_an_excluded_source_leaves_exports_reports_samples_and_the_model(project):
    project.settings["samples"] = {"s": {"of": "t", "size": 999}}
    items = scored(project, traffic(480), queue={"budget": "20/hour"}).run().rows("queue", "t")
    project.answer("t", true_answers(items[::2], annotator="careful"))
    project.answer("t", [row | {"label": not row["label"]} for row in true_answers(items[1::2], annotator="contrary")])
    assert report(project)["answers"]["labels"] == 160

    project.settings["tasks"]["t"]["exclude"] = "contrary"
    project.configure(events=SOURCE | {"features": "p"})
    for rows in (project.rows("export", "t"), project.rows("sample", "s")):
        assert {(row["id"], row["label"]) for row in rows} == {(item["id"], item["event"]["y"]) for item in items[::2]}
    figures = report(project)
    assert (figures["answers"]["labels"], figures["answers"]["unanswered"]) == (80, 0)
    people = figures["annotators"]["people"]
    assert [(person["name"], person["excluded"]) for person in people] == [("careful", False), ("contrary", True)]
    project.append("events.jsonl", traffic(60, start=480))
    assert {item["model_version"] for item in project.run().rows("queue", "t")} == {"river-80"}


def test_disputes_are_decided_by_reliability_and_keep_their_votes(project):
    items = scored(project, traffic(240), queue={"budget": "20/hour", "overlap": 4}).run().rows("queue", "t")
    for name in ("first", "second"):
        project.answer("t", true_answers(items, annotator=name))
    careless_labels = {"yes-sayer": [True] * 80, "coin": [True, False] * 40}
    for name, labels in careless_labels.items():
        assert len(project.rows("queue", "t")) == 80
        answers = zip(items, labels, strict=True)
        project.answer("t", [{"id": item["id"], "label": label, "annotator": name} for item, label in answers])
    assert not project.rows("queue", "t")
    rows = project.rows("export", "t")
    assert all(row["label"] == row["event"]["y"] for row in rows)  # though a third are ties
    assert [(vote["annotator"], vote["via"]) for vote in rows[0]["votes"]][::3] == [("first", "file"), ("coin", "file")]
    reliability = {person["name"]: person["accuracy"] for person in report(project)["annotators"]["people"]}
    assert reliability["first"] > 0.9
    assert reliability["coin"] < 0.7


def test_csv_holds_no_formula_and_can_be_filled_in_and_given_back(project):
    project.append("events.jsonl", [{"id": "=1+1", "ts": T0, "=key": "@SUM(A1)", "n": -2, "o": {"t": "\t-x"}}])
    project.configure(events=SOURCE, tasks={"t": {"classes": ["a", "b"], "queue": {"budget": "5/hour"}}}).run()
    path = project.folder / "items.csv"
    project.ok("queue", "t", "--out", path)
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
    events = [{"id": n, "ts": T0 + 24 * n, "eta": 0} for n in range(3000)]  # over 20 hours
    labels = [{"id": event["id"], "ts": event["ts"] + delay} for event, delay in zip(events, delays, strict=True)]
    labels_so_far = [label for label in labels if label["ts"] < T0 + 20 * HOUR]
    project.append("events.jsonl", events)
    project.append("labels.jsonl", labels_so_far)
    configure_delay_task(project, window="10h", grace="1s").run()

    figures = report(project)["feedback"]
    horizon = figures["window"]["seen_up_to_seconds"]
    assert 10 * HOUR < horizon < 13 * HOUR
    delays_within_horizon = [delay for delay in delays if delay <= horizon]
    for other in figures["window"]["others"]:
        true_share = fmean(delay <= other["seconds"] for delay in delays_within_horizon)
        assert other["caught"]["estimate"] == pytest.approx(true_share, abs=0.03)
    delays_of_closed_windows = [delays[label["id"]] for label in labels_so_far if label["id"] < 1500]
    assert figures["mae"]["estimate"] == pytest.approx(fmean(delays_of_closed_windows), rel=0.01)


def test_traffic_that_no_round_took_is_not_covered_in_any_span(project):
    scored(project, traffic(1440), queue={"budget": "20/week"}).run()
    project.answer("t", true_answers(project.rows("queue", "t")))
    scored(project, traffic(1440, start=1440), queue={"budget": "20/week"}).run()
    spans = [], ["--since", T0 + 1], ["--since", T0 + DAY], ["--until", T0 + DAY]
    coverages = [report(project, *span)["answers"]["coverage"] for span in spans]
    assert coverages == pytest.approx([0.5, 0.5, 0, 1], abs=0.01)
