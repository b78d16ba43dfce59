"""The command line's arguments and entry point.

Nothing heavy is imported until a command runs, so that `--help` is quick. Each command names the module in this
package that has its function, and the function is named after the command.
"""

import argparse
import atexit
import gc
import os
from argparse import ArgumentParser
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

_Commands: TypeAlias = "argparse._SubParsersAction[ArgumentParser]"
_CONFIG_HELP = "default: streamsample.toml in this folder"
_DEFAULT_HELP = "default: %(default)s"


def main(argv: Sequence[str] | None = None, clock: Callable[[], int] | None = None) -> int:
    """Runs a command, and returns its exit code. `clock` stands in for the system's wall clock."""
    args = parser().parse_args(argv)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # The arrays are too small to gain from threads.
    atexit.register(gc.freeze)  # This skips a last garbage collection of every module at exit.
    gc.disable()  # Imports make no garbage, so collecting during them only costs time.
    from streamsample.cli import running
    from streamsample.core.times import system_clock

    gc.enable()
    args.clock = clock or system_clock

    def run_command() -> int:
        module = import_module(f"streamsample.cli.{args.module}")
        exit_code: int = getattr(module, args.function)(args)
        return exit_code

    return running.guarded(run_command)


def parser() -> ArgumentParser:
    """Returns the parser for all commands."""
    root = ArgumentParser(
        prog="streamsample",
        description="Samples, delayed labels and a labelling queue for a production model's traffic.",
    )
    root.add_argument("--version", action=_PrintVersion, nargs=0, help="show the version and exit")
    root.add_argument("--config", "-c", type=Path, default=Path("streamsample.toml"), metavar="FILE", help=_CONFIG_HELP)
    commands = root.add_subparsers(dest="command", required=True, metavar="COMMAND")
    _add_set_up_commands(commands)
    _add_pipeline_commands(commands)
    _add_labelling_commands(commands)
    _add_result_commands(commands)
    _add_simulate(commands)
    _add_audits(commands)
    _add_preparation_commands(commands)
    return root


class _PrintVersion(argparse.Action):
    """Looks the version up only when it is asked for, since importing importlib.metadata would slow every command."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            version = metadata.version("streamsample")
        except metadata.PackageNotFoundError:
            version = "(not installed, so the version is unknown)"
        print(f"streamsample {version}")
        parser.exit()


def _add_set_up_commands(commands: _Commands) -> None:
    demo = _add_command(commands, "demo", "run a pipeline on real data, with nothing to set up", reads_config=False)
    demo.add_argument("folder", nargs="?", type=Path, default=Path("streamsample-demo"), help=_DEFAULT_HELP)

    init = _add_command(commands, "init", "draft a config from a file or, with --bootstrap, a topic", "source")
    init.add_argument("--bootstrap", metavar="HOST:PORT", help="the Kafka broker")
    init.add_argument("--registry", metavar="URL", help="the schema registry, for Avro")

    _add_command(commands, "check", "try the config on real records and servers, and change nothing")


def _add_pipeline_commands(commands: _Commands) -> None:
    run = _add_command(commands, "run", "read the sources, until stopped; files are read to their end")
    run.add_argument("--once", action="store_true", help="end when the topics have no lag")
    run.add_argument("--complete-until", metavar="TIME", help='no label up to TIME (or "now") is still to come')
    run.add_argument("--workers", type=_count, default=1, metavar="N", help="processes that share the topics")
    run.add_argument("--rebuild", action="store_true", help="if Redis was wiped, start from the sources and journal")
    run.add_argument("--skip-gaps", action="store_true", help="go on where Kafka has deleted unread records")

    status = _add_command(commands, "status", "print record counts, lag, watermarks and memory")
    _add_json_option(status)

    _add_command(commands, "explain", "tell what became of one event, and why", "id")

    dead = _add_command(commands, "dead", "print the dead letters as JSON Lines, or replay them")
    dead.add_argument("--replay", nargs="?", const="", metavar="FILE", help="try them again, or FILE's corrected ones")
    _add_out_option(dead)

    reset = _add_command(commands, "reset", "forget the state of one sample or task")
    reset.add_argument("kind", choices=["sample", "task"])
    reset.add_argument("name", metavar="NAME")


def _add_labelling_commands(commands: _Commands) -> None:
    serve = _add_command(commands, "serve", "run the labelling page, the dashboard and the HTTP API")
    serve.add_argument("--listen", metavar="HOST:PORT", help="default: serve.listen, or 127.0.0.1:8700")

    queue = _add_command(commands, "queue", "print a task's open items as JSON Lines, in serving order", "task")
    queue.add_argument("--limit", type=_count, metavar="N", help="only the first N")
    _add_out_option(queue)

    summary = "take answers from a file with id, label and optionally annotator"
    label = _add_command(commands, "label", summary, "task", "file")
    label.add_argument("--overrule", action="store_true", help="replace other annotators' answers")

    summary = "keep a Label Studio project supplied with items, and take its answers"
    label_studio = _add_command(commands, "label-studio", summary, "task")
    label_studio.add_argument("--once", action="store_true", help="make one exchange, then end")


def _add_result_commands(commands: _Commands) -> None:
    sample = _add_command(commands, "sample", "print a sample as JSON Lines", "name")
    sample.add_argument("--merge", action="store_true", help="merge the windows' reservoirs into one")
    _add_time_range_options(sample)
    _add_out_option(sample)

    report = _add_command(commands, "report", "print production's quality, with intervals", "task")
    report.add_argument("--by", metavar="FIELD", help="also for each value of this field")
    report.add_argument("--every", metavar="DURATION", help="the length of a period, such as 1d")
    report.add_argument(
        "--precision", type=float, default=0.9, metavar="SHARE", help="find the threshold that gives this precision"
    )
    report.add_argument("--window", metavar="DURATION", help="tell what this feedback window would catch")
    _add_json_option(report)
    _add_time_range_options(report)

    export = _add_command(commands, "export", "print the latest labelled row per event as JSON Lines", "task")
    export.add_argument(
        "--source",
        choices=["feedback", "answer", "function", "queue"],
        help="only labels from this source; queue means the events that rounds picked",
    )
    export.add_argument("--with-functions", action="store_true", help="let labelling functions fill in missing labels")
    export.add_argument("--as-of", metavar="TIME", help="only what was known at this time")
    export.add_argument("--split", nargs="+", type=float, default=(), metavar="SHARE", help="by time, like 70 15 15")
    export.add_argument("--entity", metavar="FIELD", help="keep each value of this field in one split")
    export.add_argument("--drop-suspects", action="store_true", help="leave out what `audit labels` doubts")
    _add_time_range_options(export)
    _add_out_option(export)


def _add_simulate(commands: _Commands) -> None:
    simulate = _add_command(
        commands, "simulate", "compare strategies on a labelled file", "file", reads_config=False, module="simulate"
    )
    _add_table_options(simulate)
    simulate.add_argument(
        "--strategy",
        nargs="+",
        default=["default"],
        metavar="NAME",
        help="beside random: margin (the default), least_confidence, entropy, committee, spread, or module:function",
    )
    simulate.add_argument("--budget", nargs="+", type=_count, default=[400], metavar="N", help="labels; default: 400")
    simulate.add_argument("--delay", nargs="+", type=_count, default=[0], metavar="N", help="rounds that answers take")
    simulate.add_argument("--seeds", type=_count, default=5, metavar="N", help=_DEFAULT_HELP)
    simulate.add_argument("--model", metavar="MODULE:NAME", help="a river estimator in place of the default model")
    simulate.add_argument("--in-order", action="store_true", help="keep the rows' order, to see drift; else shuffled")
    simulate.add_argument("--pool", action="store_true", help="offer all rows in every round, not as a stream")
    simulate.add_argument(
        "--plot", type=Path, metavar="FILE", help="an SVG; default without --json: learning-curves.svg"
    )


def _add_audits(commands: _Commands) -> None:
    audit = _add_command(commands, "audit", "look for wrong labels or leaks", reads_config=False)
    audits = audit.add_subparsers(required=True, metavar="WHAT")

    labels = _add_command(audits, "labels", "find the labels that are likely wrong", module="audits")
    labels.add_argument("file", metavar="FILE|TASK", help="a file with --label; else a task of the pipeline")
    _add_table_options(labels, needs_label=False)
    labels.add_argument("--requeue", type=_count, metavar="N", help="put the worst N back in the queue")

    summary = "judge labelling functions on a file"
    functions = _add_command(audits, "functions", summary, "file", reads_config=False, module="audits")
    _add_table_options(functions)
    functions.add_argument("--rules", required=True, type=Path, metavar="FILE", help="the functions, in TOML")

    summary = "look for leaks; exits with 1 on finding one"
    leakage = _add_command(audits, "leakage", summary, "file", reads_config=False, module="leakage")
    _add_table_options(leakage)
    leakage.add_argument("--time", metavar="COLUMN", help="when each prediction was made")
    leakage.add_argument("--window", metavar="DURATION", help="how long after that a label is decided")
    leakage.add_argument("--entity", metavar="COLUMN", help="the user or thing that a row is about")
    leakage.add_argument("--first-known", metavar="COLUMN", help="when the entity first became known")
    leakage.add_argument("--train", metavar="MODULE:NAME", help="your own preparation and training, for the reruns")


def _add_preparation_commands(commands: _Commands) -> None:
    summary = "put a table through steps, such as a split or SMOTE"
    prepare = _add_command(commands, "prepare", summary, "file", reads_config=False, module="prepare")
    _add_table_options(prepare)
    prepare.add_argument("--step", action="append", required=True, help='in order; like "smote(neighbours=3)"')
    prepare.add_argument("--out", required=True, type=Path, metavar="FILE", help="a .jsonl, .csv or .parquet file")

    summary = "plan the training of several tasks, in single-task batches"
    mix = _add_command(commands, "mix", summary, reads_config=False, module="prepare")
    mix.add_argument("files", nargs="+", type=Path, metavar="FILE", help="one table per task")
    mix.add_argument("--epochs", type=_count, default=5, metavar="N", help=_DEFAULT_HELP)
    mix.add_argument("--batch", type=_count, default=32, metavar="N", help=_DEFAULT_HELP)
    mix.add_argument(
        "--power", type=float, metavar="A", help="tasks are drawn by size to this power; default: 1 to 0.2"
    )
    mix.add_argument("--weights", choices=["equal", "inverse"], default="equal", help="of the tasks' losses")
    mix.add_argument("--seed", type=_count, default=0, metavar="N", help=_DEFAULT_HELP)


def _add_command(
    commands: _Commands, name: str, summary: str, *positionals: str, reads_config: bool = True, module: str = "commands"
) -> ArgumentParser:
    """Adds a command, and returns its parser. `module` is the module of this package that has its function."""
    command = commands.add_parser(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    command.set_defaults(module=module, function=name.replace("-", "_"))
    if reads_config:  # It has no default here, which would replace a --config given before the command's name.
        command.add_argument("--config", "-c", type=Path, default=argparse.SUPPRESS, metavar="FILE", help=_CONFIG_HELP)
    for positional in positionals:
        command.add_argument(positional, metavar=positional.upper())
    return command


def _add_table_options(command: ArgumentParser, needs_label: bool = True) -> None:
    """Adds the options of the commands that read a labelled table."""
    column_list: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
    command.add_argument("--label", required=needs_label, metavar="COLUMN", help="the column to predict")
    command.add_argument("--ignore", **column_list, help="columns that are not features")
    command.add_argument("--classes", nargs="+", type=_class, metavar="CLASS", help="if the label column lacks some")
    command.add_argument("--categorical", **column_list, help="columns whose numbers are codes")
    command.add_argument(
        "--numeric", action=argparse.BooleanOptionalAction, help="the label is a quantity; default: if over 20 numbers"
    )
    _add_json_option(command)


def _add_json_option(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON, for programs")


def _add_time_range_options(command: ArgumentParser) -> None:
    command.add_argument("--since", metavar="TIME", help="only events from this time on")
    command.add_argument("--until", metavar="TIME", help="only events before this time")


def _add_out_option(command: ArgumentParser) -> None:
    command.add_argument("--out", type=Path, metavar="FILE", help="write to this .jsonl, .csv or .parquet file")


def _class(value: str) -> bool | int | str:
    """Reads a class's name as a whole number or a boolean, if it is spelled as one."""
    if value.isdecimal():
        return int(value)
    return {"true": True, "false": False}.get(value, value)


def _count(value: str) -> int:
    if not value.isdecimal():
        raise argparse.ArgumentTypeError(f"{value!r} is not a whole number")
    return int(value)
