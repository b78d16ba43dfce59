"""What the routes share. Labelling and reading each have a session, so that a long report delays no answer."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Annotated

from fastapi import Depends, Request

from streamsample.errors import StreamsampleError
from streamsample.services import lifecycle
from streamsample.services.epochs import look_up_ends
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.report.reader import ReportReader
from streamsample.services.results import flush
from streamsample.services.session import Session
from streamsample.services.status import record_gauges, status
from streamsample.store import workers
from streamsample.store.connection import redis_errors

log = logging.getLogger(__name__)
_UPKEEP_S, _READING_S = 0.5, 30.0


class AppState:
    def __init__(self, labelling: Session, reading: Session) -> None:
        self.config, self.store = labelling.config, labelling.store
        self.clock = labelling.clock
        journal_lock = threading.Lock()
        self._annotation_writers = {
            name: AnnotationWriter(labelling, name, journal_lock) for name in self.config.queues()
        }
        self._reading, self._reading_lock = reading, threading.Lock()
        self.report_reader = lru_cache(len(self.config.tasks) + 3)(partial(ReportReader, reading))

    def annotation_writer(self, task: str) -> AnnotationWriter:
        self.config.queue(task)
        return self._annotation_writers[task]

    @contextmanager
    def reading(self) -> Iterator[Session]:
        with self._reading_lock:
            lifecycle.verify(self._reading)
            yield self._reading

    def keep_up(self, stop: threading.Event) -> None:
        """Until `stop`, does for the queues and the output what a worker would, whenever none is running."""
        next_reading, trouble = 0.0, ""
        while not stop.wait(_UPKEEP_S):
            try:
                with redis_errors():
                    if not workers.running(self.store):
                        for annotation_writer in self._annotation_writers.values():
                            annotation_writer.keep_up()
                        with self._reading_lock:
                            flush(self._reading)
                        if time.monotonic() > next_reading:
                            next_reading = time.monotonic() + _READING_S
                            with self._reading_lock:
                                look_up_ends(self._reading)
                            record_gauges(self.store, status(self.config, self.store))
                trouble = ""
            except (StreamsampleError, OSError) as error:
                if trouble != (trouble := str(error)):
                    log.warning("waiting: %s", error)


async def _app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


InjectedState = Annotated[AppState, Depends(_app_state)]
