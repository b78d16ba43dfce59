"""JSON bytes to objects, within the limits of size and nesting."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, filterfalse
from types import NoneType
from typing import Any

import msgspec

from streamsample.core.fields import overlaps_any, top_keys
from streamsample.core.json_columns import Inner, parse_columns
from streamsample.core.values import Record, loads
from streamsample.errors import RecordError

MAX_BYTES = 1_000_000  # leaves room for a row's own fields in Kafka's default message size
MAX_DEPTH = 64
MISSHAPEN = b"\x01misshapen row: "  # what a file's reader gives, with the reason, in place of a row it cannot read

_FORMATS = {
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
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_NOT_OPENERS = bytes(set(range(256)) - set(b"[{\0"))
_TOO_MANY_OPENERS = b"[" * (MAX_DEPTH + 1)
_MAX_INNER_KEYS = 4096
_decode_whole = msgspec.json.Decoder(dict).decode


def is_framed(value: bytes) -> bool:
    """Whether it has a schema registry's prefix."""
    return value[:1] == b"\x00" and len(value) >= 5


def parse(value: bytes) -> tuple[Record, bytes]:
    """One record, whole, and its payload: strict JSON on one line."""
    if len(value) > MAX_BYTES:
        raise RecordError(f"the record is over the limit of {MAX_BYTES:,} bytes")
    if value.startswith(MISSHAPEN):
        raise RecordError(value.removeprefix(MISSHAPEN)[:200].decode(errors="replace"))
    if is_framed(value) and value[5:6] == b"{":
        value = value[5:]
    if value.count(b"{") + value.count(b"[") > MAX_DEPTH:
        brackets = _STRING.sub(b"", value).translate(_AS_SQUARE, _NOT_BRACKETS)
        if any(depth > MAX_DEPTH for depth in accumulate(1 if b == ord("[") else -1 for b in brackets)):
            raise RecordError(f"the record is nested more than {MAX_DEPTH} deep")
    try:
        try:
            record, payload = msgspec.json.decode(value), value.translate(None, b"\r\n")
        except msgspec.ValidationError:  # valid JSON, with a number past the range of a float
            record, payload = loads(value), value.translate(None, b"\r\n")
        except msgspec.DecodeError:
            payload = msgspec.json.encode(loads(value))
            record = loads(payload)
    except ValueError as error:
        kind = next((name for magic, name in _FORMATS.items() if value.startswith(magic)), None)
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise RecordError(f"the record is {kind}, not JSON" if kind else f"broken JSON: {cause}") from None
    if not isinstance(record, dict):
        raise RecordError("the record is not a JSON object")
    return record, payload


def parse_or_empty(value: bytes) -> Record:
    try:
        return parse(value)[0]
    except RecordError:
        return {}


class BatchParser:
    """The fast path: parses a batch with nothing odd in it, building only the fields in use.

    The numbers in an object of `features` become floats, unless they are `categorical` or a field of their own.
    """

    def __init__(
        self, fields: Collection[str] | None, features: Iterable[str] = (), categorical: Iterable[str] = ()
    ) -> None:
        self._keys = None if fields is None else sorted({key for field in fields for key in top_keys(field)})
        self._features = [key for key in dict.fromkeys(features) if key in (fields or ())]
        self._exact = [*categorical, *(field for field in fields or () if field not in self._features or "." in field)]
        self._inner = lru_cache(64)(self._sort_keys)

    def parse(self, values: Sequence[Any]) -> Sequence[Record] | None:
        """None if any value needs a closer look."""
        try:
            joined = b"\0".join(values)
            if (
                b"\n" in joined
                or b"\r" in joined
                or (len(joined) > MAX_BYTES and max(map(len, values)) > MAX_BYTES)
                or _TOO_MANY_OPENERS in joined.translate(_AS_SQUARE, _NOT_OPENERS)
            ):
                return None
            joined.decode()  # the decoder does not check the text that it skips
            if self._keys is None or not values:
                return list(map(_decode_whole, values))
            if inners := self._inners(values[0]):
                keys = tuple(key for key in self._keys if not any(key == inner.key for inner in inners))
                with suppress(ValueError, msgspec.DecodeError):
                    return parse_columns(values, keys, inners)
            return parse_columns(values, tuple(self._keys))
        except (TypeError, ValueError, RecursionError, msgspec.DecodeError):
            return None

    def parse_strict(self, payloads: Sequence[Any]) -> Sequence[Record]:
        """For what has been let in before."""
        return self.parse(payloads) or list(map(loads, payloads))

    def _inners(self, value: bytes) -> tuple[Inner, ...]:
        """As one record has them, since in most streams all do."""
        record = _decode_whole(value) if self._features else {}
        objects = {key: own for key in self._features if isinstance(own := record.get(key), dict)}
        return tuple(
            self._inner(key, tuple((name, type(one) in (int, float, NoneType)) for name, one in own.items()))
            for key, own in objects.items()
            if 0 < len(own) <= _MAX_INNER_KEYS
        )

    def _sort_keys(self, key: str, kinds: tuple[tuple[str, bool], ...]) -> Inner:
        floats = {name: is_number and not self._is_exact(f"{key}.{name}") for name, is_number in kinds}
        return Inner(key, tuple(filter(floats.get, floats)), tuple(filterfalse(floats.get, floats)))

    def _is_exact(self, field: str) -> bool:
        return overlaps_any(field, self._exact)
