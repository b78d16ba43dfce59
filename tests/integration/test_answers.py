"""Whose answer gives an item its label: `overlap`, `label --overrule`, and names that differ only in case."""

import json

import msgspec
import pytest

from streamsample.core import times
from streamsample.core.rows import LabelledRow, Vote, decode_rows, encode_rows
from streamsample.labelling.journal import AnnotatedItem
from streamsample.services.queue.annotations import AnnotationWriter
from support.project import DAY, T0

SOURCE = {"path": "events.jsonl", "id": "id", "time": "ts"}


def with_full_queue(project, overlap=1, **task):
    """Runs a pipeline whose task `t` has the items 0 to 3 in its queue."""
    project.append("events.jsonl", [{"id": n, "ts": T0 + n, "x": n} for n in range(4)])
    task = task or {"classes": ["ham", "spam", "eggs"]}
    task["queue"] = {"budget": "4/hour", "round": "1h", "overlap": overlap}
    samples = {"s": {"of": "t", "size": 9}}
    return project.configure(events=SOURCE | {"features": "x"}, tasks={"t": task}, samples=samples).run()


def answer(project, annotator, label, *options, item=0):
    """Gives one answer through `streamsample label`."""
    path = project.folder / "answers.jsonl"
    path.write_text(json.dumps({"id": item, "label": label, "annotator": annotator}) + "\n")
    return project.call("label", "t", path, *options)


def final_label(project):
    """Returns the label of the one answered item, on which the export, the sample and the raw output must agree."""
    [exported] = project.rows("export", "t")
    [sampled] = project.rows("sample", "s")
    assert exported["label"] == sampled["label"] == project.written("labelled")[-1]["label"]
    return exported["label"]


def exclude(project, *names):
    project.settings["tasks"]["t"]["exclude"] = names
    return project.configure()


def reopen(project):
    with project.session() as session:
        rows = list(decode_rows(session.output.read("labelled"), LabelledRow))
        assert AnnotationWriter(session, "t").ask_again(rows[-1:], 1) == 1


def journal_unchecked(project, *answers):
    """Journals (annotator, label) pairs on item 0 as version 0.1 did: with no regard to overlap or to case."""
    with project.session() as session:
        item = AnnotationWriter(session, "t").queue.items(["0"])["0"]
        now = times.iso(times.system_clock())
        votes = [Vote("answer", label, annotator, "file", now) for annotator, label in answers]
        entries = [AnnotatedItem("0", item, votes[:count]) for count in range(1, len(votes) + 1)]
        session.output.write("journal", encode_rows(entries))
    return project.run()


def test_a_second_annotators_file_replaces_an_answer_only_with_overrule(project):
    answer(with_full_queue(project), "first", "ham")
    for _ in range(2):
        result = answer(project, "second", "spam")
        assert (result.code, final_label(project)) == (1, "ham")
        assert 'id = "0" already has the label "ham" from "first"' in result.err
        assert "--overrule" in result.err
    assert [vote["label"] for vote in project.rows("export", "t")[0]["votes"]] == ["ham", "spam"]

    assert answer(project, "second", "spam", "--overrule").out.startswith("1 answers recorded")
    assert final_label(project) == "spam"
    for annotator, label, *options in [("second", "spam", "--overrule"), ("second", "spam"), ("first", "ham")]:
        assert answer(project, annotator, label, *options).out.startswith("0 answers recorded, 1 already known")
    answer(project, "second", "eggs")
    assert final_label(project) == "eggs"


def test_a_file_that_overrules_ends_with_its_last_row(project):
    rows = [{"id": 0, "label": "ham", "annotator": "first"}, {"id": 0, "label": "spam", "annotator": "second"}]
    path = with_full_queue(project).append("both.jsonl", rows)
    assert project.ok("label", "t", path, "--overrule").out.startswith("2 answers recorded")
    assert project.ok("label", "t", path, "--overrule").out.startswith("0 answers recorded")
    assert final_label(project) == "spam"


def test_overrule_with_nobody_to_overrule_is_a_plain_answer(project):
    answer(with_full_queue(project), "first", "ham", "--overrule")
    assert project.rows("export", "t")[0]["votes"][0]["action"] == "answer"


@pytest.mark.parametrize("overlap", [1, 2, 3])
def test_answers_beyond_the_overlap_are_kept_but_outvote_nobody(project, overlap):
    with_full_queue(project, overlap)
    assert {answer(project, f"asked-{n}", "ham").code for n in range(overlap)} == {0}
    assert answer(project, "agrees", "ham").code == 0
    assert {answer(project, f"unasked-{n}", "spam").code for n in range(5)} == {1}
    assert final_label(project) == "ham"
    assert len(json.loads(project.ok("report", "t", "--json").out)["annotators"]["people"]) == overlap + 6
    project.wipe_redis()
    assert final_label(project.run("--rebuild")) == "ham"


def test_an_answer_to_an_expired_item_replaces_nobodys_either(project):
    answer(with_full_queue(project), "first", "ham")
    with project.session() as session:
        AnnotationWriter(session, "t").queue.expire(times.system_clock() + 30 * DAY * times.SECOND)
    assert answer(project, "second", "spam").code == 1
    assert final_label(project) == "ham"


def test_of_two_servers_that_each_saw_no_answer_the_first_in_the_journal_wins(project, monkeypatch):
    with with_full_queue(project).session() as session:
        annotation_writer = AnnotationWriter(session, "t")
        unanswered = annotation_writer.queue.answers_so_far(["0"])
        answer(project, "first", "ham")
        monkeypatch.setattr(annotation_writer.queue, "answers_so_far", lambda _: unanswered)
        annotation_writer.record([("0", Vote("answer", "spam", "second", "api", times.iso(times.system_clock())))])
    assert final_label(project.run()) == "ham"


def test_an_excluded_annotators_place_goes_to_the_next_answer(project):
    answer(with_full_queue(project), "Vendor", "ham")
    assert answer(exclude(project, "VENDOR"), "second", "spam").code == 0
    assert answer(project, "third", "eggs").code == 1
    assert project.outcomes("t")["0"][1] == "spam"
    assert exclude(project).outcomes("t")["0"][1] == "ham"


@pytest.mark.parametrize("was_overruled", [False, True])
def test_a_reopened_item_takes_one_more_answer(project, was_overruled):
    answer(with_full_queue(project), "first", "ham")
    if was_overruled:
        assert answer(project, "reviewer", "eggs", "--overrule").code == 0
    reopen(project)
    assert answer(project, "second", "spam").code == 0
    assert answer(project, "third", "ham").code == 1
    assert final_label(project) == "spam"


def test_a_review_that_was_stored_without_overrule_still_stands(project):
    journal_unchecked(with_full_queue(project), ("first", "ham"), ("second", "spam"))
    assert final_label(project) == "spam"
    answer(project, "third", "ham")
    assert final_label(project) == "spam"
    answer(project, "first", "ham", "--overrule")
    assert final_label(project) == "ham"


def test_names_that_differ_in_case_are_one_annotator(project):
    answer(with_full_queue(project, overlap=2), "Élan", "ham")
    assert answer(project, "éLAN ", "ham").out.startswith("0 answers recorded, 1 already known")
    answer(project, "élan", "spam")
    assert "0" in {item["id"] for item in project.rows("queue", "t")}
    answer(project, "ÉLAN", "ham", item=1)
    rows = project.rows("export", "t")
    assert [(row["label"], row["annotator"]) for row in rows] == [("spam", "élan"), ("ham", "ÉLAN")]
    annotators = json.loads(project.ok("report", "t", "--json").out)["annotators"]
    assert annotators["shared_items"] == 0
    assert [(person["name"], person["answers"]) for person in annotators["people"]] == [("élan", 2)]


def test_stored_votes_under_two_spellings_count_once(project):
    journal_unchecked(with_full_queue(project, overlap=3), ("A", "ham"), ("a", "ham"), ("b", "spam"))
    assert json.loads(project.ok("report", "t", "--json").out)["annotators"]["agreement"] == 0
    assert "0" in {item["id"] for item in project.rows("queue", "t")}


def test_assignments_stored_under_a_capitalised_name_still_belong_to_that_annotator(project):
    with with_full_queue(project, overlap=2).session() as session:
        queue = AnnotationWriter(session, "t").queue
        answered, held = (item.id for item in queue.claim("a", 2).items)
        answer(project, "a", "ham", item=answered)
        client = session.store.client
        # Rewrite the stored state as version 0.1 left it, with the name as it was typed.
        prefix = f"streamsample:{{{project.settings['name']}/0}}:queue:t"
        assignments = f"{prefix}:seats"
        holdings = f"{prefix}:holdings"
        leases = f"{prefix}:leases"
        assert client.hlen(assignments) == 2
        for item, packed in client.hgetall(assignments).items():
            client.hset(assignments, item, msgspec.msgpack.encode({"A": msgspec.msgpack.decode(packed)["a"]}))
        client.hset(holdings, "A", client.hget(holdings, "a"))
        client.hdel(holdings, "a")
        client.zadd(leases, {"A": client.zscore(leases, "a")})
        client.zrem(leases, "a")
        client.hdel(f"{prefix}:state", "names")

        queue = AnnotationWriter(session, "t").queue
        claimed = {item.id for item in queue.claim("a", 4).items}
        assert claimed == {"0", "1", "2", "3"} - {answered}
        assert held in {item.id for item in queue.claim("b", 4).items}


def test_a_number_too_large_to_sum_is_refused_in_a_file_and_as_a_natural_label(project):
    project.append("labels.jsonl", [{"id": 1, "ts": T0 + 9, "y": 9e299}, {"id": 2, "ts": T0 + 9, "y": -9e29}])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "label": "y", "window": "1h"}
    with_full_queue(project, overlap=2, numeric=True, prediction="x", feedback=feedback)
    assert "is too large" in answer(project, "first", 9e299).err
    assert "is too large" in project.ok("dead").out
    for item in (0, 1, 3):
        answer(project, "first", 9e29, item=item)
        answer(project, "second", item, item=item)
    report = json.loads(project.ok("report", "t", "--json").out, parse_constant=pytest.fail)
    assert None not in (report["answers"]["rmse"]["high"], report["annotators"]["alpha"])


def test_a_stored_number_that_is_too_large_stops_no_worker(project):
    journal_unchecked(with_full_queue(project, numeric=True), ("first", 9e299))
    assert project.run().outcomes("t")["0"][1] == 9e299


def test_half_a_surrogate_pair_in_a_file_is_refused(project):
    result = answer(with_full_queue(project), "\ud800", "ham")
    assert (result.code, project.rows("export", "t")) == (1, [])


def test_each_row_of_a_file_is_recorded_passed_over_or_refused_for_its_first_fault(project):
    rows = [
        {"ID": 0, "Label": "HAM"},
        {"label": "n/a"},
        {"id": 1},
        {"label": "toast"},
        {"id": 2, "label": "toast"},
        b"[]",
    ]
    result = with_full_queue(project).answer("t", rows)
    assert result.out.startswith("1 answers recorded, 0 already known, 2 without a label, 3 refused")
    assert "row 3 (from 0): it has no id" in result.err
    assert 'row 4 (from 0): label = "toast" is not one of the classes' in result.err
    assert "row 5 (from 0): the record is not a JSON object" in result.err
