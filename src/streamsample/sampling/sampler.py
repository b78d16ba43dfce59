"""A sample in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

from streamsample.config.samples import Sample
from streamsample.config.sources import SourceSettings
from streamsample.core.rows import SampleRow, as_dicts, in_time_order, keep_latest
from streamsample.core.times import Clock, system_clock
from streamsample.core.values import Record
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.in_memory import in_memory
from streamsample.errors import ConfigError
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import SHARED, Cell, Reservoir, merge
from streamsample.sampling.rows import read, sample_row
from streamsample.sampling.threshold_cache import ThresholdCache


class Sampler:
    """Keeps the rows that `streamsample run` would keep under the same name and seed, with no server.

    `events` takes the keys of [events], and the other options are those of [samples.NAME].

    >>> sampler = Sampler(size=100, by="country", events={"id": "id"})
    >>> sampler.add({"id": n, "country": "NZ" if n < 10 else "US"} for n in range(5000))
    >>> [row["probability"] for row in sampler.rows() if row["stratum"] == "NZ"] == [1.0] * 10
    True
    """

    def __init__(
        self,
        name: str = "sample",
        *,
        seed: int = 0,
        events: Mapping[str, Any] | None = None,
        clock: Clock = system_clock,
        **options: Any,
    ) -> None:
        settings = Sample.parse(options)
        if settings.of:
            raise ConfigError("of needs the pipeline; in memory, add a Joiner's rows as events")
        self._design = Design(name, settings, seed)
        self._decode = in_memory(Decoder(name, SourceSettings.parse(events or {}), settings.fields()), clock)
        self._gate = ThresholdCache(settings.size or 0, settings.max_strata, settings.kept_for())
        self._picked: dict[str, SampleRow] = {}
        self._parts: list[tuple[Cell, Reservoir]] = []
        self._room = 0

    def add(self, records: Iterable[Record]) -> None:
        """Offer events. If one is bad, RecordError says why and none is taken."""
        draw, _ = self._design.draw(self._decode(records).batch)
        if self._design.settings.rate is not None:
            for row in (sample_row(self._design, *pick) for pick in draw.picks()):
                keep_latest(self._picked, row.id, row)
            return
        for cell, entries in self._gate.admit(draw).items():
            self._parts.append((cell, Reservoir(entries)))
            self._room -= len(entries)
        if self._room < 0:
            self._compact()

    def rows(self, *, merge: bool = False) -> list[Record]:
        """The sample so far, in time order. `merge` makes one reservoir of all windows."""
        picked = in_time_order(self._picked.values())
        return as_dicts(picked or read(self._design, self._parts, merge_windows=merge))

    def _compact(self) -> None:
        """Done only once the entries have doubled, so its cost per entry is constant."""
        gate = self._gate
        cells = merge(self._parts, gate.capacity, gate.max_strata)
        last_own = {window: stratum for window, stratum in cells if stratum != SHARED}
        for cell, reservoir in cells.items():
            gate.learn(cell, reservoir.threshold, last_own[cell[0]] if cell[1] == SHARED else SHARED)
        oldest = gate.oldest_window()
        self._parts = [(cell, kept) for cell, kept in cells.items() if oldest is None or cell[0] >= oldest]
        self._room = sum(len(kept.entries) for _, kept in self._parts)
