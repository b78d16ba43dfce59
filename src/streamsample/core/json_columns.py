"""JSON parsed straight into columns, so that few objects outlive the processor's cache."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamsample.core.values import Ints, Record, loads, picked

_VALUE: Any = int | float | str | bool | list[Any] | dict[str, Any] | None  # parses faster than Any
_PAGE_BYTES, _LEAST_PAGE = 50_000, 16


class JsonColumns(Sequence[Record]):
    """Some fields of many objects. An object that is asked for whole is parsed again."""

    def __init__(self, columns: Mapping[str, Any], payloads: Sequence[bytes], key: str | None = None) -> None:
        self.columns = columns  # each a list, an array of floats, or the Columns of an inner object
        self.payloads, self._key = payloads, key

    def __len__(self) -> int:
        return len(self.payloads)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return [self[at] for at in range(len(self))[row]]
        record = loads(self.payloads[row])
        return record if self._key is None else record[self._key]

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))

    def take(self, rows: Ints) -> "JsonColumns":
        kept = {
            key: picked(own, rows) if isinstance(own, list) else own.take(rows) for key, own in self.columns.items()
        }
        return JsonColumns(kept, picked(self.payloads, rows), self._key)


def taken(records: Sequence[Record], rows: Ints) -> Sequence[Record]:
    return records.take(rows) if isinstance(records, JsonColumns) else picked(records, rows)


class Inner(NamedTuple):
    """An object that every record has, with exactly these keys."""

    key: str
    numbers: tuple[str, ...]  # which become floats
    others: tuple[str, ...]


def parse_columns(payloads: Sequence[bytes], keys: tuple[str, ...], inners: tuple[Inner, ...] = ()) -> JsonColumns:
    """Raises msgspec's error if a record does not fit, and ValueError for a key with a quote or the like in it."""
    decode, step = _decoder(keys, inners).decode, max(_LEAST_PAGE, _PAGE_BYTES // (len(payloads[0]) + 1))
    outer, inner = _Gatherer(keys), [_Gatherer(own.others, own.numbers) for own in inners]
    for start in range(0, len(payloads), step):
        outer.add(rows := list(map(decode, payloads[start : start + step])))
        for place, gatherer in enumerate(inner, len(keys)):
            gatherer.add(list(map(_getter(place), rows)))
    nested = {own.key: JsonColumns(one.columns(), payloads, own.key) for own, one in zip(inners, inner, strict=True)}
    return JsonColumns(outer.columns() | nested, payloads)


class _Gatherer:
    """For structs that have the listed keys first, then the numbers."""

    def __init__(self, listed: Sequence[str], numbers: Sequence[str] = ()) -> None:
        self._lists: dict[str, list[Any]] = {key: [] for key in listed}
        self._numbers, self._pages = numbers, [np.empty((0, len(numbers)))]

    def add(self, rows: list[Any]) -> None:
        for place, column in enumerate(self._lists.values()):
            column += map(_getter(place), rows)
        if width := len(self._numbers):
            cells = map(itemgetter(slice(-width, None)), map(msgspec.structs.astuple, rows))
            self._pages.append(np.fromiter(chain.from_iterable(cells), float, len(rows) * width).reshape(-1, width))

    def columns(self) -> dict[str, Any]:
        return self._lists | dict(zip(self._numbers, np.concatenate(self._pages).T, strict=True))


@lru_cache(maxsize=64)
def _decoder(keys: tuple[str, ...], inners: tuple[Inner, ...]) -> "msgspec.json.Decoder[Any]":
    fields: dict[str, tuple[Any, ...]] = dict.fromkeys(keys, (_VALUE, None))
    for inner in inners:
        typed = dict.fromkeys(inner.others, (_VALUE,)) | dict.fromkeys(inner.numbers, (float | None,))
        fields[inner.key] = (_struct(typed, forbid_unknown_fields=True),)
    return msgspec.json.Decoder(_struct(fields))


def _struct(fields: Mapping[str, tuple[Any, ...]], **options: Any) -> Any:
    names = {f"_{place}": key for place, key in enumerate(fields)}
    typed: list[Any] = [(name, *fields[key]) for name, key in names.items()]
    return msgspec.defstruct("Row", typed, rename=names, kw_only=True, gc=False, **options)


def _getter(place: int) -> "attrgetter[Any]":
    return attrgetter(f"_{place}")
