"""Whose answer gives an item its label: `overlap`, `label --overrule`, and names that differ only in case."""

import json

import msgspec
import pytest

from streamsample.core import times
from streamsample.core.rows import LabelledRow, Vote, decoded, lines
from streamsample.labelling.journal import Answer
from streamsample.services.queue.annotations import AnnotationWriter
from support.project import DAY, T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts"}


def queued(project, overlap=1, **task):
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, "x": n} for n in range(4)])
    task = (task or {"classes": ["ham", "spam", "eggs"]}) | {"queue": {"budget": "4/hour", "round": "1h"}}
    task["queue"]["overlap"] = overlap
    samples = {"s": {"of": "t", "size": 9}}
    return project.configure(events=SOURCE | {"features": "x"}, tasks={"t": task}, samples=samples).run()


def give(project, annotator, label, *options, item=0):
    path = project.folder / "answers.jsonl"
    path.write_text(json.dumps({"id": item, "label": label, "annotator": annotator}) + "\n")
    return project.call("label", "t", path, *options)


def label(project):
    """The label of the one answered item, on which the export, the sample and the raw output must agree."""
    [exported] = project.rows("export", "t")
    [sampled] = project.rows("sample", "s")
    assert exported["label"] == sampled["label"] == project.written("labelled")[-1]["label"]
    return exported["label"]


def exclude(project, *names):
    project.settings["tasks"]["t"]["exclude"] = names
    return project.configure()


def reopen(project):
    with project.session() as session:
        rows = list(decoded(session.output.read("labelled"), LabelledRow))
        assert AnnotationWriter(session, "t").ask_again(rows[-1:], 1) == 1


def journal_unchecked(project, *answers):
    """Journals (annotator, label) pairs on item 0 as version 0.1 did: with no regard to overlap or to case."""
    with project.session() as session:
        item = AnnotationWriter(session, "t").queue.items(["0"])["0"]
        votes = [Vote("answer", given, name, "file", times.iso(times.system_clock())) for name, given in answers]
        session.output.write("journal", lines(Answer("0", item, votes[: at + 1]) for at in range(len(votes))))
    return project.run()


def test_a_second_annotators_file_replaces_an_answer_only_with_overrule(project):
    give(queued(project), "first", "ham")
    for _ in range(2):
        result = give(project, "second", "spam")
        assert (result.code, label(project)) == (1, "ham")
        assert 'id = "0" already has the label "ham" from "first"' in result.err
        assert "--overrule" in result.err
    assert [vote["label"] for vote in project.rows("export", "t")[0]["votes"]] == ["ham", "spam"]

    assert give(project, "second", "spam", "--overrule").out.startswith("1 answers recorded")
    assert label(project) == "spam"
    for annotator, given, *options in [("second", "spam", "--overrule"), ("second", "spam"), ("first", "ham")]:
        assert give(project, annotator, given, *options).out.startswith("0 answers recorded, 1 already known")
    give(project, "second", "eggs")
    assert label(project) == "eggs"


def test_a_file_that_overrules_settles_on_its_last_row(project):
    rows = [{"id": 0, "label": "ham", "annotator": "first"}, {"id": 0, "label": "spam", "annotator": "second"}]
    path = queued(project).append("both.jsonl", rows)
    assert project.ok("label", "t", path, "--overrule").out.startswith("2 answers recorded")
    assert project.ok("label", "t", path, "--overrule").out.startswith("0 answers recorded")
    assert label(project) == "spam"


def test_overrule_with_nobody_to_overrule_is_a_plain_answer(project):
    give(queued(project), "first", "ham", "--overrule")
    assert project.rows("export", "t")[0]["votes"][0]["action"] == "answer"


@pytest.mark.parametrize("overlap", [1, 2, 3])
def test_answers_beyond_the_overlap_are_kept_but_outvote_nobody(project, overlap):
    queued(project, overlap)
    assert {give(project, f"asked-{n}", "ham").code for n in range(overlap)} == {0}
    assert give(project, "agrees", "ham").code == 0
    assert {give(project, f"unasked-{n}", "spam").code for n in range(5)} == {1}
    assert label(project) == "ham"
    assert len(json.loads(project.ok("report", "t", "--json").out)["annotators"]["people"]) == overlap + 6
    project.wipe_redis()
    assert label(project.run("--rebuild")) == "ham"


def test_an_answer_to_an_expired_item_replaces_nobodys_either(project):
    give(queued(project), "first", "ham")
    with project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * DAY * times.SECOND)
    assert give(project, "second", "spam").code == 1
    assert label(project) == "ham"


def test_of_two_servers_that_each_saw_no_answer_the_first_in_the_journal_wins(project, monkeypatch):
    with queued(project).session() as session:
        annotation_writer = AnnotationWriter(session, "t")
        unanswered = annotation_writer.queue.answers_so_far(["0"])
        give(project, "first", "ham")
        monkeypatch.setattr(annotation_writer.queue, "answers_so_far", lambda _: unanswered)
        annotation_writer.record([("0", Vote("answer", "spam", "second", "api", times.iso(times.system_clock())))])
    assert label(project.run()) == "ham"


def test_an_excluded_annotators_place_goes_to_the_next_answer(project):
    give(queued(project), "Vendor", "ham")
    assert give(exclude(project, "VENDOR"), "second", "spam").code == 0
    assert give(project, "third", "eggs").code == 1
    assert project.outcomes("t")["0"][1] == "spam"
    assert exclude(project).outcomes("t")["0"][1] == "ham"


@pytest.mark.parametrize("was_overruled", [False, True])
def test_a_reopened_item_takes_one_more_answer(project, was_overruled):
    give(queued(project), "first", "ham")
    if was_overruled:
        assert give(project, "reviewer", "eggs", "--overrule").code == 0
    reopen(project)
    assert give(project, "second", "spam").code == 0
    assert give(project, "third", "ham").code == 1
    assert label(project) == "spam"


def test_a_review_that_was_stored_without_overrule_still_stands(project):
    journal_unchecked(queued(project), ("first", "ham"), ("second", "spam"))
    assert label(project) == "spam"
    give(project, "third", "ham")
    assert label(project) == "spam"
    give(project, "first", "ham", "--overrule")
    assert label(project) == "ham"


def test_names_that_differ_in_case_are_one_annotator(project):
    give(queued(project, overlap=2), "Élan", "ham")
    assert give(project, "éLAN ", "ham").out.startswith("0 answers recorded, 1 already known")
    give(project, "élan", "spam")
    assert "0" in {item["id"] for item in project.rows("queue", "t")}
    give(project, "ÉLAN", "ham", item=1)
    rows = project.rows("export", "t")
    assert [(row["label"], row["annotator"]) for row in rows] == [("spam", "élan"), ("ham", "ÉLAN")]
    annotators = json.loads(project.ok("report", "t", "--json").out)["annotators"]
    assert annotators["shared_items"] == 0
    assert [(person["name"], person["answers"]) for person in annotators["people"]] == [("élan", 2)]


def test_stored_votes_under_two_spellings_count_once(project):
    journal_unchecked(queued(project, overlap=3), ("A", "ham"), ("a", "ham"), ("b", "spam"))
    assert json.loads(project.ok("report", "t", "--json").out)["annotators"]["agreement"] == 0
    assert "0" in {item["id"] for item in project.rows("queue", "t")}


def test_seats_that_redis_holds_under_a_capital_are_still_that_annotators(project):
    with queued(project, overlap=2).session() as session:
        queue = AnnotationWriter(session, "t").queue
        answered, held = (item.id for item in queue.claim("a", 2).items)
        give(project, "a", "ham", item=answered)
        client = session.store.client
        seats, holdings, leases, state = (queue._key(part) for part in ("seats", "holdings", "leases", "state"))
        for item, packed in client.hgetall(seats).items():
            client.hset(seats, item, msgspec.msgpack.encode({"A": msgspec.msgpack.decode(packed)["a"]}))
        client.hset(holdings, "A", client.hget(holdings, "a"))
        client.hdel(holdings, "a")
        client.zadd(leases, {"A": client.zscore(leases, "a")})
        client.zrem(leases, "a")
        client.hdel(state, "names")

        queue = AnnotationWriter(session, "t").queue
        claimed = {item.id for item in queue.claim("a", 4).items}
        assert claimed == {"0", "1", "2", "3"} - {answered}
        assert held in {item.id for item in queue.claim("b", 4).items}


def test_a_number_too_large_to_sum_is_refused_in_a_file_and_as_a_natural_label(project):
    project.append("labels.jsonl", [{"id": 1, "ts": T0 + 9, "y": 9e299}, {"id": 2, "ts": T0 + 9, "y": -9e29}])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "label": "y", "window": "1h"}
    queued(project, overlap=2, numeric=True, prediction="x", feedback=feedback)
    assert "is too large" in give(project, "first", 9e299).err
    assert "is too large" in project.ok("dead").out
    for item in (0, 1, 3):
        give(project, "first", 9e29, item=item)
        give(project, "second", item, item=item)
    report = json.loads(project.ok("report", "t", "--json").out, parse_constant=pytest.fail)
    assert None not in (report["answers"]["rmse"]["high"], report["annotators"]["alpha"])


def test_a_stored_number_that_is_too_large_stops_no_worker(project):
    journal_unchecked(queued(project, numeric=True), ("first", 9e299))
    assert project.run().outcomes("t")["0"][1] == 9e299


def test_half_a_surrogate_pair_in_a_file_is_refused(project):
    result = give(queued(project), "\ud800", "ham")
    assert (result.code, project.rows("export", "t")) == (1, [])
