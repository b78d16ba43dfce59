"""A stand-in for a schema registry that speaks its REST API, and records in its wire format."""

import base64
import io
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fastavro

from support.project import T0


def avro_record(name, **types):
    """Returns the schema of an Avro record with these fields."""
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in types.items()]}


USER = avro_record("User", email="string", plan=["null", "string"])
EVENT = avro_record(
    "Event",
    id="long",
    ts={"type": "long", "logicalType": "timestamp-millis"},
    amount={"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2},
    user="User",
)
RESPONSES = {
    "/schemas/ids/1": {"schema": json.dumps(EVENT), "references": [{"name": "User", "subject": "user", "version": 1}]},
    "/subjects/user/versions/1": {"schema": json.dumps(USER), "subject": "user", "version": 1, "id": 9},
    "/schemas/ids/2": {"schema": "{}", "schemaType": "JSON"},
    "/schemas/ids/3": {"schema": "message M {}", "schemaType": "PROTOBUF"},
    "/schemas/ids/4": {"schema": json.dumps(avro_record("Node", next=["null", "Node"]))},
    "/schemas/ids/5": {"schema": json.dumps(avro_record("Nulls", all={"type": "array", "items": "null"}))},
    "/schemas/ids/6": {"schema": json.dumps(avro_record("Numbers", all={"type": "array", "items": "long"}))},
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.server.responses.get(self.path.partition("?")[0])
        if self.server.outage_status:
            status = self.server.outage_status
        elif self.headers["Authorization"] != "Basic " + base64.b64encode(b"reader:secret").decode():
            status = 401
        else:
            status = 200 if body else 404
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body if status == 200 else {"error_code": status, "message": "no"}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def schema_registry():
    """Yields a running server, whose `settings` are the `[registry]` section that reaches it.

    A test may add to its `responses`, or set `outage_status` to have every request fail with that HTTP status.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.responses = dict(RESPONSES)
        server.outage_status = None
        server.settings = {"url": f"http://127.0.0.1:{server.server_port}", "username": "reader", "password": "secret"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def framed(schema_id, body):
    """Returns the body behind the registry's prefix."""
    return b"\0" + schema_id.to_bytes(4) + body


def avro_event(event_id, schema_id=1):
    """Returns a framed record of the schema EVENT."""
    field_types = {field["name"]: field["type"] for field in EVENT["fields"]}
    schema = avro_record("Event", **field_types | {"user": USER})
    user = {"email": "private@example.com", "plan": "paid"}
    event = {"id": event_id, "ts": datetime.fromtimestamp(T0, UTC), "amount": Decimal("12.50"), "user": user}
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, event)
    return framed(schema_id, body.getvalue())
