"""The loop: read, commit, settle, close rounds, write out."""

import logging
import threading
import time
from collections.abc import Iterable, Sequence

from streamsample.config.pipeline import Config
from streamsample.joining import clocks
from streamsample.joining.clocks import Position
from streamsample.pipeline.advice import warnings
from streamsample.pipeline.desk import Desk
from streamsample.pipeline.feed import Feed
from streamsample.pipeline.settling import Settler
from streamsample.pipeline.status import status
from streamsample.records import times
from streamsample.store import outbox
from streamsample.store.shards import Store
from streamsample.transport.base import Output

log = logging.getLogger(__name__)
TICK_S = 0.5
_UPKEEP_S = 1.0
_FIRST_ADVICE_S, _ADVICE_S = 3.0, 30.0


class Worker:
    def __init__(
        self,
        config: Config,
        store: Store,
        output: Output,
        feeds: Sequence[Feed],
        settlers: Sequence[Settler],
        desks: Sequence[Desk],
    ) -> None:
        self._config, self._store, self._output = config, store, output
        self._feeds, self._settlers, self._desks = feeds, settlers, desks
        self._only_files = not any(reading.topic for reading in config.readings().values())
        spans = [settler.intake.rules.window for settler in settlers] + [desk.schedule.length for desk in desks]
        self._lead = min(spans, default=None)  # how far a partition may run ahead of one that lags
        self._started = times.now()
        self._caught_up: int | None = None
        self._warned: set[str] = set()
        self.stop = threading.Event()

    def run(self, once: bool = False) -> None:
        """Until `stop` is set or, with `once` or on files alone, until everything there was has been handled."""
        next_tick, next_advice = 0.0, time.monotonic() + _FIRST_ADVICE_S
        while not self.stop.is_set():
            has_read = _any_of_all(feed.step() for feed in self._feeds)
            is_tick = time.monotonic() >= next_tick or (self._only_files and not has_read)
            if is_tick:
                next_tick = time.monotonic() + TICK_S
                self._tick()
            is_done = is_tick and (once or self._only_files) and self._has_read_everything()
            is_behind = self._keep_up()
            if is_done and not is_behind and self._is_settled():
                return
            self._pace(is_behind)
            if time.monotonic() >= next_advice:
                next_advice = time.monotonic() + _ADVICE_S
                self._advise()
            if self._only_files and not has_read:
                time.sleep(0.005)  # another process holds a lease
        self._write_out()

    def _tick(self) -> None:
        for feed in self._feeds:
            feed.confirm()
        for desk in self._desks:
            desk.follow_journal()
            desk.queue.expire(times.now())

    def _keep_up(self) -> bool:
        """Returns whether work is left, in which case reading must wait."""
        deadline = time.monotonic() + _UPKEEP_S
        while True:
            is_behind = _any_of_all(settler.step() for settler in self._settlers)
            is_behind = is_behind or _any_of_all(desk.close_rounds() for desk in self._desks)
            is_behind |= self._write_out()
            if not is_behind or time.monotonic() > deadline:
                return is_behind

    def _write_out(self) -> bool:
        return _any_of_all(outbox.drain(shard, self._output.write) for shard in self._store.shards)

    def _positions(self) -> list[list[Position]]:
        return [list(stored.values()) for feed in self._feeds for stored in feed.stored().values()]

    def _pace(self, is_behind: bool) -> None:
        """In a backlog, pause the partitions that run ahead: what they bring would only pile up in Redis."""
        limit = None
        if self._lead and not self._only_files:  # files are merged in time order as they are read
            lagging = [p.clock for track in self._positions() for p in track if p.lag != 0]
            limit = min(lagging) + self._lead if lagging else None
        for feed in self._feeds:
            ahead = {p for p, clock in feed.clocks() if is_behind or (limit is not None and clock > limit)}
            feed.source.hold_back(ahead)

    def _has_read_everything(self) -> bool:
        tracks = self._positions()
        confirmed = min(map(clocks.confirmed, tracks))
        if confirmed < self._started:
            return False
        self._caught_up = self._caught_up or times.now()
        # Quiet partitions take two ticks to be lifted to their source's clock; under traffic they never quite are.
        is_level = all(clocks.source_clock(track) == clocks.newest(track) for track in tracks)
        return is_level or confirmed > self._caught_up + 4 * TICK_S * times.SECOND

    def _is_settled(self) -> bool:
        return all(settler.is_idle() for settler in self._settlers) and not any(map(outbox.backlog, self._store.shards))

    def _advise(self) -> None:
        current = warnings(self._config, status(self._config, self._store))
        for subject in current.keys() - self._warned:
            log.warning("%s", current[subject])
        self._warned = set(current)


def _any_of_all(steps: Iterable[bool]) -> bool:
    """Unlike `any`, takes every step."""
    return sum(steps) > 0
