"""What the routes share. Labelling and reports each have a session, so that a long report delays no answer."""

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
from streamsample.services.flushing import flush
from streamsample.services.queue.annotations import AnnotationWriter
from streamsample.services.report.reader import ReportReader
from streamsample.services.session import Session
from streamsample.services.status import record_gauges, status
from streamsample.store import workers
from streamsample.store.connection import redis_errors

log = logging.getLogger(__name__)
_UPKEEP_S = 0.5
_GAUGES_S = 30.0


class AppState:
    def __init__(self, labelling: Session, reports: Session) -> None:
        self.config = labelling.config
        self.store = labelling.store
        self.clock = labelling.clock
        journal_lock = threading.Lock()
        self._annotation_writers = {
            name: AnnotationWriter(labelling, name, journal_lock) for name in self.config.queues()
        }
        self._reports_session = reports
        self._reports_lock = threading.Lock()
        self._next_gauges = 0.0
        self.report_reader = lru_cache(len(self.config.tasks) + 3)(partial(ReportReader, reports))

    def annotation_writer(self, task: str) -> AnnotationWriter:
        self.config.queue(task)  # fails with a clear message if the task has no queue
        return self._annotation_writers[task]

    @contextmanager
    def reports_session(self) -> Iterator[Session]:
        """Yields the session for reports, to one request at a time."""
        with self._reports_lock:
            lifecycle.verify(self._reports_session)
            yield self._reports_session

    def run_upkeep(self, stop: threading.Event) -> None:
        """Until `stop`, does for the queues and the output what a worker would, whenever none is running."""
        logged_error = None
        while not stop.wait(_UPKEEP_S):
            try:
                with redis_errors():
                    if not workers.running(self.store):
                        self._do_worker_upkeep()
                logged_error = None
            except (StreamsampleError, OSError) as error:
                if str(error) != logged_error:
                    log.warning("waiting: %s", error)
                logged_error = str(error)

    def _do_worker_upkeep(self) -> None:
        for annotation_writer in self._annotation_writers.values():
            annotation_writer.refresh_queue()
        with self._reports_lock:
            flush(self._reports_session)
            if time.monotonic() > self._next_gauges:
                self._next_gauges = time.monotonic() + _GAUGES_S
                look_up_ends(self._reports_session)
                record_gauges(self.store, status(self.config, self.store))


async def _app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


InjectedState = Annotated[AppState, Depends(_app_state)]
