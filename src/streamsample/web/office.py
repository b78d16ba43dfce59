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
from streamsample.pipeline import lifecycle
from streamsample.pipeline.clerk import Clerk
from streamsample.pipeline.epochs import look_up_ends
from streamsample.pipeline.results import flush
from streamsample.pipeline.session import Session
from streamsample.pipeline.status import status, take_reading
from streamsample.reporting.casework import Casework
from streamsample.store import workers
from streamsample.store.connection import redis_errors

log = logging.getLogger(__name__)
_UPKEEP_S, _READING_S = 0.5, 30.0


class Office:
    def __init__(self, labelling: Session, reading: Session) -> None:
        self.config, self.store = labelling.config, labelling.store
        journal_lock = threading.Lock()
        self._clerks = {name: Clerk(labelling, name, journal_lock) for name in self.config.queues()}
        self._reading, self._reading_lock = reading, threading.Lock()
        self.casework = lru_cache(len(self.config.tasks) + 3)(partial(Casework, reading))

    def clerk(self, task: str) -> Clerk:
        self.config.queue(task)
        return self._clerks[task]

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
                        for clerk in self._clerks.values():
                            clerk.keep_up()
                        with self._reading_lock:
                            flush(self._reading)
                        if time.monotonic() > next_reading:
                            next_reading = time.monotonic() + _READING_S
                            with self._reading_lock:
                                look_up_ends(self._reading)
                            take_reading(self.store, status(self.config, self.store))
                trouble = ""
            except (StreamsampleError, OSError) as error:
                if trouble != (trouble := str(error)):
                    log.warning("waiting: %s", error)


async def _office(request: Request) -> Office:
    office: Office = request.app.state.office
    return office


AtOffice = Annotated[Office, Depends(_office)]
