"""Parses the arguments. Nothing heavy is imported until a command runs."""

import argparse
import os
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="streamsample",
        description="Samples, delayed labels and a labelling queue for a production model's traffic.",
    )
    config_help = "default: streamsample.toml in this folder"
    top.add_argument("--config", "-c", type=Path, default=Path("streamsample.toml"), metavar="FILE", help=config_help)
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, does: str, *positionals: str, reads_config: bool = True) -> argparse.ArgumentParser:
        own = commands.add_parser(name, help=does, description=does.capitalize() + ".")
        if reads_config:
            own.add_argument("--config", "-c", type=Path, default=argparse.SUPPRESS, metavar="FILE", help=config_help)
        for positional in positionals:
            own.add_argument(positional, metavar=positional.upper())
        return own

    demo = command("demo", "show the whole loop on real data, with nothing to set up", reads_config=False)
    demo.add_argument("folder", nargs="?", type=Path, default=Path("streamsample-demo"), help="default: %(default)s")

    init = command("init", "draft a config from a file or, with --bootstrap, a topic", "source")
    init.add_argument("--bootstrap", metavar="HOST:PORT", help="the Kafka broker")
    init.add_argument("--registry", metavar="URL", help="the schema registry, for Avro")

    command("check", "try the config on real records and servers, and change nothing")

    run = command("run", "read the sources, until stopped; files are read to their end")
    run.add_argument("--once", action="store_true", help="end when the topics have no lag")
    run.add_argument("--complete-until", metavar="TIME", help='no label up to TIME (or "now") is still to come')

    run.add_argument("--workers", type=_count, default=1, metavar="N", help="processes that share the topics")
    run.add_argument("--rebuild", action="store_true", help="if Redis was wiped, start from the sources and journal")
    run.add_argument("--skip-gaps", action="store_true", help="go on where Kafka has deleted unread records")

    status = command("status", "print counts, lag, clocks and memory")
    status.add_argument("--json", action="store_true", help="for programs")

    sample = command("sample", "print a sample as JSON Lines", "name")
    sample.add_argument("--merge", action="store_true", help="make one reservoir of the windows")

    queue = command("queue", "print a task's open items as JSON Lines, in serving order", "task")
    queue.add_argument("--limit", type=_count, metavar="N", help="only the first N")

    command("label", "take answers from a file with id, label and optionally annotator", "task", "file")

    serve = command("serve", "run the labelling page, the dashboard and the HTTP API")
    serve.add_argument("--listen", metavar="HOST:PORT", help="default: serve.listen, or 127.0.0.1:8700")

    report = command("report", "print production's quality, with intervals", "task")
    report.add_argument("--by", metavar="FIELD", help="also for each value of this field")
    report.add_argument("--every", metavar="DURATION", help="the length of a period, such as 1d")
    report.add_argument(
        "--precision", type=float, default=0.9, metavar="SHARE", help="find the threshold that gives it"
    )
    report.add_argument("--window", metavar="DURATION", help="tell what this feedback window would catch")
    report.add_argument("--json", action="store_true", help="for programs")

    studio = command("label-studio", "keep a Label Studio project fed with items, and take its answers", "task")
    studio.add_argument("--once", action="store_true", help="one exchange, then end")

    export = command("export", "print the latest labelled row per event as JSON Lines", "task")
    export.add_argument(
        "--source", choices=["feedback", "answer", "queue"], help="only natural labels, people's, or the rounds' picks"
    )

    def on_table(own: argparse.ArgumentParser) -> argparse.ArgumentParser:
        columns: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
        own.add_argument("--ignore", **columns, help="columns that are not features")
        own.add_argument("--categorical", **columns, help="columns whose numbers are codes")
        own.add_argument(
            "--numeric",
            action=argparse.BooleanOptionalAction,
            help="the label is a quantity; default: if over 20 numbers",
        )
        own.add_argument("--json", action="store_true", help="for programs")
        return own

    simulate = on_table(command("simulate", "compare strategies on a labelled file", "file", reads_config=False))
    simulate.add_argument("--label", required=True, metavar="COLUMN", help="the column to predict")
    simulate.add_argument(
        "--strategy",
        nargs="+",
        default=["default"],
        metavar="NAME",
        help="beside random: margin (the default), least_confidence, entropy, committee, spread, or module:function",
    )
    simulate.add_argument("--budget", nargs="+", type=_count, default=[400], metavar="N", help="labels; default: 400")
    simulate.add_argument("--delay", nargs="+", type=_count, default=[0], metavar="N", help="rounds that answers take")
    simulate.add_argument("--seeds", type=_count, default=5, metavar="N", help="default: %(default)s")
    simulate.add_argument("--model", metavar="MODULE:NAME", help="a river estimator in place of the default model")
    simulate.add_argument("--in-order", action="store_true", help="keep the rows' order, to see drift; else shuffled")
    simulate.add_argument("--pool", action="store_true", help="offer all rows in every round, not as a stream")
    simulate.add_argument(
        "--plot", type=Path, metavar="FILE", help="an SVG; default without --json: learning-curves.svg"
    )

    command("explain", "tell what became of one event, and why", "id")

    dead = command("dead", "print the dead letters as JSON Lines, or replay them")
    dead.add_argument("--replay", nargs="?", const="", metavar="FILE", help="try them again, or FILE's mended ones")

    reset = command("reset", "forget the state of one sample or task")
    reset.add_argument("kind", choices=["sample", "task"])
    reset.add_argument("name", metavar="NAME")

    for reader in (sample, report):
        reader.add_argument("--since", metavar="TIME", help="only events from this time on")
        reader.add_argument("--until", metavar="TIME", help="only events before this time")
    for printer in (sample, queue, export, dead):
        printer.add_argument(
            "--out", type=Path, metavar="FILE", help="write to this .jsonl or .csv file; .gz compresses it"
        )
    return top


def _count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number")
    return int(value)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the arrays are too small for threads to pay
    from streamsample.cli import running

    commands = import_module("streamsample.cli.tables" if args.command == "simulate" else "streamsample.cli.commands")
    return running.guarded(partial(getattr(commands, args.command.replace("-", "_")), args))
