"""Records parsed into structs, which cost half of what dicts do to build, read and free."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

import msgspec
from msgspec import Struct

from streamsample.records.values import Ints, Record, picked

Layout = tuple[tuple[str, tuple[str, ...]], ...]  # each key, with the keys of the object that it holds, if any
_VALUE: Any = int | float | str | bool | list[Any] | dict[str, Any] | None  # parses faster than Any


class Shaped(Sequence[Record]):
    """Objects of one struct type. Read one by one, they are dicts again, without the keys that are null."""

    def __init__(self, kind: type[Struct], rows: Sequence[Struct]) -> None:
        self._kind, self._rows = kind, rows
        self.keys = kind.__struct_encode_fields__

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, row: int) -> Record:  # type: ignore[override]
        return msgspec.to_builtins(self._rows[row])  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Record]:
        return map(msgspec.to_builtins, self._rows)

    def take(self, rows: Ints) -> "Shaped":
        return Shaped(self._kind, picked(self._rows, rows))

    def under(self, key: str) -> Sequence[Any]:
        if key not in self.keys:
            return [None] * len(self)
        values = list(map(attrgetter(_attribute(self.keys.index(key))), self._rows))
        return Shaped(type(values[0]), values) if values and isinstance(values[0], Struct) else values

    def cells(self) -> list[Any]:
        """A value per key for each row, end to end."""
        return list(chain.from_iterable(map(msgspec.structs.astuple, self._rows)))


def parse_shaped(layout: Layout, values: Sequence[bytes]) -> Shaped:
    kind, decode = _shape(layout)
    return Shaped(kind, list(map(decode, values)))


@lru_cache(maxsize=64)
def _shape(layout: Layout) -> tuple[type[Struct], Callable[[bytes], Struct]]:
    """Skips other keys at the top. An inner object must be there, with exactly its keys."""
    inner = {key: _struct(dict.fromkeys(keys, (_VALUE,)), forbid_unknown_fields=True) for key, keys in layout if keys}
    outer = {key: (inner[key],) if keys else (_VALUE, None) for key, keys in layout}
    return (kind := _struct(outer, omit_defaults=True)), msgspec.json.Decoder(kind).decode


def _struct(fields: dict[str, tuple[Any, ...]], **options: Any) -> type[Struct]:
    names = {_attribute(at): key for at, key in enumerate(fields)}
    typed: list[Any] = [(name, *fields[key]) for name, key in names.items()]
    return msgspec.defstruct("Shape", typed, rename=names, kw_only=True, gc=False, **options)


def _attribute(place: int) -> str:
    return f"_{place}"
