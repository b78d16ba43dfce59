"""Turns records in a schema registry's wire format into JSON.

Such a record is a zero byte, a four-byte schema id, and then Avro or JSON.
"""

import io
import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import fastavro
import msgspec
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from streamsample.config.servers import Registry, secret_text
from streamsample.errors import RecordError, ServerError, UnavailableError

Reader = Callable[[bytes], bytes]  # turns the body of a record with one schema into JSON

_RETRY_FAILED_SCHEMA_S = 60
_MAX_FAILED_SCHEMAS = 10_000
_encode_json = msgspec.json.Encoder(decimal_format="number").encode


class SchemaDecoder:
    """A function from a framed record to its JSON. It fetches each schema once.

    A bad record or schema raises RecordError, which makes a dead letter. A registry that is down raises
    UnavailableError, so the worker waits and no record fails.
    """

    def __init__(self, settings: Registry) -> None:
        options = {
            "url": settings.url.get_secret_value(),
            "timeout": 10,
            "max.retries": 0,
            "basic.auth.user.info": settings.username and f"{settings.username}:{secret_text(settings.password) or ''}",
            "ssl.ca.location": settings.ca_file,
            "ssl.certificate.location": settings.cert_file,
            "ssl.key.location": settings.key_file,
        }
        self._client = SchemaRegistryClient({name: value for name, value in options.items() if value is not None})
        # Both are keyed by a record's five-byte prefix.
        self._readers: dict[bytes, Reader] = {}
        self._failures: dict[bytes, tuple[float, str]] = {}  # when to ask again, and why the schema cannot be used

    def __call__(self, value: bytes) -> bytes:
        prefix = value[:5]
        reader = self._readers.get(prefix) or self._add_reader(prefix)
        return reader(value[5:])

    def _add_reader(self, prefix: bytes) -> Reader:
        """Makes and caches a schema's reader. A failure is cached too, for a minute, to spare the registry."""
        retry_at, reason = self._failures.get(prefix, (0.0, ""))
        if time.monotonic() > retry_at:
            schema_id = int.from_bytes(prefix[1:])
            try:
                return self._readers.setdefault(prefix, self._make_reader(schema_id))
            except RecordError as error:
                if len(self._failures) > _MAX_FAILED_SCHEMAS:
                    self._failures.clear()
                reason = f"schema {schema_id} {error}"
                self._failures[prefix] = (time.monotonic() + _RETRY_FAILED_SCHEMA_S, reason)
        raise RecordError(reason)

    def _make_reader(self, schema_id: int) -> Reader:
        """Fetches a schema and returns its reader. A RecordError's message completes the sentence "schema ID ..."."""
        schema = _call_registry(self._client.get_schema, schema_id)
        if schema.schema_type == "JSON":
            return bytes  # the body is JSON already
        if schema.schema_type not in (None, "AVRO"):
            raise RecordError(f"is {schema.schema_type}; Avro and JSON can be read")
        named_types: dict[str, Any] = {}
        try:
            avro_schema = self._parse_avro_schema(schema, named_types)
            _check_bounded(avro_schema, named_types)
        except (ValueError, fastavro.schema.SchemaParseException) as error:
            raise RecordError(f"is not valid Avro: {error}") from None

        def read(body: bytes) -> bytes:
            with suppress(Exception):  # fastavro raises many kinds, and their messages may quote a dropped field
                return _encode_json(fastavro.schemaless_reader(io.BytesIO(body), avro_schema, None))
            raise RecordError(f"the record does not fit its Avro schema, {schema_id}")

        return read

    def _parse_avro_schema(self, schema: Any, named_types: dict[str, Any]) -> Any:
        """Parses a schema, after fetching those that it refers to. Their types are added to `named_types`."""
        for reference in schema.references or ():
            if reference.name not in named_types:
                version = _call_registry(self._client.get_version, reference.subject, reference.version)
                self._parse_avro_schema(version.schema, named_types)
        return fastavro.parse_schema(json.loads(schema.schema_str), named_types)


def _call_registry(method: Callable[..., Any], *args: Any) -> Any:
    """Calls a method of the registry's client, and turns its errors into streamsample's."""
    try:
        return method(*args)
    except SchemaRegistryError as error:
        if error.http_status_code == 404:
            raise RecordError("is not in the registry") from None
        kind = ServerError if error.http_status_code in (401, 403) else UnavailableError
        raise kind(f"the schema registry answers with HTTP status {error.http_status_code}") from None
    except Exception as error:  # of whichever HTTP library the client uses
        raise UnavailableError(f"the schema registry cannot be reached: {type(error).__name__}") from None


def _check_bounded(schema: Any, named_types: dict[str, Any], enclosing_records: tuple[str, ...] = ()) -> bool:
    """Raises RecordError for an Avro type that lets a small input decode to a value of any depth or length.

    Those are recursive records, and arrays whose items take no bytes. To find the latter, it returns whether every
    value of this type takes at least one byte.
    """
    if isinstance(schema, list):  # a union, whose branch number takes a byte
        for branch in schema:
            _check_bounded(branch, named_types, enclosing_records)
        return True
    if isinstance(schema, str):
        schema = named_types.get(schema, {"type": schema})
    if schema["type"] == "record":
        if schema["name"] in enclosing_records:
            raise RecordError("is recursive, so its records have no limit of depth")
        enclosing_records = (*enclosing_records, schema["name"])
        # A list and not a generator, so that every field is checked.
        takes_bytes = [_check_bounded(field["type"], named_types, enclosing_records) for field in schema["fields"]]
        return any(takes_bytes)
    if schema["type"] == "array" and not _check_bounded(schema["items"], named_types, enclosing_records):
        raise RecordError("has a list of empty values, so its records have no limit of length")
    if schema["type"] == "map":
        _check_bounded(schema["values"], named_types, enclosing_records)
    return bool(schema["type"] != "null" and schema.get("size") != 0)
