"""Parses the arguments. Nothing heavy is imported until a command runs."""

import argparse
import atexit
import gc
import os
from collections.abc import Callable, Sequence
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

    def command(
        name: str,
        does: str,
        *positionals: str,
        reads_config: bool = True,
        home: str = "commands",
        under: Any = commands,
    ) -> argparse.ArgumentParser:
        """`home` is the module with the command's function."""
        own: argparse.ArgumentParser = under.add_parser(name, help=does, description=does[0].upper() + does[1:] + ".")
        own.set_defaults(home=home, function=name.replace("-", "_"))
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

    label = command("label", "take answers from a file with id, label and optionally annotator", "task", "file")
    label.add_argument("--overrule", action="store_true", help="replace other annotators' answers")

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
    sources = ["feedback", "answer", "function", "queue"]
    export.add_argument("--source", choices=sources, help="only labels from there; the queue's are its rounds' picks")
    export.add_argument("--with-functions", action="store_true", help="use labelling functions where no label is")
    export.add_argument("--as-of", metavar="TIME", help="exactly what was known then")
    export.add_argument("--split", nargs="+", type=float, default=(), metavar="SHARE", help="by time, like 70 15 15")
    export.add_argument("--entity", metavar="FIELD", help="keep each of its values in one split")
    export.add_argument("--drop-suspects", action="store_true", help="leave out what `audit labels` doubts")

    def on_table(own: argparse.ArgumentParser, needs_label: bool = True) -> argparse.ArgumentParser:
        own.add_argument("--label", required=needs_label, metavar="COLUMN", help="the column to predict")
        columns: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
        own.add_argument("--ignore", **columns, help="columns that are not features")
        own.add_argument("--classes", nargs="+", type=_label, metavar="CLASS", help="if the label column lacks some")
        own.add_argument("--categorical", **columns, help="columns whose numbers are codes")
        own.add_argument(
            "--numeric",
            action=argparse.BooleanOptionalAction,
            help="the label is a quantity; default: if over 20 numbers",
        )
        own.add_argument("--json", action="store_true", help="for programs")
        return own

    simulate = on_table(
        command("simulate", "compare strategies on a labelled file", "file", reads_config=False, home="simulate")
    )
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

    audits = command("audit", "look for wrong labels or leaks", reads_config=False).add_subparsers(
        required=True, metavar="WHAT"
    )
    labels = command("labels", "find the labels that are likely wrong", home="audits", under=audits)
    labels.add_argument("file", metavar="FILE|TASK", help="a file with --label; else a task of the pipeline")
    on_table(labels, needs_label=False).add_argument(
        "--requeue", type=_count, metavar="N", help="ask again of the worst N"
    )

    functions = command(
        "functions", "judge labelling functions on a file", "file", reads_config=False, home="audits", under=audits
    )
    on_table(functions).add_argument("--rules", required=True, type=Path, metavar="FILE", help="the functions, in TOML")

    leakage = command(
        "leakage",
        "look for leaks; exits with 1 on finding one",
        "file",
        reads_config=False,
        home="leakage",
        under=audits,
    )
    on_table(leakage).add_argument("--time", metavar="COLUMN", help="when each prediction was made")
    leakage.add_argument("--window", metavar="DURATION", help="how long after that a label is decided")
    leakage.add_argument("--entity", metavar="COLUMN", help="the user or thing that a row is about")
    leakage.add_argument("--first-known", metavar="COLUMN", help="when the entity first became known")
    leakage.add_argument("--train", metavar="MODULE:NAME", help="your own preparation and training, for the reruns")

    prepare = command(
        "prepare", "put a table through steps, such as a split or SMOTE", "file", reads_config=False, home="prepare"
    )
    on_table(prepare).add_argument(
        "--step", action="append", required=True, help='in order; like "smote(neighbours=3)"'
    )
    prepare.add_argument("--out", required=True, type=Path, metavar="FILE", help="a .jsonl, .csv or .parquet file")

    mix = command(
        "mix", "plan the training of several tasks, in single-task batches", reads_config=False, home="prepare"
    )
    mix.add_argument("files", nargs="+", type=Path, metavar="FILE", help="one table per task")
    mix.add_argument("--epochs", type=_count, default=5, metavar="N", help="default: %(default)s")
    mix.add_argument("--batch", type=_count, default=32, metavar="N", help="default: %(default)s")
    mix.add_argument(
        "--power", type=float, metavar="A", help="tasks are drawn by size to this power; default: 1 to 0.2"
    )
    mix.add_argument("--weights", choices=["equal", "inverse"], default="equal", help="of the tasks' losses")
    mix.add_argument("--seed", type=_count, default=0, metavar="N", help="default: %(default)s")

    command("explain", "tell what became of one event, and why", "id")

    dead = command("dead", "print the dead letters as JSON Lines, or replay them")
    dead.add_argument("--replay", nargs="?", const="", metavar="FILE", help="try them again, or FILE's mended ones")

    reset = command("reset", "forget the state of one sample or task")
    reset.add_argument("kind", choices=["sample", "task"])
    reset.add_argument("name", metavar="NAME")

    for reader in (sample, report, export):
        reader.add_argument("--since", metavar="TIME", help="only events from this time on")
        reader.add_argument("--until", metavar="TIME", help="only events before this time")
    for printer in (sample, queue, export, dead):
        printer.add_argument("--out", type=Path, metavar="FILE", help="write to this .jsonl, .csv or .parquet file")
    return top


def _label(value: str) -> bool | int | str:
    return int(value) if value.isdecimal() else {"true": True, "false": False}.get(value, value)


def _count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number")
    return int(value)


def main(argv: Sequence[str] | None = None, clock: Callable[[], int] | None = None) -> int:
    """Runs a command, and returns its exit code. `clock` stands in for the system's wall clock."""
    args = parser().parse_args(argv)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the arrays are too small for threads to pay
    atexit.register(gc.freeze)  # spares the interpreter a last search of every module for cycles
    gc.disable()  # imports make no garbage
    from streamsample.cli import running
    from streamsample.core.times import system_clock

    gc.enable()
    args.clock = clock or system_clock
    return running.guarded(lambda: getattr(import_module(f"streamsample.cli.{args.home}"), args.function)(args))
