"""The index from join keys to held records. It is searched for a whole batch at a time.

An entry has only 32 bits of its key's hash, so different keys may collide. A collision costs the unpacking of a
block and nothing else, since the match step compares the keys themselves.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsample.core.times import MINUTE
from streamsample.core.values import Hashes, Ints, concatenated_ranges, run_starts
from streamsample.joining.blocks import MAX_ROWS

# One record under one key. `expiry` is the minute of the retiring watermark from which the entry may be dropped.
ENTRY = np.dtype([("key", "<u4"), ("expiry", "<i4"), ("address", "<i8")])
Entries = NDArray[np.void]
NO_ENTRIES: Entries = np.empty(0, ENTRY)

_LAST_MINUTE = 2**31 - 1
_SMALL_RUN = 2**12  # a run with no more entries than this is always worth merging
_LARGE_RUN = 2**19  # a merge may always make a run of this size


def make_entries(key_hashes: Hashes, addresses: Ints, needed_until: Ints) -> Entries:
    """Returns an entry for each record, which lasts at least until its time in `needed_until`."""
    entries = np.empty(len(key_hashes), ENTRY)
    entries["key"] = key_hashes
    entries["expiry"] = np.minimum(needed_until // MINUTE + 1, _LAST_MINUTE)
    entries["address"] = addresses
    return entries


def renumbered(entries: Entries, first_block_number: int) -> Entries:
    """Returns a batch's entries with their real addresses. Until a batch is stored, its blocks count from 0."""
    copy = entries.copy()
    copy["address"] += first_block_number * MAX_ROWS
    return copy


def concatenated(parts: Iterable[Entries | bytes]) -> Entries:
    """Returns the entries of several arrays, or of their bytes, as one array."""
    return np.frombuffer(bytearray().join(parts), ENTRY)  # type: ignore[arg-type]


def scan_for_keys(key_hashes: Hashes, parts: Iterable[Entries]) -> Ints:
    """Returns the sorted addresses under these keys, by a pass over unsorted entries."""
    keys = key_hashes.astype(np.uint32)
    return np.unique(np.concatenate([part["address"][np.isin(part["key"], keys)] for part in parts]))


class Index:
    """Entries in memory, as sorted runs. Small runs are merged as they come, as in an LSM tree, so there are few."""

    def __init__(self) -> None:
        self._runs: list[_Run] = []
        self._added_since_expiry = 0

    def __len__(self) -> int:
        return sum(map(len, self._runs))

    def add(self, entries: Entries) -> None:
        """Adds the entries as a run, merged with the latest runs unless those are much larger."""
        if not len(entries):
            return
        self._added_since_expiry += len(entries)
        to_merge = [_Run.from_entries(entries)]
        size = len(entries)
        max_size = max(_LARGE_RUN, len(self) // 4)  # a merge needs memory for a second copy
        while self._runs and len(self._runs[-1]) <= min(max(_SMALL_RUN, 3 * size), max_size - size):
            size += len(self._runs[-1])
            to_merge.append(self._runs.pop())
        self._runs.append(_Run.merged(to_merge))

    def expire(self, watermark: int) -> None:
        """Drops the expired entries. That takes a full pass, so it waits until a quarter of the index is new."""
        if 4 * self._added_since_expiry <= len(self):
            return
        for position, run in enumerate(self._runs):  # in place, so that only one run at a time has two copies
            self._runs[position] = run.take(np.flatnonzero(run.expiries > watermark // MINUTE))
        self._runs = sorted(filter(len, self._runs), key=len, reverse=True)
        self._added_since_expiry = 0

    def candidates(self, new_entries: Entries, lookups: Entries) -> Ints:
        """Returns the sorted addresses of the records that may match.

        `lookups` are the keys that new records look for, in the index and among `new_entries`, which have not been
        added yet. The result has each new record that finds a record other than itself, and all that it finds.
        """
        if not len(new_entries):
            return np.empty(0, np.int64)
        lookup_run = _Run.from_entries(lookups)
        new_run = lookup_run if new_entries.tobytes() == lookups.tobytes() else _Run.from_entries(new_entries)
        lookup_keys = lookup_run.distinct_keys()
        hits = _Run.merged([new_run, *(run.with_keys(lookup_keys) for run in self._runs)])

        first_hits = hits.keys.searchsorted(lookup_run.keys)
        hit_counts = hits.keys.searchsorted(lookup_run.keys, "right") - first_hits
        first_hit_is_itself = hits.addresses.take(first_hits, mode="clip") == lookup_run.addresses
        # A lookup succeeds with two hits if the first is the record itself, and otherwise with one.
        successful = lookup_run.take(np.flatnonzero(hit_counts > first_hit_is_itself))

        partners = hits.with_keys(successful.distinct_keys())
        addresses = np.sort(np.concatenate([successful.addresses, partners.addresses]))
        return addresses[run_starts(addresses)]


@dataclass(frozen=True, slots=True)
class _Run:
    """Entries sorted by key, with one array per field."""

    keys: NDArray[np.uint32]
    expiries: NDArray[np.int32]
    addresses: Ints

    @classmethod
    def from_entries(cls, entries: Entries) -> "_Run":
        ordered = entries.take(np.argsort(entries["key"]))
        return cls(ordered["key"].copy(), ordered["expiry"].copy(), ordered["address"].copy())

    @classmethod
    def merged(cls, runs: list["_Run"]) -> "_Run":
        unsorted = cls(
            np.concatenate([run.keys for run in runs]),
            np.concatenate([run.expiries for run in runs]),
            np.concatenate([run.addresses for run in runs]),
        )
        # The stable sort merges stretches that are already sorted in one pass.
        return unsorted.take(np.argsort(unsorted.keys, stable=True))

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, rows: Ints) -> "_Run":
        return _Run(self.keys[rows], self.expiries[rows], self.addresses[rows])

    def distinct_keys(self) -> NDArray[np.uint32]:
        return self.keys[run_starts(self.keys)]

    def with_keys(self, keys: NDArray[np.uint32]) -> "_Run":
        """Returns the entries under these keys, which must be sorted and distinct."""
        starts = self.keys.searchsorted(keys)
        is_present = self.keys.take(starts, mode="clip") == keys
        stops = self.keys.searchsorted(keys[is_present], "right")
        return self.take(concatenated_ranges(stops, stops - starts[is_present]))
