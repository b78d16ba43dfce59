"""A sample as the pipeline keeps it: as reservoirs in Redis if it has a fixed size, or else as rows in the output."""

from collections.abc import Iterator, Sequence
from itertools import compress

import msgspec
import numpy as np

from streamsample.config.pipeline import LABELLED_FIELDS
from streamsample.core.batch import Batch
from streamsample.core.rows import ANSWER, FEEDBACK, LabelledRow, SampleRow, withdrawn
from streamsample.core.times import is_between
from streamsample.core.values import LazyColumn, loads
from streamsample.joining.matching import Change
from streamsample.sampling.design import Design, Draw
from streamsample.sampling.reservoir import Cell, Reservoir
from streamsample.sampling.rows import read, sample_row
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.store import outbox, stages
from streamsample.store.reservoirs import Reservoirs
from streamsample.store.shards import Commit, Store

# A correction can take a labelled row out of its reservoir. Spare entries then fill its place.
_MIN_SPARES = 32


class StoredSample:
    def __init__(self, store: Store, design: Design) -> None:
        self.design = design
        self.stage = stages.sample(design.name)
        settings = design.settings
        capacity = settings.size or 0
        if settings.of:
            self.shards = store.shards  # a task's rows are sampled in the commit that makes them, in whichever shard
            capacity += max(capacity // 2, _MIN_SPARES)
        else:
            self.shards = [store.home_of(self.stage)]
        self._reservoirs = {shard: Reservoirs(shard, self.stage) for shard in self.shards}
        self._thresholds = {
            shard: ThresholdCache(capacity, settings.max_strata, settings.kept_for()) for shard in self.shards
        }
        self._generation = store.generation(self.stage)
        store.on_invalidation(*(cache.forget for cache in self._thresholds.values()))

    def offer(self, commit: Commit, batch: Batch) -> None:
        """Adds to a commit the sampling of a batch of events."""
        draw, counts = self.design.draw(batch)
        if self.design.settings.rate is None:
            self._reservoirs[commit.shard].offer(commit, self._thresholds[commit.shard], draw)
        else:
            rows = self._picked_rows(draw)
            outbox.send(commit, "samples", rows)
            counts["sent"] = len(rows)
        commit.count(self.stage, counts)

    def revise(self, commit: Commit, changes: Sequence[Change]) -> None:
        """Adds to a commit the changes to a sample of labelled rows: takes out the old rows, and offers the new."""
        new = self._as_batch([(change.time, change.after) for change in changes if change.after])
        old = [(change.time, change.before) for change in changes if change.before]
        if old:
            self._retract(commit, self._as_batch(old), new)
        self.offer(commit, new)

    def windows(self) -> list[int]:
        """Returns the starts of the time windows that are within retention, in order."""
        starts = sorted({window for reservoirs in self._reservoirs.values() for window, _ in reservoirs.cells()})
        retention = self.design.settings.kept_for() or 1
        return [start for start in starts if starts[-1] - start < retention]

    def parts(self, since: int | None = None, until: int | None = None) -> Iterator[tuple[Cell, Reservoir]]:
        """Returns the reservoirs that may hold events between two times."""
        windows = set(self.windows())
        if length := self.design.settings.every:
            earliest_start = since and since - length + 1
            windows = {start for start in windows if is_between(start, earliest_start, until)}
        return self._read(windows)

    def rows_of(self, event_id: str) -> list[SampleRow]:
        """Returns an event's rows in the sample. It reads only the time windows that have the event."""
        ids = [f"{source}:{event_id}" for source in (FEEDBACK, ANSWER)] if self.design.settings.of else [event_id]
        windows = set()
        for reservoirs in self._reservoirs.values():
            places = [(cell, entry_id) for cell in reservoirs.cells() for entry_id in ids]
            windows |= {window for (window, _), _ in compress(places, reservoirs.holds(places))}
        return [row for row in read(self.design, self._read(windows)) if row.id == event_id]

    def _read(self, windows: set[int]) -> Iterator[tuple[Cell, Reservoir]]:
        for reservoirs in self._reservoirs.values():
            yield from reservoirs.read(cell for cell in reservoirs.cells() if cell[0] in windows)

    def _retract(self, commit: Commit, old: Batch, new: Batch) -> None:
        old_draw, _ = self.design.draw(old)
        if self.design.settings.rate is None:
            self._reservoirs[commit.shard].retract(commit, old_draw)
            return
        new_draw, _ = self.design.draw(new)
        staying = {row.id for row in self._picked_rows(new_draw)}
        leaving = [withdrawn(row) for row in self._picked_rows(old_draw) if row.id not in staying]
        outbox.send(commit, "samples", leaving)

    def _picked_rows(self, draw: Draw) -> list[SampleRow]:
        rows = [sample_row(self.design, *pick) for pick in draw.picks()]
        if self._generation:
            for row in rows:
                row.generation = self._generation
        return rows

    def _as_batch(self, times_and_rows: Sequence[tuple[int, LabelledRow]]) -> Batch:
        """Returns labelled rows as events to be sampled. Their events are parsed only if a field of theirs is used."""
        rows = [row for _, row in times_and_rows]
        times = np.array([time for time, _ in times_and_rows], np.int64)
        records = [{"label": row.label, "state": row.state, "source": row.source} for row in rows]
        if not set(self.design.settings.fields()) <= set(LABELLED_FIELDS):
            records = [loads(row.event) | label_fields for row, label_fields in zip(rows, records, strict=True)]
        ids = [f"{row.source}:{row.id}" for row in rows]
        payloads = LazyColumn(len(rows), lambda index: msgspec.json.encode(rows[index]))
        return Batch(ids, times, records, payloads)
