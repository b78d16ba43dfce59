"""Each record is read one way however it is spelled, or becomes a dead letter; none goes unseen."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamsample.core import times
from streamsample.core.labels import LabelReader
from streamsample.errors import RecordError
from support.project import T0

EVENTS = {"path": "events.jsonl", "id": "id", "time": "ts"}
EVERYTHING = {"all": {"size": 10_000}}
NOON = 1_709_640_000 * 10**6  # 2024-03-05T12:00:00Z


def good(count):
    return [{"id": f"good{n}", "ts": T0 + n} for n in range(count)]


@pytest.mark.parametrize(
    "value",
    [
        *(1_709_640_000 * scale for scale in (1, 1.0, 10**3, 10**6, 10**9, 1e9)),
        *("1709640000", "1709640000.0", "1709640000000", "1709640000000000000", " 1709640000 "),
        *("2024-03-05T12:00:00Z", "2024-03-05T12:00", "2024-03-05 12:00:00.000000000", "2024-03-05T14:00+02:00"),
        *("2024/03/05 12:00", "5 Mar 2024 12:00", "March 5, 2024 12:00 PM", "05.03.2024 12:00"),
        *("2024-03-05 12:00:00 UTC", "Tue, 05 Mar 2024 07:00:00 -0500"),
    ],
)
def test_spellings_of_one_instant(value):
    assert times.instant(value) == NOON


@pytest.mark.parametrize("value", ["2024-03-05", "20240305", 20240305])
def test_a_bare_date_is_midnight_utc(value):
    assert times.instant(value) == NOON - 12 * times.HOUR


@pytest.mark.parametrize(
    "value",
    [0, -5, 12345, 1e30, True, [], "soon", "12:30", "March", "0001-01-01", "1970-01-01", "2024-03-05 12:00 EST"],
)
def test_what_is_not_a_time(value):
    with pytest.raises(RecordError, match="is not a"):
        times.instant(value)


def test_an_ambiguous_date_is_never_guessed():
    with pytest.raises(RecordError, match="time_format"):
        times.instant("05/03/2024 12:00")
    assert times.instant("05/03/2024 12:00", "%d/%m/%Y %H:%M") == NOON


@given(st.lists(st.integers(10**8, 10**11), min_size=1), st.sampled_from([1, 1.0001, 10**3, 10**6, 10**9]))
def test_the_fast_path_for_epochs_agrees_with_the_slow_one(seconds, scale):
    values = [value * scale for value in seconds]
    if (quick := times.epoch_column(values)) is not None:
        assert quick.tolist() == list(map(times.instant, values))


@given(st.integers(-(2 * 10**15), 4 * 10**15))
def test_times_are_written_so_that_they_read_back(moment):
    assert times.from_iso(times.iso(moment)) == moment


def test_spellings_of_one_label():
    assert {LabelReader([False, True])(value) for value in (1, 1.0, True, "true", "True", " TRUE", "1", "yes")} == {
        True
    }
    assert [LabelReader(["ham", "Spam", 3])(value) for value in ("HAM", "spam", "3.0")] == ["ham", "Spam", 3]
    with pytest.raises(RecordError, match="not one of the classes false, true"):
        LabelReader([False, True])(2)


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
    project.append("events.jsonl", [*good(2), record, *good(4)[2:]])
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


def test_ids_are_one_however_typed_and_otherwise_opaque(project):
    ids = [603, 2**70, "007", "7", "1e5", 'a"b\\c', "x:y|z {}", "\x00\n", "日本語"]
    project.append("events.jsonl", [{"id": one, "ts": T0} for one in ids])
    project.append("labels.jsonl", [{"id": one, "ts": T0} for one in ["603", 603.0, *map(str, ids[1:])]])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1h"}
    project.configure(
        3, events=EVENTS, samples=EVERYTHING, tasks={"t": {"classes": [0, 1], "feedback": feedback}}
    ).run()
    assert set(project.outcomes("t")) == {row["id"] for row in project.rows("sample", "all")} == set(map(str, ids))
    assert project.status()["tasks"]["t"]["join"]["labels"] == {"matched": len(ids) + 1}


def test_ids_of_several_fields_cannot_collide(project):
    project.append("events.jsonl", [{"a": "x|y", "b": "z"}, {"a": "x", "b": "y|z"}])
    project.configure(events={"path": "events.jsonl", "id": ["a", "b"]}, samples=EVERYTHING).run()
    assert [row["id"] for row in project.rows("sample", "all")] == ["x\\|y|z", "x|y\\|z"]


def test_a_key_as_it_stands_comes_before_a_dotted_path(project):
    events = [{"a.b": "key", "a": {"b": "path"}}, {"a": {"b": "path"}}, {"a": 1}]
    project.append("events.jsonl", events)
    project.configure(events={"path": "events.jsonl"}, samples={"s": {"size": 5, "by": "a.b"}}).run()
    assert [row["stratum"] for row in project.rows("sample", "s")] == ["key", "path", None]


def test_dropped_fields_reach_neither_redis_nor_any_output(project):
    user = {"email": "secret@example.com", "plan": "paid"}
    events = [e | {"user": user, "user.email": "secret", "cart": [{"note": "secret"}]} for e in good(9)]
    project.append("events.jsonl", [*events, {"user": user}, b'{"user": {"email": "secret@example.com"'])
    project.append("labels.jsonl", [{"id": "good1", "ts": T0 + 5}, {"id": "none", "ts": T0 - 9999, "user": user}])
    feedback = {"path": "labels.jsonl", "id": "id", "time": "ts", "window": "1s"}
    project.configure(
        events=EVENTS | {"drop": ["user.email", "cart.note"], "features": "user"},
        samples=EVERYTHING | {"trace": {"rate": 1}},
        tasks={"t": {"classes": [0, 1], "feedback": feedback, "queue": {"budget": "99/day"}}},
    )
    seen = [project.ok("run").err, project.ok("sample", "all").out, project.ok("status", "--json").out]
    seen += [path.read_text() for path in project.folder.glob(".streamsample/output/*/*.jsonl")]

    assert not any("secret" in text for text in seen)
    assert [letter["record"] for letter in project.written("dead")] == ['{"user":{"plan":"paid"}}', None]
    assert project.written("unmatched")[0]["record"]["user"] == {"plan": "paid"}


def test_where_and_explode(project):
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


def test_a_file_that_nearly_all_fails_is_refused_whole_and_can_be_read_once_mended(project):
    project.append("events.jsonl", good(5))
    project.configure(events=EVENTS | {"id": "event_id"}, samples=EVERYTHING)
    assert '5 of 5 records fail: at offset 0, the id field "event_id"' in project.fails("run")
    assert project.written("dead") == []
    assert len(project.configure(events=EVENTS).run().rows("sample", "all")) == 5


def test_a_bad_weight_leaves_an_event_out_of_that_sample_only(project):
    weights = [0, -1, float("nan"), float("inf"), None, "heavy", "2.5", 1]
    project.append("events.jsonl", [event | {"w": w} for event, w in zip(good(8), weights, strict=True)] + good(9)[8:])
    project.configure(events=EVENTS, samples=EVERYTHING | {"weighted": {"size": 10, "weight": "w"}}).run()
    assert [row["id"] for row in project.rows("sample", "weighted")] == ["good6", "good7"]
    assert project.status()["samples"] == {"all": {"offered": 9}, "weighted": {"offered": 2, "bad_weight": 7}}


def test_a_misspelled_field_is_pointed_out(project):
    project.append("events.jsonl", [event | {"country": "NZ"} for event in good(3)])
    project.configure(events=EVENTS, samples={"s": {"size": 1, "by": "contry"}})
    assert 'no event so far has a value for "contry"' in project.ok("run").err
