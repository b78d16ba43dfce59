"""One function per command, each returning its exit code. Slow imports are left to the commands that need them."""

import json
import logging
import sys
import threading
from argparse import Namespace
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from streamsample.cli.render_status import render_status
from streamsample.cli.running import load_config, on_signal
from streamsample.config.base import read_argument, read_duration, read_instant
from streamsample.config.servers import read_address
from streamsample.formats.writing import write_lines, write_table
from streamsample.services import fingerprint, lifecycle, results
from streamsample.services.advice import advised_status
from streamsample.services.epochs import look_up_ends
from streamsample.services.queue.answer_files import record_answers
from streamsample.services.session import Session, open_session
from streamsample.services.status import queue_status

log = logging.getLogger(__name__)
_REFUSALS_SHOWN = 20


def demo(args: Namespace) -> int:
    from streamsample.cli.demo import run_demo

    run_demo(args.folder, args.clock)
    return 0


def init(args: Namespace) -> int:
    from streamsample.inspection.draft import write_draft

    print(write_draft(args.config, args.source, args.bootstrap, args.registry, args.clock))
    return 0


def check(args: Namespace) -> int:
    from streamsample.inspection.checkup import FAIL, checkup

    has_failed = False
    for verdict, finding in checkup(load_config(args), args.clock):
        print(f"{verdict:5} {finding}", flush=True)
        has_failed |= verdict == FAIL
    return int(has_failed)


def run(args: Namespace) -> int:
    from streamsample.cli import daemon

    code = 0
    config = load_config(args)
    with open_session(config, args.clock) as session:
        if args.workers > 1 and any(source.topic for source in config.sources().values()):
            lifecycle.prepare(session, args.rebuild)
            args.rebuild = False  # a worker that is started again must not take a later wipe for granted
            code = daemon.supervise(args)
        else:
            daemon.work(session, args)
        if not code and config.monitoring.log_format == "text":
            print(render_status(advised_status(session.config, session.store)), file=sys.stderr)
    return code


def status(args: Namespace) -> int:
    with verified(args) as session:
        look_up_ends(session)
        figures = advised_status(session.config, session.store)
    print(json.dumps(figures, indent=2) if args.json else render_status(figures))
    return 0


def sample(args: Namespace) -> int:
    since, until = _time_range(args)
    with verified(args) as session:
        rows = results.sample(session, args.name, since, until, args.merge)
    return _print(rows, args.out, "no rows; `streamsample status` shows what has been read")


def queue(args: Namespace) -> int:
    with verified(args) as session:
        items = results.open_items(session, args.task, args.limit)
        reason = None if items else queue_status(session.config, session.store, args.task)["why_empty"]
    return _print(items, args.out, f"the queue is empty: {reason}" if reason else "no rows")


def label(args: Namespace) -> int:
    with verified(args) as session:
        receipt = record_answers(session, args.task, Path(args.file), args.overrule)
    print(
        f"{receipt.recorded:,} answers recorded, {receipt.already_known:,} already known, "
        f"{receipt.blank:,} without a label, {len(receipt.refused):,} refused"
    )
    return _refuse([f"{args.file}, {refusal}" for refusal in receipt.refused])


def serve(args: Namespace) -> int:
    from streamsample.web import server

    config = load_config(args)
    address = read_argument(read_address, "--listen", args.listen) or config.serve.listen
    stop = threading.Event()
    on_signal(stop.set)
    server.serve(config, address, stop, args.clock)
    return 0


def report(args: Namespace) -> int:
    from streamsample.cli.render_report import render_report
    from streamsample.services.report import sections
    from streamsample.services.report.reader import ReportReader
    from streamsample.stats.breakdown import ReportOptions

    since, until = _time_range(args)
    every = read_duration("--every", args.every)
    window = read_duration("--window", args.window)
    question = ReportOptions(since, until, every, args.precision, window)
    with verified(args) as session:
        figures = sections.report(ReportReader(session, args.task, args.by), question)
    print(json.dumps(figures, indent=2) if args.json else render_report(figures))
    return 0


def label_studio(args: Namespace) -> int:
    from streamsample.label_studio.loop import keep_syncing

    stop = threading.Event()
    on_signal(stop.set)
    with verified(args) as session:
        keep_syncing(session, args.task, stop, args.once)
    return 0


def export(args: Namespace) -> int:
    from streamsample.services.export.training_set import Export, Filters

    as_of = read_instant("--as-of", args.as_of, args.clock)
    since, until = _time_range(args)
    filters = Filters(
        args.source, args.with_functions, as_of, since, until, args.drop_suspects, args.split, args.entity
    )
    # An export reads the output, so it works whatever Redis has lost.
    with open_session(load_config(args), args.clock) as session:
        fingerprint.check(session.config, session.store, with_parts=False)
        with Export(session, args.task, filters) as rows:
            if args.out:
                write_table(args.out, rows, rows.manifest)
            else:
                if args.split:  # a first pass, so that a split that cannot be made is refused before a row is printed
                    deque(rows, maxlen=0)
                write_lines(sys.stdout.buffer, rows)
            _log_unweighted(rows.manifest())
    return 0


def explain(args: Namespace) -> int:
    from streamsample.inspection.explanation import explanation

    with verified(args) as session:
        print("\n".join(explanation(session, args.id)))
    return 0


def dead(args: Namespace) -> int:
    from streamsample.worker import dead_letters

    with verified(args) as session:
        if args.replay is None:
            return _print(dead_letters.outstanding(session), args.out, "no dead letters")
        replayed, failures = dead_letters.replay(session, Path(args.replay) if args.replay else None)
    print(f"{replayed:,} dead letters replayed, {len(failures):,} still fail")
    return _refuse(failures)


def reset(args: Namespace) -> int:
    with open_session(load_config(args), args.clock) as session:
        parts = lifecycle.reset(session, args.kind, args.name)
    print(f"Reset {', '.join(parts)}. The next run starts from the oldest records that the sources still have.")
    return 0


@contextmanager
def verified(args: Namespace) -> Iterator[Session]:
    """Opens a session, and fails unless the stored state fits the config."""
    with open_session(load_config(args), args.clock) as session:
        lifecycle.verify(session)
        yield session


def _time_range(args: Namespace) -> tuple[int | None, int | None]:
    return read_instant("--since", args.since, args.clock), read_instant("--until", args.until, args.clock)


def _log_unweighted(manifest: Mapping[str, Any]) -> None:
    if not manifest["rows"]:
        log.info("no labelled rows yet; `streamsample status` shows what is waiting")
    by_window = manifest["counts"]["window"]
    if count := by_window.get("open"):
        log.info("%d rows are of windows still open, whose other labels are yet to come; they have no weight", count)
    if count := by_window.get("uncovered"):
        log.info("%d rows are of windows that the labels cover only in part; they have no weight", count)


def _refuse(refusals: Sequence[str]) -> int:
    """Logs the first refusals, and returns the exit code."""
    for refusal in refusals[:_REFUSALS_SHOWN]:
        log.error("%s", refusal)
    return 1 if refusals else 0


def _print(rows: Sequence[Struct], out: Path | None, if_empty: str) -> int:
    if not rows:
        log.info("%s", if_empty)
    if out is None:
        write_lines(sys.stdout.buffer, rows)
    else:
        write_table(out, rows)
    return 0
