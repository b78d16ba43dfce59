"""`run`: one worker in this process, or several in processes that this one restarts."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from argparse import Namespace
from contextlib import nullcontext
from multiprocessing.process import BaseProcess

from streamsample.cli.running import guarded, load_config, on_signal
from streamsample.config.base import read_instant
from streamsample.pipeline.session import Session, open_session
from streamsample.pipeline.wiring import open_worker

log = logging.getLogger(__name__)


def work(session: Session, args: Namespace, number: int = 0) -> None:
    complete_until = read_instant("--complete-until", args.complete_until)
    with open_worker(session, complete_until, args.rebuild, args.skip_gaps) as worker:
        on_signal(worker.stop.set)
        if session.config.monitoring.listen:
            from streamsample.monitoring.endpoints import serving
        with serving(session, worker, number) if session.config.monitoring.listen else nullcontext():
            worker.run(args.once)


def supervise(args: Namespace) -> int:
    """A worker that is killed, or finds a server down at its start, is started again. Any other error ends all."""
    stop, code = threading.Event(), 0
    on_signal(stop.set)
    running = {number: _start(args, number) for number in range(args.workers)}
    while running and not stop.wait(0.2):
        for number, process in list(running.items()):
            if process.exitcode == 0:
                del running[number]
            elif process.exitcode and (process.exitcode < 0 or process.exitcode == os.EX_TEMPFAIL):
                log.warning("worker %d ended with code %d; starting it again", number, process.exitcode)
                running[number] = _start(args, number)
            elif process.exitcode:
                code = process.exitcode
                stop.set()
    for process in running.values():
        process.terminate()
    for process in running.values():
        process.join()
    return code


def _start(args: Namespace, number: int) -> BaseProcess:
    process = multiprocessing.get_context("spawn").Process(target=_child, args=(args, number))
    process.start()
    return process


def _child(args: Namespace, number: int) -> None:
    def follow_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    def run() -> int:
        with open_session(load_config(args)) as session:
            work(session, args, number)
        return 0

    os.setpgid(0, 0)  # Ctrl-C is for the parent, which then asks each worker once
    threading.Thread(target=follow_parent, daemon=True).start()
    sys.exit(guarded(run))
