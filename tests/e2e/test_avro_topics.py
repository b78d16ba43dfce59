"""Topics whose records are Avro or JSON behind a schema registry."""

import json

import pytest

from support.project import T0
from support.schema_registry import RESPONSES, avro_event, framed, schema_registry


@pytest.fixture
def registry():
    with schema_registry() as server:
        yield server


def test_avro_and_json_may_share_a_topic(project, topics, registry):
    looks_like_json = avro_event(-62)
    assert looks_like_json[5:6] == b"{"
    as_json = framed(2, json.dumps({"id": 2, "ts": T0}).encode())
    topic = topics.create()
    topics.send(topic, [looks_like_json, as_json, {"id": 3, "ts": T0}, avro_event(4)[:-9]])
    events = {"topic": topic, "id": "id", "time": "ts", "drop": ["user.email"]}
    project.configure(
        kafka={"bootstrap": topics.bootstrap}, registry=registry.settings, events=events, samples={"all": {"size": 9}}
    )

    rows = project.run().rows("sample", "all")
    assert [row["id"] for row in rows] == ["-62", "2", "3"]
    assert rows[0]["event"] == {"id": -62, "ts": "2023-11-15T00:00:00Z", "amount": 12.5, "user": {"plan": "paid"}}
    [letter] = project.rows("dead")
    assert (letter["reason"], letter["record"]) == ("the record does not fit its Avro schema, 1", None)


def test_a_record_whose_schema_comes_later_can_be_replayed(project, topics, registry):
    topic = topics.create()
    topics.send(topic, [avro_event(1), avro_event(2, schema_id=77)])
    events = {"topic": topic, "id": "id", "time": "ts"}
    project.configure(
        kafka={"bootstrap": topics.bootstrap}, registry=registry.settings, events=events, samples={"all": {"size": 9}}
    )
    assert project.run().rows("dead")[0]["reason"] == "schema 77 is not in the registry"
    registry.responses["/schemas/ids/77"] = RESPONSES["/schemas/ids/1"]
    project.ok("dead", "--replay")
    assert [row["id"] for row in project.rows("sample", "all")] == ["1", "2"]
