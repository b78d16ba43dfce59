"""`run`: one worker in this process, or several in processes that this one restarts."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from argparse import Namespace
from contextlib import ExitStack
from multiprocessing.process import BaseProcess

from streamsample.cli.running import guarded, load_config, on_signal
from streamsample.config.base import read_instant
from streamsample.errors import ReopenError, UnavailableError
from streamsample.services.session import Session, open_session
from streamsample.store.connection import redis_errors
from streamsample.worker.assembly import open_worker

log = logging.getLogger(__name__)
_FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 30.0
_STEADY_S = 60.0  # a worker that has run for so long is next restarted after the first pause again


def work(session: Session, args: Namespace, number: int = 0) -> None:
    """Runs one worker, and opens it afresh whenever what it learned at its start no longer holds."""
    complete_until = read_instant("--complete-until", args.complete_until, args.clock)
    stop = threading.Event()
    is_first = True
    while not stop.is_set():
        with ExitStack() as stack:
            try:
                with redis_errors():
                    opened = open_worker(session, complete_until, args.rebuild and is_first, args.skip_gaps)
                    worker = stack.enter_context(opened)
            except UnavailableError as error:
                if is_first:
                    raise
                log.warning("waiting: %s", error)
                stop.wait(_FIRST_PAUSE_S)
                continue
            is_first = False
            worker.stop = stop
            on_signal(stop.set)
            if session.config.monitoring.listen:
                from streamsample.worker.endpoints import serving

                stack.enter_context(serving(session, worker, number))
            try:
                worker.run(args.once)
            except ReopenError as reason:
                log.warning("%s; starting afresh", reason)
            else:
                return


class _Child:
    """One worker's process, which is started again after a pause that doubles with each early end."""

    def __init__(self, args: Namespace, number: int) -> None:
        self._args = args
        self._number = number
        self._pause = _FIRST_PAUSE_S
        self._started = time.monotonic()
        self._restart_at: float | None = None
        self.process = _start(args, number)

    def restart_when_due(self) -> None:
        now = time.monotonic()
        if self._restart_at is None:
            if now - self._started > _STEADY_S:
                self._pause = _FIRST_PAUSE_S
            code = self.process.exitcode
            log.warning("worker %d ended with code %d; starting it again in %g s", self._number, code, self._pause)
            self._restart_at = now + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_S)
        elif now >= self._restart_at:
            self._restart_at = None
            self._started = now
            self.process = _start(self._args, self._number)


def supervise(args: Namespace) -> int:
    """Runs the workers until they end, and returns the exit code.

    A worker that is killed, or finds a server down at its start, is started again. Any other error ends them all.
    """
    stop = threading.Event()
    code = 0
    on_signal(stop.set)
    children = [_Child(args, number) for number in range(args.workers)]
    while children and not stop.wait(0.2):
        for child in list(children):
            exit_code = child.process.exitcode
            if exit_code == 0:
                children.remove(child)
            elif exit_code and (exit_code < 0 or exit_code == os.EX_TEMPFAIL):
                child.restart_when_due()
            elif exit_code:
                code = exit_code
                stop.set()
    for child in children:
        child.process.terminate()
    for child in children:
        child.process.join()
    return code


def _start(args: Namespace, number: int) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_run_child, args=(args, number))
    process.start()
    return process


def _run_child(args: Namespace, number: int) -> None:
    def stop_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    def run() -> int:
        with open_session(load_config(args), args.clock) as session:
            work(session, args, number)
        return 0

    os.setpgid(0, 0)  # Ctrl-C is for the parent, which then asks each worker once
    threading.Thread(target=stop_with_parent, daemon=True).start()
    sys.exit(guarded(run))
