"""`Sampler`: a whole sample in memory, for use from Python."""

from collections.abc import Iterable, Mapping
from typing import Any

from streamsample.config.samples import Sample
from streamsample.config.sources import SourceSettings
from streamsample.core.rows import SampleRow, as_dicts, in_time_order, keep_latest
from streamsample.core.times import Clock, system_clock
from streamsample.core.values import Record
from streamsample.decoding.decoder import Decoder
from streamsample.decoding.in_memory import dict_decoder
from streamsample.errors import ConfigError
from streamsample.sampling.design import Design
from streamsample.sampling.reservoir import OVERFLOW_STRATUM, Cell, Reservoir, merge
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
        self._decode = dict_decoder(Decoder(name, SourceSettings.parse(events or {}), settings.fields()), clock)
        self._thresholds = ThresholdCache(settings.size or 0, settings.max_strata, settings.kept_for())
        self._fixed_rate_rows: dict[str, SampleRow] = {}  # by id
        self._parts: list[tuple[Cell, Reservoir]] = []  # several may have one cell, until they are compacted
        self._entries_until_compaction = 0

    def add(self, records: Iterable[Record]) -> None:
        """Offers events to the sample. If one is bad, RecordError says why, and none is taken."""
        draw, _ = self._design.draw(self._decode(records).batch)
        if self._design.settings.rate is not None:
            for cell, entry, probability in draw.picks():
                row = sample_row(self._design, cell, entry, probability)
                keep_latest(self._fixed_rate_rows, row.id, row)
            return
        for cell, entries in self._thresholds.admit(draw).items():
            self._parts.append((cell, Reservoir(entries)))
            self._entries_until_compaction -= len(entries)
        if self._entries_until_compaction < 0:
            self._compact()

    def rows(self, *, merge: bool = False) -> list[Record]:
        """Returns the sample so far, in time order. `merge` makes one reservoir of all windows."""
        if self._design.settings.rate is not None:
            return as_dicts(in_time_order(self._fixed_rate_rows.values()))
        return as_dicts(read(self._design, self._parts, merge_windows=merge))

    def _compact(self) -> None:
        """Merges the parts into one reservoir per cell, and drops the windows that are past retention.

        This is done only once the entries have doubled, so its cost per entry is constant.
        """
        cache = self._thresholds
        reservoirs = merge(self._parts, cache.capacity, cache.max_strata)
        # The cells are in order, so each window is left with its highest stratum.
        last_strata = {window: stratum for window, stratum in reservoirs if stratum != OVERFLOW_STRATUM}
        for cell, reservoir in reservoirs.items():
            window, stratum = cell
            last_stratum = last_strata[window] if stratum == OVERFLOW_STRATUM else None
            cache.update(cell, reservoir.threshold, last_stratum)
        oldest = cache.oldest_window()
        self._parts = [(cell, part) for cell, part in reservoirs.items() if oldest is None or cell[0] >= oldest]
        self._entries_until_compaction = sum(len(part.entries) for _, part in self._parts)
