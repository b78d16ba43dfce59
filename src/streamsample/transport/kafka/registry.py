"""Records behind a schema registry's prefix: a zero byte and a schema's id."""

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

from streamsample.config.servers import Registry, revealed
from streamsample.errors import RecordError, ServerError, UnavailableError

_ASK_AGAIN_S = 60
_MAX_SCHEMAS = 10_000
_encode = msgspec.json.Encoder(decimal_format="number").encode


class SchemaDecoder:
    """Gives the JSON for a framed record. A registry that is down pauses the worker; it fails no record."""

    def __init__(self, settings: Registry) -> None:
        options = {
            "url": settings.url.get_secret_value(),
            "timeout": 10,
            "max.retries": 0,
            "basic.auth.user.info": settings.username and f"{settings.username}:{revealed(settings.password) or ''}",
            "ssl.ca.location": settings.ca_file,
            "ssl.certificate.location": settings.cert_file,
            "ssl.key.location": settings.key_file,
        }
        self._client = SchemaRegistryClient({name: value for name, value in options.items() if value is not None})
        self._readers: dict[bytes, Callable[[bytes], bytes]] = {}
        self._refusals: dict[bytes, tuple[float, str]] = {}

    def __call__(self, value: bytes) -> bytes:
        prefix = value[:5]
        return (self._readers.get(prefix) or self._reader(prefix))(value[5:])

    def _reader(self, prefix: bytes) -> Callable[[bytes], bytes]:
        until, reason = self._refusals.get(prefix, (0.0, ""))
        if time.monotonic() > until:
            try:
                return self._readers.setdefault(prefix, self._fetch(int.from_bytes(prefix[1:])))
            except RecordError as error:
                if len(self._refusals) > _MAX_SCHEMAS:
                    self._refusals.clear()
                reason = f"schema {int.from_bytes(prefix[1:])} {error}"
                self._refusals[prefix] = time.monotonic() + _ASK_AGAIN_S, reason
        raise RecordError(reason)

    def _fetch(self, schema_id: int) -> Callable[[bytes], bytes]:
        schema = self._ask(lambda: self._client.get_schema(schema_id))
        if schema.schema_type == "JSON":
            return bytes
        if schema.schema_type not in (None, "AVRO"):
            raise RecordError(f"is {schema.schema_type}; Avro and JSON can be read")
        named: dict[str, Any] = {}
        try:
            _takes_bytes(parsed := self._parse(schema, named), named)
        except (ValueError, fastavro.schema.SchemaParseException) as error:
            raise RecordError(f"is not valid Avro: {error}") from None

        def read(body: bytes) -> bytes:
            with suppress(Exception):  # fastavro raises many kinds, and their messages may quote a dropped field
                return _encode(fastavro.schemaless_reader(io.BytesIO(body), parsed, None))
            raise RecordError(f"the record does not fit its Avro schema, {schema_id}")

        return read

    def _parse(self, schema: Any, named: dict[str, Any]) -> Any:
        for ref in schema.references or ():
            if ref.name not in named:
                self._parse(self._ask(lambda r=ref: self._client.get_version(r.subject, r.version)).schema, named)
        return fastavro.parse_schema(json.loads(schema.schema_str), named)

    def _ask(self, request: Callable[..., Any]) -> Any:
        try:
            return request()
        except SchemaRegistryError as error:
            if error.http_status_code == 404:
                raise RecordError("is not in the registry") from None
            kind = ServerError if error.http_status_code in (401, 403) else UnavailableError
            raise kind(f"the schema registry answers with HTTP status {error.http_status_code}") from None
        except Exception as error:  # whichever HTTP library the client uses
            raise UnavailableError(f"the schema registry cannot be reached: {type(error).__name__}") from None


def _takes_bytes(schema: Any, named: dict[str, Any], within: tuple[str, ...] = ()) -> bool:
    """Whether every value of the type takes up input. Refuses a type that lets a few bytes stand for a record of any
    depth or length."""
    if isinstance(schema, list):
        for branch in schema:
            _takes_bytes(branch, named, within)
        return True
    schema = named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
    if schema["type"] == "record":
        if schema["name"] in within:
            raise RecordError("is recursive, so its records have no limit of depth")
        return sum(_takes_bytes(field["type"], named, (*within, schema["name"])) for field in schema["fields"]) > 0
    if schema["type"] == "array" and not _takes_bytes(schema["items"], named, within):
        raise RecordError("has a list of empty values, so its records have no limit of length")
    if schema["type"] == "map":
        _takes_bytes(schema["values"], named, within)
    return bool(schema["type"] != "null" and schema.get("size") != 0)
