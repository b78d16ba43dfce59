"""Finds the held records that new ones may belong with, a whole batch at a time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsample.core.times import MINUTE
from streamsample.core.values import Hashes, Ints, ranges, run_starts
from streamsample.joining.blocks import ROWS

# A record under one key, until a minute of the retiring clock. Keys are short, and may collide: that costs
# the unpacking of a block, and nothing else, since settling compares the ids themselves.
LISTING = np.dtype([("key", "<u4"), ("until", "<i4"), ("place", "<i8")])
Listings = NDArray[np.void]
NO_LISTINGS: Listings = np.empty(0, LISTING)
_SMALL_RUN, _LARGE_RUN = 2**12, 2**19


def listings(hashes: Hashes, places: Ints, until: Ints) -> Listings:
    made = np.empty(len(hashes), LISTING)
    made["key"], made["until"], made["place"] = hashes, np.minimum(until // MINUTE + 1, 2**31 - 1), places
    return made


def shifted(own: Listings, first_block: int) -> Listings:
    """For a parcel, once its blocks have their numbers."""
    moved = own.copy()
    moved["place"] += first_block * ROWS
    return moved


def joined(parts: Iterable[Listings | bytes]) -> Listings:
    return np.frombuffer(bytearray().join(parts), LISTING)  # type: ignore[arg-type]


def places_under(hashes: Hashes, parts: Iterable[Listings]) -> Ints:
    found = (part["place"][np.isin(part["key"], hashes.astype(np.uint32))] for part in parts)
    return np.unique(np.concatenate(list(found)))


class Index:
    """Runs of listings, each sorted by key. Small ones merge as they come, so there are only a few."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._added = 0  # since the last purge

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, new: Listings) -> None:
        if not len(new):
            return
        self._added += len(new)
        parts, size, most = [_Run.of(new)], len(new), max(_LARGE_RUN, len(self) // 4)  # a merge takes memory too
        while self._runs and len(self._runs[-1]) <= min(max(_SMALL_RUN, 3 * size), most - size):
            size += len(self._runs[-1])
            parts.append(self._runs.pop())
        self._runs.append(_Run.merged(parts))

    def expire(self, clock: int) -> None:
        """Only now and then, as it takes a pass over everything."""
        if 4 * self._added > len(self):
            for at, run in enumerate(self._runs):
                self._runs[at] = run.take(np.flatnonzero(run.until > clock // MINUTE))
            self._runs, self._added = sorted(filter(len, self._runs), key=len, reverse=True), 0

    def meetings(self, new: Listings, sought: Listings) -> Ints:
        """In order, the places of the records that find another, here or among the new ones, and of those found."""
        if not len(new):
            return np.empty(0, np.int64)
        seekers = _Run.of(sought)
        own, distinct = seekers if new.tobytes() == sought.tobytes() else _Run.of(new), seekers.distinct_keys()
        found = _Run.merged([own, *(run.under(distinct) for run in self._runs)])
        starts = found.keys.searchsorted(seekers.keys)
        is_itself = found.places.take(starts, mode="clip") == seekers.places
        finders = seekers.take(np.flatnonzero(found.keys.searchsorted(seekers.keys, "right") - starts > is_itself))
        places = np.sort(np.concatenate([finders.places, found.under(finders.distinct_keys()).places]))
        return places[run_starts(places)]


@dataclass(frozen=True, slots=True)
class _Run:
    keys: NDArray[np.uint32]
    until: NDArray[np.int32]
    places: Ints

    @classmethod
    def of(cls, unsorted: Listings) -> "_Run":
        ordered = unsorted.take(np.argsort(unsorted["key"]))
        return cls(ordered["key"].copy(), ordered["until"].copy(), ordered["place"].copy())

    @classmethod
    def merged(cls, runs: list["_Run"]) -> "_Run":
        whole = cls(*map(np.concatenate, zip(*((run.keys, run.until, run.places) for run in runs), strict=True)))
        return whole.take(np.argsort(whole.keys, stable=True))  # the stable sort merges sorted stretches in one pass

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints) -> "_Run":
        return _Run(self.keys[rows], self.until[rows], self.places[rows])

    def distinct_keys(self) -> NDArray[np.uint32]:
        return self.keys[run_starts(self.keys)]

    def under(self, keys: NDArray[np.uint32]) -> "_Run":
        starts = self.keys.searchsorted(keys)
        is_there = self.keys.take(starts, mode="clip") == keys
        stops = self.keys.searchsorted(keys[is_there], "right")
        return self.take(ranges(stops, stops - starts[is_there]))
