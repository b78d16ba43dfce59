"""The worker's loop: read and commit, match labels, close rounds, write the output; and wait while a server is down."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from streamsample.core import times, watermarks
from streamsample.core.partitions import Partition
from streamsample.errors import FullError, UnavailableError
from streamsample.services.advice import warnings
from streamsample.services.coverage import journal_coverage
from streamsample.services.session import Session
from streamsample.services.status import record_gauges, status
from streamsample.store import outbox, stages, time_series, workers
from streamsample.store.connection import accepts_writes, has_room, redis_errors
from streamsample.worker.consumer import Backpressure, BackpressurePolicy, Consumer
from streamsample.worker.matcher import Matcher
from streamsample.worker.queue_manager import QueueManager
from streamsample.worker.scoring import ScoringStage

log = logging.getLogger(__name__)
TICK_S = 0.5  # between heartbeats, looks at the partitions' ends, and reads of the journal
_MAX_PROCESSING_S = 1.0  # between two polls, so that the consumer stays in its group
_FIRST_MAINTENANCE_S = 3.0
_MAINTENANCE_S = 30.0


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
        self.consumers = consumers
        self.stop = threading.Event()
        self.trouble: UnavailableError | None = None  # what the worker is waiting for
        self.last_turn = time.monotonic()
        self.stuck_since: float | None = None  # waiting for a Redis that takes writes on new connections
        self._session = session
        self._config = session.config
        self._store = session.store
        self._matchers = matchers
        self._queue_managers = queue_managers
        self._scorers = scorers
        self._checks = checks
        self._name = f"{socket.gethostname()}-{os.getpid()}"
        self._only_files = not any(source.topic for source in self._config.sources().values())
        windows = [matcher.packer.rules.window for matcher in matchers]
        round_lengths = [manager.schedule.length for manager in queue_managers]
        self._max_lead = min(windows + round_lengths, default=None)  # of a partition over one that lags
        self._started_at = session.clock()
        self._caught_up_at: int | None = None
        self._next_tick = 0.0
        self._next_maintenance = time.monotonic() + _FIRST_MAINTENANCE_S
        self._has_backlog = False  # of stored work, which reading must not add to
        self._warned: set[str] = set()

    def run(self, once: bool = False) -> None:
        """Runs until `stop` is set or, with `once` or on files alone, until all that there was has been handled."""
        try:
            while not self.stop.is_set():
                try:
                    with redis_errors():
                        if self._turn(may_end=once or self._only_files):
                            return
                except UnavailableError as error:
                    self._wait_out(error)
                self.last_turn = time.monotonic()
        finally:
            with suppress(UnavailableError), redis_errors():
                workers.leave(self._store, self._name)

    def _turn(self, may_end: bool) -> bool:
        """Does one round of everything. Returns whether the run is over."""
        self._check()
        backpressure = self._backpressure()
        has_read = _run_all(consumer.step(backpressure) for consumer in self.consumers)

        is_tick = time.monotonic() >= self._next_tick or (self._only_files and not has_read)
        if is_tick:
            self._tick()
        is_ending = is_tick and may_end and self._has_read_everything()

        self._check()
        self._has_backlog = self._process_stored(is_ending)
        if is_ending or (is_tick and not has_read):
            for scorer in self._scorers:
                scorer.train_while_idle()
        if time.monotonic() >= self._next_maintenance:
            self._maintain()
        self._note_recovery()

        if is_ending and not self._has_backlog and self._is_idle():
            self._expire()
            return True
        if self._only_files and not has_read:
            time.sleep(TICK_S if self.trouble else 0.005)  # Redis is full, or another process holds a lease
        return False

    def _check(self) -> None:
        for check in self._checks:
            check()

    def _tick(self) -> None:
        workers.send_heartbeat(self._store, self._name, str(self.trouble) if self.trouble else None)
        for consumer in self.consumers:
            consumer.confirm()
        for manager in self._queue_managers:
            manager.refresh_and_publish()
        self._next_tick = time.monotonic() + TICK_S

    def _process_stored(self, is_ending: bool) -> bool:
        """Matches labels, closes rounds and writes the output, for a limited time. Returns whether work is left."""
        deadline = time.monotonic() + _MAX_PROCESSING_S
        while True:
            has_more = _run_all(matcher.step() for matcher in self._matchers)
            if not has_more:  # so that a round does not pick events whose labels have already come
                has_more = _run_all(manager.close_rounds(is_ending) for manager in self._queue_managers)
            has_more |= _run_all(outbox.drain(shard, self._session.output.write) for shard in self._store.shards)
            if not has_more or time.monotonic() > deadline:
                return has_more

    def _backpressure(self) -> BackpressurePolicy:
        """Returns what decides which partitions to pause.

        In a backlog, those that run ahead wait for the slowest, since their records would only pile up in Redis.
        """
        is_full = isinstance(self.trouble, FullError)
        positions = []
        if self._max_lead is not None and (is_full or not self._only_files):  # files are read in time order anyway
            for consumer in self.consumers:
                positions += [each for stored in consumer.stored_positions().values() for each in stored.values()]
        slowest = min((position.watermark for position in positions if position.lag != 0), default=watermarks.FOREVER)

        def decide(partition: Partition, watermark: int) -> Backpressure:
            # When Redis is full, labels that lag are what keeps the events there.
            has_labels = partition.stream not in (stages.EVENTS, self._config.events.topic)
            frees_memory = is_full and has_labels and watermark < watermarks.newest(positions)
            is_ahead = watermark > slowest + (self._max_lead or 0)
            must_wait = (is_full or is_ahead) and not frees_memory
            return Backpressure(is_paused=self._has_backlog or must_wait, may_overfill=frees_memory)

        return decide

    def _wait_out(self, error: UnavailableError) -> None:
        """Pauses after a server's failure. What was under way is then read again from the checkpoints."""
        is_from_redis = str(error).startswith("Redis")
        if is_from_redis and not self._config.redis.url:
            raise error  # nobody would start the private server again
        if type(error) is not type(self.trouble):
            log.warning("waiting: %s", error)
        self.trouble = error
        self._next_tick = 0.0
        for consumer in self.consumers:
            with suppress(UnavailableError):
                consumer.idle()
        if is_from_redis and not isinstance(error, FullError) and accepts_writes(self._config, self._session.clock):
            self.stuck_since = self.stuck_since or time.monotonic()
        else:
            self.stuck_since = None
        self.stop.wait(TICK_S)

    def _note_recovery(self) -> None:
        self.stuck_since = None
        if self.trouble and (not isinstance(self.trouble, FullError) or has_room(self._store)):
            log.info("going on")
            self.trouble = None

    def _has_read_everything(self) -> bool:
        """Tells whether all that the sources had when the worker started has been read."""
        checkpoints = [each for consumer in self.consumers for each in consumer.unblocked_positions() if each]
        confirmed = min(map(watermarks.confirmed, checkpoints), default=watermarks.FOREVER)
        if confirmed < self._started_at:
            return False
        self._caught_up_at = self._caught_up_at or self._session.clock()
        # Quiet partitions take two ticks to get their source's watermark. Under traffic they never quite do.
        are_level = all(watermarks.source_watermark(each) == watermarks.newest(each) for each in checkpoints)
        return are_level or confirmed > self._caught_up_at + 4 * TICK_S * times.SECOND

    def _is_idle(self) -> bool:
        return all(matcher.is_idle() for matcher in self._matchers) and not any(map(outbox.backlog, self._store.shards))

    def _maintain(self) -> None:
        """Deletes what is past its retention, records the dashboard's gauges, and logs new warnings."""
        self._next_maintenance = time.monotonic() + _MAINTENANCE_S
        self._expire()
        if self._only_files:
            return  # such a run ends by printing its status
        report = status(self._config, self._store)
        record_gauges(self._store, report)
        current = warnings(self._config, report)
        for subject in current.keys() - self._warned:
            log.warning("%s", current[subject])
        self._warned = set(current)

    def _expire(self) -> None:
        self._session.output.expire()
        for task in self._config.feedbacks():
            journal_coverage(self._session, task)
        for consumer in self.consumers:
            for checkpoint in consumer.stored_positions():
                checkpoint.expire_pending_letters(self._session.clock() - self._config.output.dead_retention)
                time_series.trim_hours(checkpoint)


def _run_all(steps: Iterable[bool]) -> bool:
    """Runs every step, which `any` would not, and returns whether any returned True."""
    results = list(steps)
    return any(results)
