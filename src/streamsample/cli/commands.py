"""One function per command, each returning its exit code."""

import gc
import gzip
import json
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from msgspec import Struct

from streamsample.cli.render import render
from streamsample.config.base import read_instant
from streamsample.config.pipeline import Config
from streamsample.errors import InputError
from streamsample.pipeline import results
from streamsample.pipeline.advice import warnings
from streamsample.pipeline.answers import take_answers
from streamsample.pipeline.session import Session, open_session
from streamsample.pipeline.status import Report
from streamsample.pipeline.status import status as read_status
from streamsample.records import times
from streamsample.records.rows import lines

_REFUSALS_SHOWN = 20


def demo(args: Namespace) -> int:
    from streamsample.cli.demo import run_demo

    run_demo(args.folder)
    return 0


def run(args: Namespace) -> int:
    from streamsample.pipeline.wiring import open_worker

    gc.set_threshold(200_000)  # batches make many objects and no cycles; the default costs a fifth of the time
    complete_until = _time("--complete-until", args.complete_until)
    with _session(args) as session:
        with open_worker(session, complete_until) as worker:

            def finish_batch(number: int, _: object) -> None:
                worker.stop.set()
                signal.signal(number, signal.SIG_DFL)  # a second one ends it at once, which is safe too

            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, finish_batch)
            worker.run(args.once)
        print(render(_report(session)), file=sys.stderr)
    return 0


def status(args: Namespace) -> int:
    with _session(args) as session:
        report = _report(session)
    print(json.dumps(report, indent=2) if args.json else render(report))
    return 0


def sample(args: Namespace) -> int:
    since, until = _time("--since", args.since), _time("--until", args.until)
    with _session(args) as session:
        rows = results.sample(session, args.name, since, until, args.merge)
    return _print(rows, args.out, "no rows; `streamsample status` shows what has been read")


def queue(args: Namespace) -> int:
    with _session(args) as session:
        items = results.open_items(session, args.task)
        reason = None if items else _report(session)["tasks"][args.task]["queue"]["why_empty"]
    return _print(items[: args.limit], args.out, f"the queue is empty: {reason}" if reason else "no rows")


def label(args: Namespace) -> int:
    with _session(args) as session:
        receipt = take_answers(session, args.task, Path(args.file))
    for refusal in receipt.refused[:_REFUSALS_SHOWN]:
        print(f"streamsample: {args.file}, {refusal}", file=sys.stderr)
    print(
        f"{receipt.recorded:,} answers recorded, {receipt.already_known:,} already known, "
        f"{receipt.blank:,} without a label, {len(receipt.refused):,} refused"
    )
    return 1 if receipt.refused else 0


def export(args: Namespace) -> int:
    with _session(args) as session:
        rows = results.export(session, args.task, args.source)
    return _print(rows, args.out, "no labelled rows yet; `streamsample status` shows what is waiting")


def _session(args: Namespace) -> AbstractContextManager[Session]:
    return open_session(Config.load(args.config))


def _report(session: Session) -> Report:
    report = read_status(session.config, session.store)
    return report | {"warnings": list(warnings(session.config, report).values())}


def _time(option: str, value: str | None) -> int | None:
    return None if value is None else times.now() if value == "now" else read_instant(option, value)


def _print(rows: Sequence[Struct], out: Path | None, if_empty: str) -> int:
    if not rows:
        print(f"streamsample: {if_empty}", file=sys.stderr)
    if out is None:
        sys.stdout.buffer.write(lines(rows))
    elif {".csv", ".tsv", ".parquet", ".xlsx"} & set(out.suffixes):
        raise InputError(f"--out writes JSON Lines, so {out} should end in .jsonl or .jsonl.gz")
    else:
        out.write_bytes(gzip.compress(lines(rows)) if out.suffix == ".gz" else lines(rows))
    return 0
