"""The loop: read, commit, settle, close rounds, write out; and wait when a server is down or full."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from streamsample.core import times, watermarks
from streamsample.core.partitions import Partition
from streamsample.core.watermarks import Position
from streamsample.errors import FullError, UnavailableError
from streamsample.services.advice import warnings
from streamsample.services.coverage import journal_coverage
from streamsample.services.queue.manager import QueueManager
from streamsample.services.session import Session
from streamsample.services.status import record_gauges, status
from streamsample.store import outbox, time_series, workers
from streamsample.store.connection import redis_errors, takes_writes
from streamsample.store.shards import Commit
from streamsample.worker.consumer import Backpressure, Consumer
from streamsample.worker.matcher import Matcher
from streamsample.worker.scoring import ScoringStage

log = logging.getLogger(__name__)
TICK_S = 0.5
_UPKEEP_S = 1.0
_FIRST_CHORES_S, _CHORES_S = 3.0, 30.0


class Worker:
    def __init__(
        self,
        session: Session,
        consumers: Sequence[Consumer],
        matchers: Sequence[Matcher],
        queue_managers: Sequence[QueueManager],
        scorers: Sequence[ScoringStage],
        checks: Sequence[Callable[[], None]] = (),
    ) -> None:
        """`checks` are called before each step that changes state, and raise if the worker must not go on."""
        self._checks = checks
        self._session = session
        self._config, self._store, self._output = session.config, session.store, session.output
        self.consumers, self._matchers, self._queue_managers, self._scorers = (
            consumers,
            matchers,
            queue_managers,
            scorers,
        )
        self._only_files = not any(reading.topic for reading in self._config.sources().values())
        spans = [matcher.packer.rules.window for matcher in matchers] + [
            queue_manager.schedule.length for queue_manager in queue_managers
        ]
        self._lead = min(spans, default=None)  # how far a partition may run ahead of one that lags
        self._name = f"{socket.gethostname()}-{os.getpid()}"
        self._started = self._store.clock()
        self._caught_up: int | None = None
        self._next_tick, self._next_chores = 0.0, time.monotonic() + _FIRST_CHORES_S
        self._is_behind = False
        self._warned: set[str] = set()
        self.stop = threading.Event()
        self.trouble: UnavailableError | None = None
        self.last_turn = time.monotonic()
        self.stuck_since: float | None = None  # waiting for a Redis that takes writes on new connections

    def run(self, once: bool = False) -> None:
        """Until `stop` is set or, with `once` or on files alone, until everything there was has been handled."""
        try:
            while not self.stop.is_set():
                try:
                    with redis_errors():
                        if self._turn(once or self._only_files):
                            return
                except UnavailableError as error:
                    self._wait_out(error)
                self.last_turn = time.monotonic()
        finally:
            with suppress(UnavailableError), redis_errors():
                workers.leave(self._store, self._name)

    def _turn(self, ends: bool) -> bool:
        self._check()
        pace = self._pacing()
        has_read = _any_of_all(consumer.step(pace) for consumer in self.consumers)
        is_tick = time.monotonic() >= self._next_tick or (self._only_files and not has_read)
        if is_tick:
            self._tick()
        is_done = is_tick and ends and self._has_read_everything()
        self._check()
        self._is_behind = self._keep_up(is_done)
        for scoring in self._scorers if is_done or (is_tick and not has_read) else ():
            scoring.catch_up()
        if time.monotonic() >= self._next_chores:
            self._chores()
        self.stuck_since = None
        if self.trouble and (not isinstance(self.trouble, FullError) or self._has_room()):
            log.info("going on")
            self.trouble = None
        if is_done and not self._is_behind and self._is_settled():
            self._expire()
            return True
        if self._only_files and not has_read:
            time.sleep(TICK_S if self.trouble else 0.005)  # Redis is full, or another process holds a lease
        return False

    def _check(self) -> None:
        for check in self._checks:
            check()

    def _wait_out(self, error: UnavailableError) -> None:
        """Whatever was under way is read again from the stored positions, so nothing is lost or doubled."""
        if not self._config.redis.url and str(error).startswith("Redis"):
            raise error  # nobody would start the private server again
        if type(error) is not type(self.trouble):
            log.warning("waiting: %s", error)
        self.trouble, self._next_tick = error, 0.0
        for consumer in self.consumers:
            with suppress(UnavailableError):
                consumer.idle()
        is_redis = str(error).startswith("Redis") and not isinstance(error, FullError)
        is_stuck = is_redis and takes_writes(self._config, self._store.clock)
        self.stuck_since = (self.stuck_since or time.monotonic()) if is_stuck else None
        self.stop.wait(TICK_S)

    def _has_room(self) -> bool:
        with suppress(FullError), redis_errors():
            for shard in self._store.shards:
                probe = Commit(shard, needs_room=True)
                probe.call("HEXISTS", shard.key("terms"), "format")
                probe.apply()
            return True
        return False

    def _tick(self) -> None:
        workers.beat(self._store, self._name, str(self.trouble) if self.trouble else None)
        for consumer in self.consumers:
            consumer.confirm()
        for queue_manager in self._queue_managers:
            queue_manager.follow_journal()
            queue_manager.queue.expire(self._store.clock())
        self._next_tick = time.monotonic() + TICK_S

    def _keep_up(self, is_ending: bool) -> bool:
        """Returns whether work is left, in which case reading must wait."""
        deadline = time.monotonic() + _UPKEEP_S
        while True:
            is_behind = _any_of_all(matcher.step() for matcher in self._matchers)
            is_behind = is_behind or _any_of_all(
                queue_manager.close_rounds(is_ending) for queue_manager in self._queue_managers
            )
            is_behind |= _any_of_all(outbox.drain(shard, self._output.write) for shard in self._store.shards)
            if not is_behind or time.monotonic() > deadline:
                return is_behind

    def _pacing(self) -> Callable[[Partition, int], Backpressure]:
        """In a backlog, partitions that run ahead wait, since what they bring would only pile up in Redis."""
        lead, is_full = self._lead, isinstance(self.trouble, FullError)
        is_paced = lead is not None and (is_full or not self._only_files)  # files are merged as they are read
        positions = [position for checkpoint in self._positions() for position in checkpoint] if is_paced else []
        slowest = min((position.watermark for position in positions if position.lag != 0), default=watermarks.FOREVER)

        def pace(partition: Partition, clock: int) -> Backpressure:
            # When Redis is full, labels that lag are what keeps the events there.
            is_label = partition.stream not in ("events", self._config.events.topic)
            frees_memory = is_full and is_label and clock < watermarks.newest(positions)
            is_ahead = clock > slowest + (lead or 0)
            return Backpressure(self._is_behind or (not frees_memory and (is_full or is_ahead)), frees_memory)

        return pace

    def _positions(self) -> list[list[Position]]:
        return [list(stored.values()) for consumer in self.consumers for stored in consumer.stored().values()]

    def _has_read_everything(self) -> bool:
        checkpoints = [checkpoint for consumer in self.consumers for checkpoint in consumer.unblocked() if checkpoint]
        confirmed = min(map(watermarks.confirmed, checkpoints), default=watermarks.FOREVER)
        if confirmed < self._started:
            return False
        self._caught_up = self._caught_up or self._store.clock()
        # Quiet partitions take two ticks to be lifted to their source's clock; under traffic they never quite are.
        is_level = all(
            watermarks.source_watermark(checkpoint) == watermarks.newest(checkpoint) for checkpoint in checkpoints
        )
        return is_level or confirmed > self._caught_up + 4 * TICK_S * times.SECOND

    def _is_settled(self) -> bool:
        return all(matcher.is_idle() for matcher in self._matchers) and not any(map(outbox.backlog, self._store.shards))

    def _expire(self) -> None:
        self._output.expire()
        for task in self._config.feedbacks():
            journal_coverage(self._session, task)
        for checkpoint in (checkpoint for consumer in self.consumers for checkpoint in consumer.stored()):
            checkpoint.expire_pending_letters(self._store.clock() - self._config.output.dead_retention)
            time_series.forget_hours(checkpoint)

    def _chores(self) -> None:
        self._next_chores = time.monotonic() + _CHORES_S
        self._expire()
        if not self._only_files:  # a run on files ends with the same advice
            record_gauges(self._store, report := status(self._config, self._store))
            current = warnings(self._config, report)
            for subject in current.keys() - self._warned:
                log.warning("%s", current[subject])
            self._warned = set(current)


def _any_of_all(steps: Iterable[bool]) -> bool:
    """Unlike `any`, takes every step."""
    return sum(steps) > 0
