"""Applies a sample's settings to a batch, which gives each event its weight, key, window and stratum."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from xxhash import xxh3_64_intdigest

from streamsample.config.samples import OTHERS, Sample
from streamsample.core.batch import Batch
from streamsample.core.hashing import salt, uniforms
from streamsample.core.values import (
    Floats,
    Hashes,
    Ints,
    canonical_strings,
    digests,
    factorize,
    factorize_sorted,
    to_floats,
)
from streamsample.sampling.reservoir import OVERFLOW_STRATUM, Cell, Entry


def priority_keys(id_hashes: Hashes, sample_salt: int, log_weights: Floats) -> Floats:
    """Returns each event's key. A reservoir keeps the lowest."""
    return np.log(uniforms(id_hashes, sample_salt)) - log_weights


@dataclass(frozen=True, slots=True)
class Draw:
    """The events that are offered to a sample. Each other field has one value per event."""

    batch: Batch
    keys: Floats
    log_weights: Floats
    windows: Ints  # the start of the event's window, or 0 if the sample has no windows
    strata: list[str | None] | None = None

    def entries(self, rows: Ints) -> list[Entry]:
        """Returns these rows as reservoir entries."""
        row_list = rows.tolist()
        ids = map(self.batch.ids.__getitem__, row_list)
        times = self.batch.times[rows].tolist()
        keys = self.keys[rows].tolist()
        log_weights = self.log_weights[rows].tolist()
        strata = map(self.strata.__getitem__, row_list) if self.strata else repeat(None)
        payloads = map(self.batch.payloads.__getitem__, row_list)
        return list(map(Entry, ids, times, keys, log_weights, strata, payloads))

    def cells(self) -> tuple[list[Cell], Ints]:
        """Returns the distinct cells, and for each row the index of its cell among them."""
        windows, window_of_row = factorize_sorted(self.windows)
        if self.strata is None:
            return [(window, 0) for window in windows], window_of_row
        names, stratum_of_row = factorize(self.strata)
        hashes = list(map(_stratum_hash, names))
        if len(windows) == 1:
            return [(windows[0], stratum) for stratum in hashes], stratum_of_row
        # Give each pair of a window and a stratum one number, and group by that.
        pairs, cell_of_row = factorize_sorted(window_of_row * len(names) + stratum_of_row)
        return [(windows[pair // len(names)], hashes[pair % len(names)]) for pair in pairs], cell_of_row

    def picks(self) -> Iterator[tuple[Cell, Entry, float]]:
        """Yields the cell, entry and inclusion probability of each event that a fixed-rate sample takes.

        The rate is part of the weight, and the threshold stays at zero.
        """
        rows = np.flatnonzero(self.keys < 0)
        for window, entry in zip(self.windows[rows].tolist(), self.entries(rows), strict=True):
            yield (window, 0), entry, math.exp(min(0.0, entry.log_weight))


def _stratum_hash(name: str | None) -> int:
    return 0 if name is None else xxh3_64_intdigest(name.encode()) % OVERFLOW_STRATUM


class Design:
    """The sampling design of one named sample."""

    def __init__(self, name: str, settings: Sample, seed: int) -> None:
        self.name = name
        self.settings = settings
        self._salt = salt(seed, f"sample/{name}")

    def uniform(self, event_id: str) -> float:
        """Returns the number `u` that an event with this id draws."""
        return float(uniforms(digests([event_id]), self._salt)[0])

    def draw(self, batch: Batch) -> tuple[Draw, Counter[str]]:
        """Returns the events to offer to the sample, and the counts of those offered and left out."""
        settings = self.settings
        wanted = batch.where(settings.where)
        weights = self._weights(wanted)
        has_usable_weight = weights > 0  # which is false for NaN too
        offered = wanted.keep(has_usable_weight)
        strata = self._strata(offered)

        log_weights = np.log(weights[has_usable_weight])
        if settings.half_life:  # forward decay: the weight doubles each half-life, which cannot overflow in the log
            log_weights += offered.times * (math.log(2) / settings.half_life)
        if settings.rate is not None:
            with np.errstate(divide="ignore"):  # a rate of zero gives a key of infinity, which is never picked
                log_weights += np.log(_look_up(settings.rate, strata or [None], fallback=0.0))
        keys = priority_keys(offered.digests, self._salt, log_weights)

        times = offered.times
        windows = times - times % settings.every if settings.every else np.zeros_like(times)
        counts = Counter(offered=len(offered), filtered=len(batch) - len(wanted), bad_weight=len(wanted) - len(offered))
        return Draw(offered, keys, log_weights, windows, strata), +counts

    def _weights(self, batch: Batch) -> Floats:
        weight = self.settings.weight
        if weight is None:
            return np.ones(len(batch))
        values = batch.column(weight.field)
        if weight.table is None:
            return to_floats(values)
        return _look_up(weight.table, canonical_strings(values), fallback=1.0)

    def _strata(self, batch: Batch) -> list[str | None] | None:
        """Returns the name of each event's stratum, or None if the sample is not stratified."""
        columns = [canonical_strings(batch.column(field)) for field in self.settings.by]
        if not columns:
            return None
        if len(columns) == 1:
            return columns[0]
        return ["|".join(part or "" for part in parts) for parts in zip(*columns, strict=True)]


def _look_up(table: dict[str, float], values: list[str | None], fallback: float) -> Floats:
    """Returns the table's number for each value. One that is not listed gets the number of "*", or else `fallback`."""
    unlisted = table.get(OTHERS, fallback)
    return np.array([unlisted if value is None else table.get(value, unlisted) for value in values], np.float64)
