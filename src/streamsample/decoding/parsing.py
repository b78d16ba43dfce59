"""Parses JSON within the limits on size and nesting: `BatchParser` a whole batch quickly, `parse` one record."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from types import NoneType
from typing import Any

import msgspec

from streamsample.core.fields import overlaps_any, top_keys
from streamsample.core.json_columns import NestedObject, parse_columns
from streamsample.core.values import Record, loads
from streamsample.errors import RecordError

MAX_BYTES = 1_000_000  # leaves room for a row's own fields in Kafka's default message size
MAX_DEPTH = 64
# In place of a row that it cannot read, a file's reader gives this prefix and the reason, which makes a dead letter.
MISSHAPEN = b"\x01misshapen row: "

# The first bytes of formats that are sent in place of JSON by mistake, so that the error can name them.
_OTHER_FORMATS = {
    b"\x00": "Avro or Protobuf behind a schema registry's prefix (see [registry])",
    b"Obj\x01": "an Avro container",
    b"\xc3\x01": "Avro",
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
    b"<": "XML",
    b"\xff\xfe": "UTF-16",
}
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
# Arguments of `bytes.translate`, which reduces JSON to its brackets without a loop in Python.
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ALL_BUT_OPENERS = bytes(set(range(256)) - set(b"[{\0"))  # the zero byte separates the records of a batch
_TOO_MANY_OPENERS = b"[" * (MAX_DEPTH + 1)
_MAX_NESTED_KEYS = 4096
_decode_object = msgspec.json.Decoder(dict).decode


def is_framed(value: bytes) -> bool:
    """Returns whether a record starts with a schema registry's prefix: a zero byte and a four-byte schema id."""
    return value[:1] == b"\x00" and len(value) >= 5


def parse(value: bytes) -> tuple[Record, bytes]:
    """Parses one whole record. Returns it with its payload, which is strict JSON on one line.

    Raises a RecordError that says what is wrong, for use as a dead letter's reason.
    """
    if len(value) > MAX_BYTES:
        raise RecordError(f"the record is over the limit of {MAX_BYTES:,} bytes")
    if value.startswith(MISSHAPEN):
        raise RecordError(value.removeprefix(MISSHAPEN)[:200].decode(errors="replace"))
    if is_framed(value) and value[5:6] == b"{":  # JSON behind the prefix can be read without the registry
        value = value[5:]
    if value.count(b"{") + value.count(b"[") > MAX_DEPTH and _is_too_deep(value):
        raise RecordError(f"the record is nested more than {MAX_DEPTH} deep")
    try:
        try:
            record = msgspec.json.decode(value)
            payload = value.translate(None, b"\r\n")
        except msgspec.ValidationError:  # valid JSON, with a number past the range of a float
            record = loads(value)
            payload = value.translate(None, b"\r\n")
        except msgspec.DecodeError:  # perhaps only for a NaN or an Infinity, which encoding turns into null
            payload = msgspec.json.encode(loads(value))
            record = loads(payload)
    except ValueError as error:
        raise RecordError(_why_not_json(value, error)) from None
    if not isinstance(record, dict):
        raise RecordError("the record is not a JSON object")
    return record, payload


def parse_or_empty(value: bytes) -> Record:
    """Parses one whole record, and returns an empty one if that fails."""
    try:
        return parse(value)[0]
    except RecordError:
        return {}


def _is_too_deep(value: bytes) -> bool:
    brackets = _JSON_STRING.sub(b"", value).translate(_BRACES_AS_BRACKETS, _ALL_BUT_BRACKETS)
    depths = accumulate(1 if bracket == ord("[") else -1 for bracket in brackets)
    return any(depth > MAX_DEPTH for depth in depths)


def _why_not_json(value: bytes, error: ValueError) -> str:
    for first_bytes, format_name in _OTHER_FORMATS.items():
        if value.startswith(first_bytes):
            return f"the record is {format_name}, not JSON"
    if isinstance(error, UnicodeError):
        return "broken JSON: it is not UTF-8"
    return f"broken JSON: {error}"


class BatchParser:
    """The fast path: parses a batch in which every record is ordinary, and builds only the fields in use.

    Args:
        fields: The fields to parse into columns. With None, each record is parsed whole, into a dict.
        features: The model's features. If one is an object, its numbers are parsed straight into arrays of floats.
        categorical: Features whose numbers are codes. A float could round them, so they are kept exact, as is any
            feature that is also named as a field of its own.
    """

    def __init__(
        self, fields: Collection[str] | None, features: Iterable[str] = (), categorical: Iterable[str] = ()
    ) -> None:
        named_fields = fields or ()
        self._keys = None if fields is None else sorted({key for field in fields for key in top_keys(field)})
        self._features = [feature for feature in dict.fromkeys(features) if feature in named_fields]
        self._exact_fields = list(categorical)
        self._exact_fields += [field for field in named_fields if field not in self._features or "." in field]
        self._cached_shape = lru_cache(64)(self._shape)

    def parse(self, values: Sequence[Any]) -> Sequence[Record] | None:
        """Returns the parsed records, or None if any of them is unusual, and they must be parsed one by one."""
        try:
            if _needs_checks_per_record(values):
                return None
            if self._keys is None or not values:
                return list(map(_decode_object, values))
            shapes = self._feature_shapes(values[0])
            if shapes:
                nested_keys = {shape.key for shape in shapes}
                other_keys = tuple(key for key in self._keys if key not in nested_keys)
                with suppress(ValueError, msgspec.DecodeError):  # some record has another shape than the first
                    return parse_columns(values, other_keys, shapes)
            return parse_columns(values, tuple(self._keys))
        except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
            return None

    def parse_accepted(self, payloads: Sequence[Any]) -> Sequence[Record]:
        """Parses payloads that a decoder has already accepted, and that are therefore known to be valid."""
        return self.parse(payloads) or list(map(loads, payloads))

    def _feature_shapes(self, value: bytes) -> tuple[NestedObject, ...]:
        """Returns the shapes of one record's feature objects. In most streams, all records have the same."""
        if not self._features:
            return ()
        record = _decode_object(value)
        shapes = []
        for key in self._features:
            nested = record.get(key)
            if isinstance(nested, dict) and 0 < len(nested) <= _MAX_NESTED_KEYS:
                members = tuple((name, type(member) in (int, float, NoneType)) for name, member in nested.items())
                shapes.append(self._cached_shape(key, members))
        return tuple(shapes)

    def _shape(self, key: str, members: tuple[tuple[str, bool], ...]) -> NestedObject:
        """Decides which members of an object become floats, given the name of each and whether it is a number."""
        float_keys = []
        other_keys = []
        for name, is_number in members:
            if is_number and not overlaps_any(f"{key}.{name}", self._exact_fields):
                float_keys.append(name)
            else:
                other_keys.append(name)
        return NestedObject(key, tuple(float_keys), tuple(other_keys))


def _needs_checks_per_record(values: Sequence[bytes]) -> bool:
    """Returns whether any record has a line break, is too large, or has enough brackets to be nested too deeply.

    Raises TypeError if there is a tombstone, and UnicodeDecodeError if a record is not UTF-8.
    """
    joined = b"\0".join(values)
    if b"\n" in joined or b"\r" in joined:
        return True
    if len(joined) > MAX_BYTES and max(map(len, values)) > MAX_BYTES:
        return True
    if _TOO_MANY_OPENERS in joined.translate(_BRACES_AS_BRACKETS, _ALL_BUT_OPENERS):
        return True
    joined.decode()  # msgspec does not validate the strings that it skips
    return False
