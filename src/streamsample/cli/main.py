"""Parses the arguments. Nothing heavy is imported until a command runs."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from streamsample.errors import StreamsampleError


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

    run = command("run", "read the sources, until stopped; files are read to their end")
    run.add_argument("--once", action="store_true", help="end when the topics have no lag")
    run.add_argument("--complete-until", metavar="TIME", help='no label up to TIME (or "now") is still to come')

    status = command("status", "print counts, lag, clocks and memory")
    status.add_argument("--json", action="store_true", help="for programs")

    sample = command("sample", "print a sample as JSON Lines", "name")
    sample.add_argument("--since", metavar="TIME", help="only events from this time on")
    sample.add_argument("--until", metavar="TIME", help="only events before this time")
    sample.add_argument("--merge", action="store_true", help="make one reservoir of the windows")

    queue = command("queue", "print a task's open items as JSON Lines, in serving order", "task")
    queue.add_argument("--limit", type=_count, metavar="N", help="only the first N")

    command("label", "take answers from a file with id, label and optionally annotator", "task", "file")

    export = command("export", "print the latest labelled row per event as JSON Lines", "task")
    export.add_argument("--source", choices=["feedback", "answer"], help="only natural labels, or only people's")

    for printer in (sample, queue, export):
        printer.add_argument("--out", type=Path, metavar="FILE", help="write to this .jsonl or .jsonl.gz file")
    return top


def _count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number")
    return int(value)


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    logging.basicConfig(format="streamsample: %(message)s")
    logging.getLogger("streamsample").setLevel(logging.INFO)
    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # it logs each retry; what it gives up on is raised
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the arrays are too small for threads to pay
    try:
        from streamsample.cli import commands

        code: int = getattr(commands, args.command)(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (StreamsampleError, OSError) as error:
        print(f"streamsample: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return code
