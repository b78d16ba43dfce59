"""A sample as the pipeline keeps it: reservoirs in Redis or, at a fixed rate, rows in the output."""

from collections.abc import Iterator, Sequence
from itertools import compress

import msgspec
import numpy as np

from streamsample.config.pipeline import LABELLED_FIELDS
from streamsample.core.batch import Batch
from streamsample.core.rows import ANSWER, FEEDBACK, LabelledRow, SampleRow, withdrawn
from streamsample.core.times import is_between
from streamsample.core.values import Lazy, loads
from streamsample.joining.matching import Change
from streamsample.sampling.design import Design, Draw
from streamsample.sampling.reservoir import Cell, Reservoir
from streamsample.sampling.rows import read, sample_row
from streamsample.sampling.threshold_cache import ThresholdCache
from streamsample.store import outbox, stages
from streamsample.store.reservoirs import Reservoirs
from streamsample.store.shards import Commit, Store

# Labelled rows can be corrected. Spare entries refill the places that they leave, as if they had never been there.
_MIN_SPARES = 32


class StoredSample:
    def __init__(self, store: Store, design: Design) -> None:
        self.design, settings = design, design.settings
        self.owner = stages.sample(design.name)
        # A task's rows are sampled in the commit that makes them, so in every shard.
        self.shards = store.shards if settings.of else [store.home_of(self.owner)]
        capacity = (size := settings.size or 0) + (max(size // 2, _MIN_SPARES) if settings.of else 0)
        self._reservoirs = {shard: Reservoirs(shard, self.owner) for shard in self.shards}
        self._gates = {
            shard: ThresholdCache(capacity, settings.max_strata, settings.kept_for()) for shard in self.shards
        }
        self._generation = store.generation(self.owner)
        store.on_invalidation(*(gate.forget for gate in self._gates.values()))

    def offer(self, commit: Commit, batch: Batch) -> None:
        draw, counts = self.design.draw(batch)
        if self.design.settings.rate is None:
            self._reservoirs[commit.shard].offer(commit, self._gates[commit.shard], draw)
        else:
            outbox.send(commit, "samples", rows := self._picked(draw))
            counts["sent"] = len(rows)
        commit.count(self.owner, counts)

    def revise(self, commit: Commit, changes: Sequence[Change]) -> None:
        """For a sample of a task's rows: take back the old ones, then offer the new."""
        offered = self._as_batch([(change.time, change.after) for change in changes if change.after])
        if old := [(change.time, change.before) for change in changes if change.before]:
            draw, _ = self.design.draw(self._as_batch(old))
            if self.design.settings.rate is None:
                self._reservoirs[commit.shard].retract(commit, draw)
            else:
                staying = {row.id for row in self._picked(self.design.draw(offered)[0])}
                outbox.send(commit, "samples", [withdrawn(row) for row in self._picked(draw) if row.id not in staying])
        self.offer(commit, offered)

    def windows(self) -> list[int]:
        """The starts of those within retention, in order."""
        starts = sorted({window for stored in self._reservoirs.values() for window, _ in stored.cells()})
        return [start for start in starts if starts[-1] - start < (self.design.settings.kept_for() or 1)]

    def parts(self, since: int | None = None, until: int | None = None) -> Iterator[tuple[Cell, Reservoir]]:
        """The reservoirs that may hold events between two times."""
        every = self.design.settings.every
        wanted = {
            start for start in self.windows() if not every or is_between(start, since and since - every + 1, until)
        }
        for stored in self._reservoirs.values():
            yield from stored.read(cell for cell in stored.cells() if cell[0] in wanted)

    def rows_of(self, event_id: str) -> list[SampleRow]:
        """Reads only the windows that may have the event."""
        ids = [f"{source}:{event_id}" for source in (FEEDBACK, ANSWER)] if self.design.settings.of else [event_id]
        cells = {stored: stored.cells() for stored in self._reservoirs.values()}
        windows = set()
        for stored, own in cells.items():
            places = [(cell, one) for cell in own for one in ids]
            windows |= {cell[0] for cell, _ in compress(places, stored.holds(places))}
        parts = (part for stored, own in cells.items() for part in stored.read(c for c in own if c[0] in windows))
        return [row for row in read(self.design, parts) if row.id == event_id]

    def _picked(self, draw: Draw) -> list[SampleRow]:
        rows = [sample_row(self.design, *pick) for pick in draw.picks()]
        for row in rows if self._generation else ():
            row.generation = self._generation
        return rows

    def _as_batch(self, timed: Sequence[tuple[int, LabelledRow]]) -> Batch:
        rows = [row for _, row in timed]
        records = [{"label": row.label, "state": row.state, "source": row.source} for row in rows]
        if not set(self.design.settings.fields()) <= set(LABELLED_FIELDS):
            events = (loads(row.event) for row in rows)
            records = [event | own for event, own in zip(events, records, strict=True)]
        times = np.array([time for time, _ in timed], np.int64)
        return Batch(
            [f"{row.source}:{row.id}" for row in rows],
            times,
            records,
            Lazy(len(rows), lambda at: msgspec.json.encode(rows[at])),
        )
