"""The command `audit leakage`."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING

from streamsample.cli.render import table
from streamsample.cli.running import guarded
from streamsample.cli.tables import read_dataset
from streamsample.config.base import import_object
from streamsample.errors import InputError

if TYPE_CHECKING:
    from streamsample.dataset.leakage import Audit

_LEAK_FOUND = -1  # differs from every code that `guarded` gives to an error
_ROWS_SHOWN = 10


def leakage(args: Namespace) -> int:
    """Tests a table for leakage. Exits with 1 if it finds a leak, so an error exits with 2 in place of the usual 1."""
    code = guarded(lambda: _audit_and_print(args))
    if code == _LEAK_FOUND:
        return 1
    return 2 if code == 1 else code


def _audit_and_print(args: Namespace) -> int:
    from streamsample.dataset.leakage import audit_leakage  # here, so that a missing extra exits with 2 as well

    named_columns = [name for name in (args.time, args.entity, args.first_known) if name]
    try:
        with redirect_stdout(sys.stderr):  # the user's function may print
            train = import_object("--train", args.train, Path.cwd()) if args.train else None
            data = read_dataset(args, named_columns, uses_all_columns=True)
            audit = audit_leakage(data, args.time, args.window, args.entity, args.first_known, train)
    except SystemExit as error:
        raise InputError(f"{args.train} called exit({error.code!r})") from None

    if args.json:
        print(json.dumps(audit.as_dict(), indent=2))
    else:
        model = args.train or "a built-in model; give --train to test your own preparation"
        print(f"{len(data):,} rows, {audit.split}; the reruns use {model}\n")
        print("\n".join(table(list(_table_rows(audit)))))
        print(f"\nverdict: {audit.verdict}")
    return _LEAK_FOUND if audit.verdict == "leak" else 0


def _table_rows(audit: "Audit") -> Iterator[list[str]]:
    """Yields a line for each check, followed by some of the rows that leak and by its advice."""
    for check in audit.checks:
        yield [check.name, check.result, check.found]
        leaking_rows = sorted({row for leak in check.leaks for row in leak.rows})
        if leaking_rows:
            yield ["", "", f"rows (from 0): {', '.join(map(str, leaking_rows[:_ROWS_SHOWN]))}"]
        if check.advice:
            yield ["", "", f"to do: {check.advice}"]
