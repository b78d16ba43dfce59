"""`SchemaDecoder` against a stand-in registry: schemas that it refuses, and a registry that fails."""

import json

import pytest

from streamsample.config.servers import Registry
from streamsample.errors import RecordError, ServerError, UnavailableError
from streamsample.transport.kafka.registry import SchemaDecoder
from support.schema_registry import avro_event, framed, schema_registry


@pytest.fixture
def registry():
    with schema_registry() as server:
        yield server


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


def test_a_failing_registry_makes_no_dead_letter(registry):
    unframe = SchemaDecoder(Registry.parse(registry.settings))
    registry.outage_status = 503
    with pytest.raises(UnavailableError):
        unframe(avro_event(1))
    registry.outage_status = None
    assert json.loads(unframe(avro_event(1)))["id"] == 1
    with pytest.raises(ServerError, match="status 401"):
        SchemaDecoder(Registry.parse(registry.settings | {"password": "wrong"}))(avro_event(1))
