"""What a sample's settings make of each event: its weight, key, window and stratum."""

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
from streamsample.core.values import Floats, Hashes, Ints, coded, digests, grouped, numbers, texts
from streamsample.sampling.reservoir import SHARED, Cell, Entry


def priority_keys(digests: Hashes, salted: int, log_weights: Floats) -> Floats:
    """The lowest are kept."""
    return np.log(uniforms(digests, salted)) - log_weights


@dataclass(frozen=True, slots=True)
class Draw:
    batch: Batch
    keys: Floats
    log_weights: Floats
    windows: Ints
    strata: list[str | None] | None = None

    def entries(self, rows: Ints) -> list[Entry]:
        batch, listed = self.batch, rows.tolist()
        ids, payloads = map(batch.ids.__getitem__, listed), map(batch.payloads.__getitem__, listed)
        strata = map(self.strata.__getitem__, listed) if self.strata else repeat(None)
        times, keys, log_weights = (column[rows].tolist() for column in (batch.times, self.keys, self.log_weights))
        return list(map(Entry, ids, times, keys, log_weights, strata, payloads))

    def cells(self) -> tuple[list[Cell], Ints]:
        """The distinct cells, and each row's place among them."""
        windows, places = grouped(self.windows)
        if self.strata is None:
            return [(window, 0) for window in windows], places
        names, codes = coded(self.strata)
        hashes = list(map(_stratum_hash, names))
        used, codes = grouped(places * len(names) + codes) if windows[1:] else (list(range(len(names))), codes)
        return [(windows[code // len(names)], hashes[code % len(names)]) for code in used], codes

    def picks(self) -> Iterator[tuple[Cell, Entry, float]]:
        """A fixed-rate sample: the rate is in the weight, and the threshold stays at zero."""
        rows = np.flatnonzero(self.keys < 0)
        for window, entry in zip(self.windows[rows].tolist(), self.entries(rows), strict=True):
            yield (window, 0), entry, math.exp(min(0.0, entry.log_weight))


def _stratum_hash(name: str | None) -> int:
    return 0 if name is None else xxh3_64_intdigest(name.encode()) % SHARED


class Design:
    def __init__(self, name: str, settings: Sample, seed: int) -> None:
        self.name, self.settings = name, settings
        self._salt = salt(seed, f"sample/{name}")

    def uniform(self, event_id: str) -> float:
        return float(uniforms(digests([event_id]), self._salt)[0])

    def draw(self, batch: Batch) -> tuple[Draw, Counter[str]]:
        """The events that take part, and how many did and did not."""
        settings = self.settings
        wanted = batch.where(settings.where)
        weights = self._weights(wanted)
        usable = weights > 0
        offered = wanted.keep(usable)
        strata = self._strata(offered)
        log_weights = np.log(weights[usable])
        if settings.half_life:  # forward decay, which cannot overflow in the log
            log_weights += offered.times * (math.log(2) / settings.half_life)
        if settings.rate is not None:
            with np.errstate(divide="ignore"):
                log_weights += np.log(_per_value(settings.rate, strata or [None], 0.0))
        windows = offered.times - offered.times % settings.every if settings.every else offered.times * 0
        counts = Counter(offered=len(offered), filtered=len(batch) - len(wanted), bad_weight=len(wanted) - len(offered))
        return Draw(
            offered, priority_keys(offered.digests, self._salt, log_weights), log_weights, windows, strata
        ), +counts

    def _weights(self, batch: Batch) -> Floats:
        weight = self.settings.weight
        if weight is None:
            return np.ones(len(batch))
        values = batch.column(weight.field)
        return numbers(values) if weight.table is None else _per_value(weight.table, texts(values), 1.0)

    def _strata(self, batch: Batch) -> list[str | None] | None:
        columns = [texts(batch.column(field)) for field in self.settings.by]
        if len(columns) > 1:
            return ["|".join(part or "" for part in parts) for parts in zip(*columns, strict=True)]
        return columns[0] if columns else None


def _per_value(table: dict[str, float], values: list[str | None], fallback: float) -> Floats:
    others = table.get(OTHERS, fallback)
    return np.array([others if value is None else table.get(value, others) for value in values], np.float64)
