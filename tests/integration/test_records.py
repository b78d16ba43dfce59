"""Decoding, through the command line: every record is either read or becomes a dead letter, and each is counted."""

import json

import pytest

from streamsample.core import times
from support.project import T0

EVENTS = {"path": "events.jsonl", "id": "id", "time": "ts"}
EVERYTHING = {"all": {"size": 10_000}}


def valid_events(count):
    return [{"id": f"good{n}", "ts": T0 + n} for n in range(count)]


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (b'{"id": "x", "ts": ', "broken JSON"),
        (b"42", "not a JSON object"),
        (b'{"id": "x", "ts": 1700006400, "unused": "\xff"}', "not UTF-8"),
        (b"\x00\x00\x00\x00\x07\x02avro", "Avro or Protobuf behind a schema registry"),
        ({"ts": T0}, 'the id field "id" is missing'),
        ({"id": "", "ts": T0}, 'the id field "id" is missing'),
        ({"id": "x" * 1001, "ts": T0}, "the limit is 1,000"),
        ({"id": "x"}, 'the time field "ts" is missing'),
        ({"id": "x", "ts": 3}, "ts = 3 is not a plausible time"),
        ({"id": "x", "ts": "2999-01-01"}, "ahead of the record's arrival"),
        ({"id": "x", "ts": T0, "blob": "x" * 3_000_000}, "over the limit of 1,000,000 bytes"),
        (b'{"id": "x", "ts": 1700006400, "deep": ' + b"[" * 64 + b"]" * 64 + b"}", "nested more than 64 deep"),
        (b'{"deep": ' + b"[" * 400_000, "nested more than 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_record_is_a_dead_letter_and_its_batch_goes_on(project, record, reason):
    project.append("events.jsonl", [*valid_events(2), record, *valid_events(4)[2:]])
    project.configure(events=EVENTS, samples=EVERYTHING).run()

    [letter] = project.written("dead")
    assert (letter["source"], letter["offset"]) == ("events", 2)
    assert reason in letter["reason"]
    assert len(project.rows("sample", "all")) == 4
    source = project.status()["sources"]["events"]
    assert source["counts"] == {"accepted": 4, "dead": 1}
    assert source["clock"] == times.iso((T0 + 3) * 10**6)


def test_odd_but_readable_records_are_kept(project):
    brackets = {"id": "brackets", "ts": T0, "text": '[{"' * 500, "wide": [[n] for n in range(500)]}
    framed = b"\x00\x00\x00\x00\x07" + json.dumps({"id": "framed", "ts": T0}).encode()
    project.append("events.jsonl", [brackets, framed, {"id": "nan", "ts": T0, "x": float("nan")}])
    rows = project.configure(events=EVENTS, samples=EVERYTHING).run().rows("sample", "all")
    assert [row["event"] for row in rows] == [brackets, {"id": "framed", "ts": T0}, {"id": "nan", "ts": T0, "x": None}]


def test_an_id_is_the_same_as_a_number_or_a_string_and_is_otherwise_opaque(project):
    ids = [603, 2**70, "007", "7", "1e5", 'a"b\\c', "x:y|z {}", "\x00\n", "日本語"]
    project.append("events.jsonl", [{"id": event_id, "ts": T0} for event_id in ids])
    project.append("labels.jsonl", [{"id": label_id, "ts": T0} for label_id in ["603", 603.0, *map(str, ids[1:])]])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h"}
    project.configure(
        shards=3, events=EVENTS, samples=EVERYTHING, tasks={"t": {"classes": [0, 1], "feedback": feedback}}
    ).run()
    assert set(project.outcomes("t")) == {row["id"] for row in project.rows("sample", "all")} == set(map(str, ids))
    assert project.status()["tasks"]["t"]["join"]["labels"] == {"matched": len(ids) + 1}


def test_ids_of_several_fields_cannot_collide(project):
    project.append("events.jsonl", [{"a": "x|y", "b": "z"}, {"a": "x", "b": "y|z"}])
    project.configure(events={"path": "events.jsonl", "id": ["a", "b"]}, samples=EVERYTHING).run()
    assert [row["id"] for row in project.rows("sample", "all")] == ["x\\|y|z", "x|y\\|z"]


def test_a_literal_key_comes_before_a_dotted_path(project):
    events = [{"a.b": "key", "a": {"b": "path"}}, {"a": {"b": "path"}}, {"a": 1}]
    project.append("events.jsonl", events)
    project.configure(events={"path": "events.jsonl"}, samples={"s": {"size": 5, "by": "a.b"}}).run()
    assert [row["stratum"] for row in project.rows("sample", "s")] == ["key", "path", None]


def test_dropped_fields_reach_neither_redis_nor_any_output(project):
    user = {"email": "secret@example.com", "plan": "paid"}
    private_fields = {"user": user, "user.email": "secret", "cart": [{"note": "secret"}]}
    events = [event | private_fields for event in valid_events(9)]
    project.append("events.jsonl", [*events, {"user": user}, b'{"user": {"email": "secret@example.com"'])
    project.append("labels.jsonl", [{"id": "good1", "ts": T0 + 5}, {"id": "none", "ts": T0 - 9999, "user": user}])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1s"}
    project.configure(
        events=EVENTS | {"drop": ["user.email", "cart.note"], "features": "user"},
        samples=EVERYTHING | {"trace": {"rate": 1}},
        tasks={"t": {"classes": [0, 1], "feedback": feedback, "queue": {"budget": "99/day"}}},
    )
    outputs = [project.ok("run").err, project.ok("sample", "all").out, project.ok("status", "--json").out]
    outputs += [path.read_text() for path in project.folder.glob(".streamsample/output/*/*.jsonl")]

    assert not any("secret" in text for text in outputs)
    assert [letter["record"] for letter in project.written("dead")] == ['{"user":{"plan":"paid"}}', None]
    assert project.written("unmatched")[0]["record"]["user"] == {"plan": "paid"}


def test_explode_gives_an_event_per_element_and_where_filters_each(project):
    slates = [
        {"id": "a", "ts": T0, "env": "prod", "items": [{"sku": 1, "shown": True}, {"sku": 2, "shown": False}]},
        {"id": "b", "ts": T0, "env": "test"},
        {"id": "c", "ts": T0, "env": "prod", "items": []},
        {"id": "d", "ts": T0, "env": "prod", "items": [{"shown": True}]},
        {"id": "e", "ts": T0, "env": "prod", "pad": "x" * 500_000, "items": list(range(10_000))},
    ]
    project.append("events.jsonl", slates)
    events = {"id": ["id", "items.sku"], "explode": "items", "where": {"env": ["prod"], "items": {"shown": True}}}
    project.configure(events=EVENTS | events, samples=EVERYTHING).run()

    [row] = project.rows("sample", "all")
    assert (row["id"], row["event"]["items"]) == ("a|1", {"sku": 1, "shown": True})
    assert project.status()["sources"]["events"]["counts"] == {"accepted": 1, "filtered": 1, "empty": 1, "dead": 2}


def test_a_file_that_nearly_all_fails_is_refused_whole_and_can_be_read_once_the_config_is_fixed(project):
    project.append("events.jsonl", valid_events(5))
    project.configure(events=EVENTS | {"id": "event_id"}, samples=EVERYTHING)
    assert '5 of 5 records fail: at offset 0, the id field "event_id"' in project.fails("run")
    assert project.written("dead") == []
    assert len(project.configure(events=EVENTS).run().rows("sample", "all")) == 5


def test_a_bad_weight_leaves_an_event_out_of_that_sample_only(project):
    weights = [0, -1, float("nan"), float("inf"), None, "heavy", "2.5", 1]
    *events, without_weight = valid_events(9)
    weighted = [event | {"w": weight} for event, weight in zip(events, weights, strict=True)]
    project.append("events.jsonl", [*weighted, without_weight])
    project.configure(events=EVENTS, samples=EVERYTHING | {"weighted": {"size": 10, "weight": "w"}}).run()
    assert [row["id"] for row in project.rows("sample", "weighted")] == ["good6", "good7"]
    assert project.status()["samples"] == {"all": {"offered": 9}, "weighted": {"offered": 2, "bad_weight": 7}}


def test_a_misspelled_field_is_pointed_out(project):
    project.append("events.jsonl", [event | {"country": "NZ"} for event in valid_events(3)])
    project.configure(events=EVENTS, samples={"s": {"size": 1, "by": "contry"}})
    assert 'no event so far has a value for "contry"' in project.ok("run").err


def test_a_field_with_a_quote_in_its_name_is_still_read(project):
    project.append("events.jsonl", [{"id": 1, 'the "kind"': "a"}, {"id": 2, 'the "kind"': "b"}])
    events = {"path": "events.jsonl", "id": "id", "where": {'the "kind"': "b"}}
    project.configure(events=events, samples={"s": {"size": 5}}).run()
    assert [row["id"] for row in project.rows("sample", "s")] == ["2"]
