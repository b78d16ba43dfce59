"""Avro and JSON behind a schema registry. The registry is a stand-in that speaks its REST API."""

import base64
import io
import json
import threading
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro
import pytest

from streamsample.config.servers import Registry
from streamsample.errors import RecordError, ServerError, UnavailableError
from streamsample.transport.kafka.registry import SchemaDecoder
from support.project import T0


def record(name, **types):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in types.items()]}


USER = record("User", email="string", plan=["null", "string"])
EVENT = record(
    "Event",
    id="long",
    ts={"type": "long", "logicalType": "timestamp-millis"},
    amount={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    user="User",
)
PAGES = {
    "/schemas/ids/1": {"schema": json.dumps(EVENT), "references": [{"name": "User", "subject": "user", "version": 1}]},
    "/subjects/user/versions/1": {"schema": json.dumps(USER), "subject": "user", "version": 1, "id": 9},
    "/schemas/ids/2": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/3": {"schema": "message M {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/4": {"schema": json.dumps(record("Node", next=["null", "Node"]))},
    "/schemas/ids/5": {"schema": json.dumps(record("Nulls", all={"type": "array", "items": "null"}))},
    "/schemas/ids/6": {"schema": json.dumps(record("Numbers", all={"type": "array", "items": "long"}))},
}


@pytest.fixture
def registry():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            page = server.pages.get(self.path.partition("?")[0])
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"reader:secret").decode()
            code = server.outage or (401 if not is_known else 200 if page else 404)
            self.send_response(code)
            self.end_headers()
            self.wfile.write(json.dumps(page if code == 200 else {"error_code": code, "message": "no"}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pages, server.outage = dict(PAGES), None
        server.settings = {"url": f"http://127.0.0.1:{server.server_port}", "username": "reader", "password": "secret"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def framed(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def avro(event_id, schema_id=1):
    schema, body = record("Event", **{f["name"]: f["type"] for f in EVENT["fields"]} | {"user": USER}), io.BytesIO()
    user = {"email": "private@example.com", "plan": "paid"}
    datum = {"id": event_id, "ts": datetime.fromtimestamp(T0, UTC), "amount": Decimal("12.50"), "user": user}
    fastavro.schemaless_writer(body, schema, datum)
    return framed(schema_id, body.getvalue())


def test_avro_and_json_on_one_topic(project, topics, registry):
    looks_like_json = avro(-62)
    assert looks_like_json[5:6] == b"{"
    as_json = framed(2, json.dumps({"id": 2, "ts": T0}).encode())
    topics.send(topic := topics.create(), [looks_like_json, as_json, {"id": 3, "ts": T0}, avro(4)[:-9]])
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
    topics.send(topic := topics.create(), [avro(1), avro(2, schema_id=77)])
    events = {"topic": topic, "id": "id", "time": "ts"}
    project.configure(
        kafka={"bootstrap": topics.bootstrap}, registry=registry.settings, events=events, samples={"all": {"size": 9}}
    )
    assert project.run().rows("dead")[0]["reason"] == "schema 77 is not in the registry"
    registry.pages["/schemas/ids/77"] = PAGES["/schemas/ids/1"]
    project.ok("dead", "--replay")
    assert [row["id"] for row in project.rows("sample", "all")] == ["1", "2"]


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (framed(3, b"\0"), "is PROTOBUF"),
        (framed(4, b"\x02" * 900_000), "is recursive"),
        (framed(5, b"\xfe" + b"\xff" * 7 + b"\x7f"), "no limit of length"),
        (framed(6, b"\xfe" + b"\xff" * 7 + b"\x7f"), "does not fit"),
    ],
    ids=["protobuf", "endless depth", "endless nulls", "a false length"],
)
def test_what_cannot_be_read_safely_is_refused(registry, value, reason):
    with pytest.raises(RecordError, match=reason):
        SchemaDecoder(Registry.parse(registry.settings))(value)


def test_a_registry_in_trouble_fails_no_record(registry):
    unframe, registry.outage = SchemaDecoder(Registry.parse(registry.settings)), 503
    with pytest.raises(UnavailableError):
        unframe(avro(1))
    registry.outage = None
    assert json.loads(unframe(avro(1)))["id"] == 1
    with pytest.raises(ServerError, match="status 401"):
        SchemaDecoder(Registry.parse(registry.settings | {"password": "wrong"}))(avro(1))
